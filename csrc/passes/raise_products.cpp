#include <algorithm>

#include "ir/product_call.h"
#include "ir/rewriter.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/products.h"
#include "passes/passes.h"

namespace nvf {
namespace {

constexpr int64_t kMostRows = 64;
// The product is then computed transposed, which scatters its stores.
constexpr int64_t kMostColumns = 8;

TensorView* transposed(TensorView* x) {
  while (x->rank() < 2) {
    x = unsqueeze(x, 0);
  }
  return permute(x, x->rank() == 2 ? std::vector<int64_t>{1, 0} : std::vector<int64_t>{0, 2, 1});
}

bool hasUsableOperands(const Expr& call) {
  const DataType dtype = call.output()->dtype();
  return !call.output()->isEmpty() && std::ranges::all_of(call.inputs(), [&](Val* input) {
    const TensorView* tensor = input->asTensor();
    return tensor != nullptr && tensor->dtype() == dtype && !tensor->isEmpty() && !tensor->declared.on_host;
  });
}

// Null if it stays a call.
TensorView* raised(const Expr& old, const std::vector<Val*>& inputs, SizeOracle& oracle, Range elements) {
  const AtenCall& call = *old.as<AtenOp>()->call;
  const double beta = inputs.size() == 3 ? call.number("beta").value_or(-1) : 0;
  if (!hasUsableOperands(old) || call.number("alpha").value_or(1) != 1 || (beta != 0 && beta != 1)) {
    return nullptr;
  }
  TensorView* addend = beta == 1 ? inputs[0]->asTensor() : nullptr;
  TensorView* left = inputs[inputs.size() - 2]->asTensor();
  TensorView* right = inputs.back()->asTensor();
  if (right->rank() == 1) {
    right = unsqueeze(right, 1);
    addend = addend != nullptr ? transposed(addend) : nullptr;
  }
  // It would cut a fusion for no sum at all.
  if (left->shape().back() == 1 && addend == nullptr) {
    return add(mul(left, right), left->fusion().real(0));  // A sum starts at +0.
  }
  const Sym& rows = left->shape()[left->rank() - 2];
  const Sym& columns = right->shape().back();
  if (!elements.contains(oracle.estimate(max(left->numel(), right->numel())))) {
    return nullptr;
  }
  if (columns.isConstant() && columns.constantTerm() <= kMostColumns &&
      columns.constantTerm() < oracle.estimate(rows)) {
    return transposed(
        matrixProduct(transposed(right), transposed(left), addend != nullptr ? transposed(addend) : nullptr));
  }
  constexpr int64_t kRowsOfOneClass = 8;  // Each class of more rows would be another kernel.
  const bool wanders = oracle.drifts(rows) && oracle.estimate(rows) > kRowsOfOneClass;
  return wanders || oracle.atLeast(rows, kMostRows + 1) ? nullptr : matrixProduct(left, right, addend);
}

}  // namespace

std::unique_ptr<Fusion> raiseProducts(const Fusion& fusion, SizeOracle& oracle, Range elements) {
  return rewrite(fusion, [&](const Expr& old, const std::vector<Val*>& inputs, Fusion&) {
    TensorView* product = isProductCall(&old) ? raised(old, inputs, oracle, elements) : nullptr;
    return product != nullptr ? std::vector{reshape(product, old.output()->shape())}
                              : std::vector<TensorView*>();
  });
}

}  // namespace nvf

#include "passes/passes.h"

#include <algorithm>

#include "ir/product_call.h"
#include "ir/rewriter.h"
#include "passes/matching.h"

namespace nvf {
namespace {

bool touchesEmptyTensor(const Expr* expr) {
  return std::ranges::any_of(expr->outputs(), &TensorView::isEmpty) ||
         std::ranges::any_of(expr->tensorInputs(), &TensorView::isEmpty);
}

bool writesIntoTensor(const Expr* expr) {
  return !expr->overwrittenTables().empty() || (expr->is<Overlay>() && expr->tensorInput(1) != nullptr);
}

}  // namespace

std::unique_ptr<Fusion> concretize(const Fusion& fusion, SizeOracle& oracle) {
  Rewriter rewriter(fusion, [&](const IterDomain& axis) -> Sym {
    if (!oracle.atLeast(axis.extent(), 1)) {
      return 0;
    }
    return axis.type() == IterType::Symbolic && !oracle.atLeast(axis.extent(), 2) ? 1 : axis.extent();
  });
  rewriter.forEachExpr([&](const Expr& expr) { rewriter.copy(expr, rewriter.mappedInputs(expr)); });
  return rewriter.finish();
}

std::unique_ptr<Fusion> simplify(const Fusion& fusion, SizeOracle& oracle, std::optional<Range> products) {
  std::unique_ptr<Fusion> result = concretize(fusion, oracle);
  // Each pass copies the whole fusion, so it runs only if there is an op of its kind.
  const auto has = [&](const auto& is_of_kind) { return std::ranges::any_of(result->exprs(), is_of_kind); };
  if (products && has(isProductCall)) {
    result = concretize(*raiseProducts(*result, oracle, *products), oracle);
  }
  if (has(&Expr::is<Reduce>)) {
    result = fuseSoftmaxSums(*result);
  }
  if (has(&Expr::is<Nest, Unnest>)) {
    result = concretize(*lowerRagged(*result), oracle);
  }
  if (has(&Expr::is<Sort>)) {
    result = concretize(*selectByGroups(*result, oracle), oracle);
  }
  if (has(touchesEmptyTensor)) {
    result = removeEmptyOperands(*result);
  }
  if (has(&Expr::is<Scatter>)) {
    result = scatterToComparison(*result);
  }
  if (has(isScatteredSum)) {
    result = concretize(*scatterToRunSum(*result, oracle), oracle);
  }
  if (has(&Expr::is<Reduce>)) {
    result = splitInterleavedReductions(*simplifyOneHotSums(*result), oracle);
  }
  if (has([&](const Expr* expr) { return isLargeReduction(*expr, oracle); })) {
    result = concretize(*alignReductions(*result, oracle), oracle);
  }
  if (has(writesIntoTensor)) {
    result = scatterThroughViews(*result, oracle);
  }
  return result->updates().empty() ? std::move(result) : isolateUpdates(*result);
}

}  // namespace nvf

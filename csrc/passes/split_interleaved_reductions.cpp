#include <algorithm>

#include "ir/coordinates.h"
#include "ir/rewriter.h"
#include "ops/reductions.h"
#include "passes/passes.h"

namespace nvf {
namespace {

using Kind = Reduce::Kind;
using Strides = std::optional<std::vector<Sym>>;

// How the tensor's elements lie in the memory that it is computed from, going by first operands.
Strides sourceStrides(const TensorView* tensor, int budget = 32) {
  const Expr* expr = tensor->definition();
  if (expr == nullptr || expr->is<AtenOp>()) {
    return tensor->declared.strides;
  }
  const std::vector<TensorView*> operands = expr->tensorInputs();
  if (budget == 0 || operands.empty() || !(expr->isView() || expr->is<Pointwise, Cast>())) {
    return tensor->declared.strides;
  }
  const Strides strides = sourceStrides(operands[0], budget - 1);
  if (!strides || !expr->isView()) {
    return operands[0]->rank() == tensor->rank() ? strides : std::nullopt;
  }
  const std::optional<ViewGeometry> view = viewGeometry(*expr, *strides);
  return view ? Strides(view->strides) : std::nullopt;
}

// The reduced axes that lie outside a kept one in memory, if those inside all kept ones are a short run.
std::vector<int> outerAxes(const Expr& reduction, const SizeOracle& oracle) {
  constexpr int64_t kShortestGoodRun = 64;
  const TensorView* x = reduction.tensorInput();
  const std::vector<int>& axes = reduction.as<Reduce>()->axes;
  const Strides strides = axes.size() > 1 ? sourceStrides(x) : std::nullopt;
  if (!strides) {
    return {};
  }
  int64_t run = 0;  // The stride of the fastest kept axis.
  for (int dim = 0; dim < x->rank(); ++dim) {
    const int64_t stride = oracle.estimate((*strides)[dim]);
    if (x->shape()[dim] != 1 && std::ranges::count(axes, dim) == 0 && (run == 0 || stride < run)) {
      run = stride;
    }
  }
  std::vector<int> outer;
  int64_t inner_count = 1;
  int64_t outer_count = 1;
  for (const int axis : axes) {
    const bool is_outer = oracle.estimate((*strides)[axis]) >= run;
    (is_outer ? outer_count : inner_count) *= oracle.estimate(x->shape()[axis]);
    if (is_outer) {
      outer.push_back(axis);
    }
  }
  const bool interleaved =
      inner_count > 1 && inner_count < kShortestGoodRun && outer_count >= kShortestGoodRun;
  return interleaved ? outer : std::vector<int>();
}

}  // namespace

std::unique_ptr<Fusion> splitInterleavedReductions(const Fusion& fusion, const SizeOracle& oracle) {
  return rewrite(fusion, [&](const Expr& old, const std::vector<Val*>& inputs, Fusion&) {
    const auto* whole = old.as<Reduce>();
    const bool splittable =
        whole != nullptr && (!Reduce::givesPair(whole->kind) || whole->kind == Kind::Welford);
    const std::vector<int> outer = splittable ? outerAxes(old, oracle) : std::vector<int>();
    return outer.empty() ? std::vector<TensorView*>()
                         : reduceInTwoStages(*whole, inputs[0]->asTensor(), outer);
  });
}

}  // namespace nvf

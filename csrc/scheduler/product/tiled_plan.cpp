#include "scheduler/product/tiled_plan.h"

#include "errors.h"
#include "scheduler/rows/families.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {
namespace {

using Groups = ProductCall::Groups;

std::vector<ProductCall> callsIn(const Region& region) {
  std::vector<ProductCall> calls;
  for (const Expr* expr : region.exprs) {
    if (expr->is<AtenOp>()) {
      calls.push_back(ProductCall::of(*expr).value());
      for (TensorView* operand : expr->tensorInputs()) {
        placeInMemory(region, operand);
      }
    } else if (expr->isCollective() && !expr->is<Reduce>()) {
      throw Refusal{concat("has a large product and a ", opName(expr->op()))};
    }
  }
  return calls;
}

std::vector<TiledPlan::Term> termsOf(const Region& region, const TileEpilogue& epilogue, SizeOracle& oracle) {
  const auto boxed = [&](const ProductCall& call) {
    return std::pair(BoxedOperand(region, call.left, true, oracle),
                     BoxedOperand(region, call.right, false, oracle));
  };
  std::vector<TiledPlan::Term> terms;
  for (const auto& [call, factor] : epilogue.summands) {
    const auto [left, right] = boxed(call);
    terms.push_back({left, {right}, call.depth(), factor});
  }
  const ProductCall& first = epilogue.call();
  TiledPlan::Term& last = terms.emplace_back(
      TiledPlan::Term{BoxedOperand(region, first.left, true, oracle), {}, first.depth(), 1});
  for (const auto& [call, first_column] : epilogue.factors) {
    const auto [left, right] = boxed(call);
    if (left != last.left ||
        Shape{call.batches(), call.rows(), epilogue.columns()} != epilogue.results.extents ||
        call.ends != first.ends || call.groups != first.groups || (call.scales && call.expr != first.expr)) {
      throw Refusal{"has products of different left operands"};
    }
    last.rights.push_back(right);
  }
  return terms;
}

void checkLayouts(const std::vector<TiledPlan::Term>& terms, const ProductCall& call) {
  const bool left_down = terms[0].left.down;
  const bool right_down = terms[0].rights[0].down;
  for (const TiledPlan::Term& term : terms) {
    if (term.left.down != left_down ||
        std::ranges::count(term.rights, !right_down, &BoxedOperand::down) > 0) {
      throw Refusal{"has products whose operands lie differently"};
    }
  }
  if ((call.groups == Groups::OfDepth && !(left_down && right_down)) ||
      (call.groups == Groups::OfRows && left_down)) {
    throw Refusal{"has groups along the fastest axis of an operand"};
  }
  if (call.scales && (left_down || right_down)) {
    throw Refusal{"has float8 operands whose depth is not contiguous"};
  }
}

std::map<const TensorView*, Alias> placesOfVectors(const Region& region, const ProductCall& call,
                                                   SizeOracle& oracle) {
  if (call.scales && !call.scales->by_tensor &&
      !(oracle.equal(call.scales->of_rows->numel(), call.rows()) &&
        oracle.equal(call.scales->of_columns->numel(), call.columns()))) {
    throw Refusal{"has scales that are neither by tensor nor by row"};
  }
  std::map<const TensorView*, Alias> places;
  for (TensorView* vector : call.scales ? std::vector{call.scales->of_rows, call.scales->of_columns}
                            : call.ends != nullptr ? std::vector{call.ends}
                                                   : std::vector<TensorView*>()) {
    for (int dim = 0; dim < vector->rank(); ++dim) {
      if (vector->shape()[dim] != 1 && !oracle.equal(vector->layout.strides[dim], 1)) {
        throw Refusal{"has offsets or scales that are not contiguous"};
      }
    }
    places.emplace(vector, placeInMemory(region, vector));
  }
  return places;
}

std::vector<ElementGraph> spacesOf(const Region& region, const std::vector<ProductCall>& calls,
                                   const TileEpilogue& epilogue) {
  const Region before{region.inputs, region.exprs};
  std::vector<ElementGraph> spaces{epilogue.results};
  for (const ProductCall& call : calls) {
    for (TensorView* operand : call.expr->tensorInputs()) {
      spaces.push_back(spaceOfTerms(before, operand, {}));
    }
  }
  checkSpaces(spaces);
  return spaces;
}

void addFinishing(TiledPlan& plan, const DeviceProperties& device, SizeOracle& oracle) {
  const ElementGraph& results = plan.epilogue.results;
  const AxisSet kept = plan.epilogue.reducedLevel() == Level::Row ? results.rows() : results.columns;
  const Problem problem(results, device, oracle);
  const Sym partials = plan.tiling.partials(plan.epilogue);
  plan.finishing = finishingTiling(problem, problem.axesAmong(kept), partials);
  const int64_t words = plan.epilogue.reducedWords();
  plan.microseconds +=
      kLaunchMicroseconds +
      static_cast<double>(oracle.estimate(partials * results.count(kept)) * words * 2 * kWordBytes) /
          device.bytes_per_microsecond;
}

}  // namespace

bool TiledPlan::matches(const Region& region) {
  return std::ranges::any_of(region.exprs, &Expr::is<AtenOp>);
}

std::vector<TiledPlan> TiledPlan::candidates(const Region& region, const DeviceProperties& device,
                                             SizeOracle& oracle, Leaning leaning) {
  const auto most_candidates = static_cast<size_t>(leaning.spread > 0 ? 10 : 3);
  constexpr int64_t kMostTiles = 1 << 30;
  if (!device.has_warpgroups || device.threads_per_block < TiledTiling::kThreads) {
    throw Refusal{"needs a Hopper GPU"};
  }
  const std::vector<ProductCall> calls = callsIn(region);
  const TileEpilogue epilogue(region, calls[0], oracle);
  if (epilogue.call().groups == Groups::OfRows && epilogue.reducedLevel() == Level::Column) {
    throw Refusal{"would sum across the groups of a product"};
  }
  TiledPlan common{{.scheduler = "TiledProduct", .starts_early = true}, epilogue};
  common.spaces = spacesOf(region, calls, epilogue);
  common.terms = termsOf(region, epilogue, oracle);
  checkLayouts(common.terms, epilogue.call());
  common.places = placesOfVectors(region, epilogue.call(), oracle);
  const double bytes = leastBytes(common.spaces, oracle);
  const auto cost_of = [&](const TiledTiling& tiling) {
    return estimateMicroseconds(tiling, epilogue, bytes, device, oracle);
  };
  std::vector<TiledTiling> tilings =
      tiledTilings(epilogue, common.terms[0].left.down, common.terms[0].rights[0].down, device);
  std::ranges::stable_sort(tilings, {}, cost_of);
  tilings.resize(std::min(tilings.size(), most_candidates));
  std::vector<TiledPlan> plans;
  for (const TiledTiling& tiling : tilings) {
    TiledPlan& plan = plans.emplace_back(common);
    plan.tiling = tiling;
    plan.clusters = tiling.clusters(epilogue, device);
    plan.shared_bytes = tiling.sharedBytes();
    plan.microseconds = kLaunchMicroseconds + cost_of(tiling);
    if (epilogue.reducedLevel()) {
      addFinishing(plan, device, oracle);
    }
  }
  if (plans.empty() || oracle.atLeast(plans[0].tiling.clusterTiles(epilogue), kMostTiles) ||
      oracle.atLeast(calls[0].batches() * calls[0].rows(), kMostTiles)) {
    throw Refusal{"needs wider tiles than there are, or too many"};
  }
  std::ranges::stable_sort(plans, {}, &Plan::microseconds);
  return plans;
}

// On an H100 cuBLAS multiplies at 775 TFLOPS, once it has started. ATen's grouped kernel is slower.
std::optional<double> TiledPlan::libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                                     const SizeOracle& oracle) {
  constexpr double kMultiplicationsPerMicrosecond = 2.94e6;  // Of one multiprocessor.
  constexpr double kSlowdownOfGroups = 1.5;
  constexpr double kShareOfFloat8 = 0.55;
  const std::optional<ProductCall> call = ProductCall::of(expr);
  if (!call) {
    return std::nullopt;
  }
  const double bytes = spannedBytes(*call->left, oracle) + spannedBytes(*call->right, oracle) +
                       spannedBytes(*expr.output(), oracle);
  const double computing = static_cast<double>(oracle.estimate(call->multiplications())) *
                           (call->scales ? kShareOfFloat8 : 1) /
                           (kMultiplicationsPerMicrosecond * static_cast<double>(device.multiprocessors));
  const double running = 3 + std::max(computing, bytes / device.bytes_per_microsecond);
  return call->ends == nullptr ? kLaunchMicroseconds + running
                               : 2 * kLaunchMicroseconds + kSlowdownOfGroups * running;
}

std::ostream& operator<<(std::ostream& out, const TiledPlan& plan) {
  const TiledTiling& tiling = plan.tiling;
  return out << "results [" << join(plan.epilogue.results.extents) << "] of depth "
             << join(plan.terms, " + ", [](const TiledPlan::Term& term) { return term.depth; })
             << "; tiles of " << TiledTiling::kRows << " x " << tiling.width << " for " << tiling.factors
             << " factors, " << tiling.stages << " stages, clusters of " << tiling.blocks;
}

}  // namespace nvf

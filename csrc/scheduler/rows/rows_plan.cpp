#include "scheduler/rows/rows_plan.h"

#include "errors.h"
#include "scheduler/elements/seams.h"
#include "scheduler/elements/spaces.h"
#include "scheduler/rows/families.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {
namespace {

// The first family that takes the problem, by name.
std::pair<const char*, Tiling> pickFamily(const Problem& problem, bool alone, int64_t pointwise_threads) {
  const ElementGraph& graph = problem.graph;
  const bool reduces = !graph.reductions.empty();
  for (const auto& [name, tile, offered] : {
           std::tuple("Ragged", &tileRagged, graph.windows.has_value()),
           std::tuple("InnerOuter", &tileInnerOuter, graph.hasReductions(Level::Column)),
           std::tuple("Reduction", &tileReduction, reduces && graph.passes() == 1),
           std::tuple("InnerPersistent", &tileInnerPersistent, reduces),
           std::tuple("OuterPersistent", &tileOuterPersistent, reduces),
           std::tuple("PointWise", &tileBlockTables, alone),
           std::tuple("Transpose", &tileTranspose, alone),
       }) {
    if (const std::optional<Tiling> tiling = offered ? tile(problem) : std::nullopt) {
      return {name, *tiling};
    }
  }
  return {"PointWise", tilePointWise(problem, pointwise_threads)};
}

RowsPlan planSpaces(std::vector<ElementGraph> spaces, const DeviceProperties& device, SizeOracle& oracle,
                    Leaning leaning, bool cut_at_seams = false) {
  checkSpaces(spaces, cut_at_seams);
  RowsPlan plan{{.spaces = std::move(spaces), .microseconds = kLaunchMicroseconds}};
  std::vector<Problem> problems;
  problems.reserve(plan.spaces.size());
  for (const ElementGraph& graph : plan.spaces) {
    problems.emplace_back(graph, device, oracle, leaning);
  }
  const int64_t threads = pointWiseThreads(*std::ranges::max_element(
      problems, {}, [&](const Problem& problem) { return oracle.estimate(problem.graph.points()); }));
  for (const Problem& problem : problems) {
    const ElementGraph& graph = problem.graph;
    const auto [family, tiling] = pickFamily(problem, plan.spaces.size() == 1, threads);
    plan.tilings.push_back(tiling);
    plan.scheduler = family;
    plan.microseconds += estimateMicroseconds(problem, tiling);
    plan.shared_bytes = SharedMemory(graph, tiling, false).bytes;
    if (tiling.splitsRows()) {
      plan.finishing = finishingTiling(problem, tiling.rows.axes, *tiling.columns.blocks);
    } else if (graph.hasReductions(Level::Column) && !graph.windows) {
      std::vector<int> kept = tiling.groups;
      kept.insert(kept.end(), tiling.columns.axes.begin(), tiling.columns.axes.end());
      plan.finishing = finishingTiling(problem, kept, *tiling.rows.blocks);
    }
  }
  plan.microseconds += plan.finishing ? kLaunchMicroseconds : 0;
  return plan;
}

std::vector<RowsPlan> planElementwise(const Region& region, const DeviceProperties& device,
                                      SizeOracle& oracle, Leaning leaning) {
  constexpr double kShortestWorthCutting = 4 * kLaunchMicroseconds;
  std::vector<RowsPlan> plans;
  plans.push_back(planSpaces(elementwiseSpaces(region), device, oracle, leaning));
  if (hasLongCat(region, oracle)) {
    RowsPlan cut = planSpaces(elementwiseSpaces(region, true), device, oracle, leaning, true);
    if (cut.spaces.size() == plans[0].spaces.size()) {
      throw Refusal{"would test too many pieces of a cat for each element"};
    }
    // Its own estimate has the pieces run one after another.
    cut.microseconds = std::min(cut.microseconds, plans[0].microseconds);
    return {std::move(cut)};
  }
  if (plans[0].microseconds >= kShortestWorthCutting &&
      std::ranges::any_of(region.exprs, &Expr::is<Overlay>)) {
    try {
      plans.push_back(planSpaces(elementwiseSpaces(region, true), device, oracle, leaning));
    } catch (const Refusal&) {
      return plans;
    }
  }
  std::ranges::stable_sort(plans, {}, &Plan::microseconds);
  return plans;
}

// One of each shape. Which of them gives the rows matters only where they differ.
std::vector<const Expr*> distinctReductions(const Region& region) {
  constexpr size_t kMostTried = 3;  // Rows, columns and one more. Each pulls the region again.
  std::vector<const Expr*> found;
  for (const Expr* expr : region.exprs) {
    const auto alike = [&](const Expr* other) {
      return other->tensorInput()->shape() == expr->tensorInput()->shape() &&
             other->as<Reduce>()->axes == expr->as<Reduce>()->axes;
    };
    if (expr->is<Reduce>() && found.size() < kMostTried && std::ranges::none_of(found, alike)) {
      found.push_back(expr);
    }
  }
  return found;
}

// Where a cat or a pad places the rows of a reduction among others, those of its result.
std::optional<ElementGraph> spaceOfJoinedRows(const Region& region, const Expr& reduction,
                                              const SizeOracle& oracle) {
  const TensorView& input = *reduction.tensorInput();
  TensorView* joined = std::ranges::max(
      region.outputs, {}, [&](const TensorView* output) { return oracle.estimate(output->numel()); });
  const bool fits = reduction.as<Reduce>()->axes == std::vector{input.rank() - 1} && joined->rank() > 0 &&
                    joined->shape().back() == input.shape().back() && joined->numel() != input.numel() &&
                    joined == storedElements(joined) && std::ranges::any_of(region.exprs, &Expr::is<Overlay>);
  return fits ? std::optional(spaceOfRows(region, joined, {joined->rank() - 1})) : std::nullopt;
}

}  // namespace

std::vector<RowsPlan> RowsPlan::candidates(const Region& region, const DeviceProperties& device,
                                           SizeOracle& oracle, Leaning leaning) {
  if (const auto windowed = std::ranges::find_if(region.exprs, &Expr::is<WindowReduce>);
      windowed != region.exprs.end()) {
    return {planSpaces({windowSpace(region, **windowed)}, device, oracle, leaning)};
  }
  if (std::ranges::none_of(region.exprs, &Expr::is<Reduce>)) {
    return planElementwise(region, device, oracle, leaning);
  }
  std::vector<RowsPlan> plans;
  std::optional<Refusal> refusal;
  const auto attempt = [&](const auto& make_space) {
    try {
      if (std::optional<ElementGraph> space = make_space()) {
        plans.push_back(planSpaces({std::move(*space)}, device, oracle, leaning));
      }
    } catch (const Refusal& reason) {
      refusal = refusal.value_or(reason);
    }
  };
  const std::vector<const Expr*> reductions = distinctReductions(region);
  for (const Expr* reduction : reductions) {
    // Rows and columns can trade places. Other choices differ only in how a row is reshaped.
    if (plans.empty() || plans[0].spaces[0].hasReductions(Level::Column)) {
      attempt([&] { return spaceOfReduction(region, *reduction); });
    }
  }
  if (plans.empty()) {
    attempt([&] { return spaceOfJoinedRows(region, *reductions[0], oracle); });
  }
  if (plans.empty()) {
    throw Refusal{*refusal};
  }
  std::ranges::stable_sort(plans, {}, &Plan::microseconds);
  return plans;
}

std::ostream& operator<<(std::ostream& out, const RowsPlan& plan) {
  for (size_t i = 0; i < plan.spaces.size(); ++i) {
    out << (i > 0 ? "\n" : "") << "space [" << join(plan.spaces[i].extents) << "]; " << plan.tilings[i];
  }
  return out;
}

}  // namespace nvf

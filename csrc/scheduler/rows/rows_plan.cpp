#include "scheduler/rows/rows_plan.h"

#include "errors.h"
#include "scheduler/elements/seams.h"
#include "scheduler/elements/spaces.h"
#include "scheduler/rows/families.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {
namespace {

// The first family that takes the problem, by name.
std::pair<const char*, Tiling> pickFamily(const Problem& problem, bool alone) {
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
  return {"PointWise", tilePointWise(problem)};
}

RowsPlan planSpaces(std::vector<ElementGraph> spaces, const DeviceProperties& device, SizeOracle& oracle,
                    Leaning leaning, bool cut_at_seams = false) {
  checkSpaces(spaces, cut_at_seams);
  RowsPlan plan{{.spaces = std::move(spaces), .microseconds = kLaunchMicroseconds}};
  for (const ElementGraph& graph : plan.spaces) {
    const Problem problem(graph, device, oracle, leaning);
    const auto [family, tiling] = pickFamily(problem, plan.spaces.size() == 1);
    plan.tilings.push_back(tiling);
    plan.scheduler = family;
    plan.microseconds += estimateMicroseconds(problem, tiling);
    plan.shared_bytes = SharedMemory(graph, tiling, false).bytes;
    if (tiling.splitsRows()) {
      plan.finishing = finishingTiling(problem, tiling.rows.axes, *tiling.columns.blocks);
    } else if (graph.hasReductions(Level::Column) && !graph.windows) {
      plan.finishing = finishingTiling(problem, tiling.columns.axes, *tiling.rows.blocks);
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
  std::optional<Refusal> refusal;
  for (const Expr* reduction : distinctReductions(region)) {
    try {
      return {planSpaces({spaceOfRows(region, reduction->tensorInput(), reduction->as<Reduce>()->axes)},
                         device, oracle, leaning)};
    } catch (const Refusal& reason) {
      refusal = refusal.value_or(reason);
    }
  }
  throw Refusal{*refusal};
}

std::ostream& operator<<(std::ostream& out, const RowsPlan& plan) {
  for (size_t i = 0; i < plan.spaces.size(); ++i) {
    out << (i > 0 ? "\n" : "") << "space [" << join(plan.spaces[i].extents) << "]; " << plan.tilings[i];
  }
  return out;
}

}  // namespace nvf

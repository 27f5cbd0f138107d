#include "scheduler/kernel_plan.h"

#include <algorithm>

#include "errors.h"
#include "scheduler/cost_model.h"
#include "scheduler/families.h"
#include "scheduler/races.h"
#include "scheduler/spaces.h"

namespace nvf {
namespace {

// These keep a kernel's arguments within 4 KiB, and its compilation short.
constexpr size_t kMostTensors = 96;
constexpr size_t kMostExprs = 768;
constexpr size_t kMostSpaces = 16;
constexpr size_t kMostReductions = 8;

void checkRegion(const Region& region, const SchedulerOptions& options) {
  if (region.inputs.size() + region.outputs.size() > kMostTensors || region.exprs.size() > kMostExprs) {
    throw Refusal{"is too large for one kernel"};
  }
  if (!options.fuse_resize_with_index && std::ranges::any_of(region.exprs, &Expr::is<Slice, Pad>) &&
      std::ranges::any_of(region.exprs, &Expr::is<Gather, Scatter>)) {
    throw Refusal{"has resize-based ops and index ops"};
  }
}

// The first family that accepts, or the refusal of the last, which is the least picky.
const Scheduler& pickFamily(const Problem& problem, bool alone) {
  using Families = std::vector<const Scheduler*>;
  const ElementGraph& graph = problem.graph;
  const Families families =
      graph.windows              ? Families{&kRagged}
      : graph.hasScans()         ? Families{&kScan}
      : graph.reductions.empty() ? (alone ? Families{&kTranspose, &kPointWise} : Families{&kPointWise})
      : graph.hasReductions(Level::Column) ? Families{&kInnerOuter}
                                           : Families{&kReduction, &kInnerPersistent, &kOuterPersistent};
  std::optional<std::string> refusal;
  for (const Scheduler* family : families) {
    refusal = family->refuse != nullptr ? family->refuse(problem) : std::nullopt;
    if (!refusal) {
      return *family;
    }
  }
  throw Refusal{*refusal};
}

void checkSpaces(const std::vector<ElementGraph>& spaces) {
  const ElementGraph& first = spaces.front();
  if (spaces.size() > kMostSpaces || first.reductions.size() > kMostReductions) {
    throw Refusal{"is too large for one kernel"};
  }
  const auto has_stores = [&](Level level) {
    return std::ranges::count(first.stores, level, &Store::level) > 0;
  };
  if ((has_stores(Level::Column) && !first.hasReductions(Level::Column)) ||
      (has_stores(Level::Row) && first.reductions.empty())) {
    throw Refusal{"has outputs of different shapes and no reduction between them"};
  }
  checkInPlaceWrites(spaces);
}

KernelPlan planSpaces(std::vector<ElementGraph> spaces, const SchedulerOptions& options, SizeOracle& oracle) {
  checkSpaces(spaces);
  KernelPlan plan{.microseconds = kLaunchMicroseconds};
  for (ElementGraph& graph : spaces) {
    const Problem problem(graph, options.device, oracle);
    const Scheduler& family = pickFamily(problem, spaces.size() == 1);
    Tiling tiling = family.choose(problem);
    plan.scheduler = family.name;
    plan.microseconds += estimateMicroseconds(problem, tiling);
    if (tiling.splitsRows()) {
      plan.finishing = finishingTiling(problem, tiling.rows.axes, *tiling.columns.blocks);
    } else if (graph.hasReductions(Level::Column) && !graph.windows) {
      plan.finishing = finishingTiling(problem, tiling.columns.axes, *tiling.rows.blocks);
    }
    plan.spaces.push_back({std::move(graph), std::move(tiling)});
  }
  plan.microseconds += plan.finishing ? kLaunchMicroseconds : 0;
  return plan;
}

KernelPlan planElementwise(const Region& region, const SchedulerOptions& options, SizeOracle& oracle) {
  constexpr double kShortestWorthCutting = 4 * kLaunchMicroseconds;
  KernelPlan whole = planSpaces(elementwiseSpaces(region), options, oracle);
  if (whole.microseconds < kShortestWorthCutting || std::ranges::none_of(region.exprs, &Expr::is<Pad>)) {
    return whole;
  }
  try {
    KernelPlan cut = planSpaces(elementwiseSpaces(region, true), options, oracle);
    return cut.microseconds < whole.microseconds ? std::move(cut) : std::move(whole);
  } catch (const Refusal&) {
    return whole;
  }
}

// One of each shape. Which of them gives the rows matters only where they differ.
std::vector<const Expr*> distinctReductions(const Region& region) {
  std::vector<const Expr*> found;
  for (const Expr* expr : region.exprs) {
    const auto alike = [&](const Expr* other) {
      return other->tensorInput()->shape() == expr->tensorInput()->shape() &&
             columnsOf(*other) == columnsOf(*expr);
    };
    if (expr->is<Reduce, Scan>() && std::ranges::none_of(found, alike)) {
      found.push_back(expr);
    }
  }
  return found;
}

}  // namespace

std::variant<KernelPlan, Refusal> planKernel(const Region& region, const SchedulerOptions& options,
                                             SizeOracle& oracle) {
  std::vector<const Expr*> references = distinctReductions(region);
  references.resize(std::clamp<size_t>(references.size(), 1, 3));
  std::optional<Refusal> refusal;
  for (const Expr* reference : references) {
    try {
      checkRegion(region, options);
      if (const auto windowed = std::ranges::find_if(region.exprs, &Expr::is<WindowReduce>);
          windowed != region.exprs.end()) {
        return planSpaces({windowSpace(region, **windowed)}, options, oracle);
      }
      return reference != nullptr ? planSpaces({reductionSpace(region, *reference)}, options, oracle)
                                  : planElementwise(region, options, oracle);
    } catch (const Refusal& reason) {
      refusal = refusal.value_or(reason);
    } catch (const Overflow&) {
      refusal = refusal.value_or(Refusal{"has addresses whose terms do not fit in 64 bits"});
    }
  }
  return *refusal;
}

}  // namespace nvf

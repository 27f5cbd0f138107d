#include "scheduler/scan/scan_plan.h"

#include "errors.h"
#include "scheduler/elements/spaces.h"
#include "scheduler/rows/families.h"

namespace nvf {
namespace {

// Up to this, one block goes along a row in about the time of ATen's two launches.
constexpr int64_t kLongestForOneBlock = 1 << 16;

// A scan fits if its axis is the space's one column, and is wanted in order.
std::optional<Puller::Leaf> pullTerm(Puller& puller, const Puller::Request& request) {
  const Expr& expr = *request.tensor->definition();
  if (!expr.is<Scan>()) {
    return std::nullopt;
  }
  const ElementGraph& graph = puller.graph();
  bool fits = request.condition.always();
  for (int dim = 0; dim < std::ssize(request.point); ++dim) {
    fits = fits && (dim == expr.as<Scan>()->axis ? request.point[dim] == graph.positionAlong(graph.columns)
                                                 : (graph.axesOf(request.point[dim]) & graph.columns) == 0);
  }
  if (!fits) {
    throw Refusal{"needs running totals out of their order"};
  }
  return Puller::Leaf{graph.positionAlong(graph.columns),
                      {puller.pull({expr.tensorInput(), request.point, {}, false})}};
}

Tiling tileScan(const Problem& problem) {
  Tiling tiling = reductionAxes(problem, /*in_order=*/true);
  const int64_t steps = stepsInFlight(problem, tiling, tiling.rows_fastest ? 128 : 64);
  const int64_t threads = std::min<int64_t>(tiling.rows_fastest ? 64 : 256, problem.device.threads_per_block);
  if (tiling.rows_fastest) {
    tiling.rows.threads = threads;
    tiling.columns.steps = problem.vectorBound(tiling.columns, steps);
  } else {
    coverRow(tiling.columns, problem.vectorBound(tiling.columns, threads * steps), steps, threads);
    fillBlock(tiling, problem, 128);
  }
  tiling.columns.blocks = 1;
  tiling.staged = problem.vectorLoads(tiling);
  return tiling;
}

}  // namespace

bool ScanPlan::matches(const Region& region) {
  return std::ranges::any_of(region.exprs, &Expr::is<Scan>);
}

std::vector<ScanPlan> ScanPlan::candidates(const Region& region, const DeviceProperties& device,
                                           SizeOracle& oracle) {
  if (std::ranges::any_of(region.exprs, &Expr::is<Reduce, WindowReduce>)) {
    throw Refusal{"has both running totals and reductions"};
  }
  const Expr& scan = **std::ranges::find_if(region.exprs, &Expr::is<Scan>);
  ScanPlan plan{{.scheduler = "Scan",
                 .spaces = {spaceOfRows(region, scan.tensorInput(), {scan.as<Scan>()->axis}, pullTerm)}}};
  checkSpaces(plan.spaces);
  const ElementGraph& graph = plan.spaces.front();
  if (graph.count(graph.rows()) == 1) {
    oracle.atLeast(graph.count(graph.columns), kLongestForOneBlock + 1);  // A longer row is offered to ATen.
  }
  const Problem problem(graph, device, oracle);
  plan.tiling = tileScan(problem);
  plan.microseconds = kLaunchMicroseconds + estimateMicroseconds(problem, plan.tiling);
  // A total for each step and warp, where a row has several.
  const int64_t warps = plan.tiling.columns.threads > kWarpSize ? plan.tiling.threads() / kWarpSize : 0;
  for (const NodeId total : graph.leaves()) {
    plan.shared_bytes =
        std::max(plan.shared_bytes, warps * plan.tiling.columns.steps * sizeOf(graph.nodes[total].dtype));
  }
  return {std::move(plan)};
}

// ATen shares a lone row among all its blocks.
std::optional<double> ScanPlan::libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                                    const SizeOracle& oracle) {
  const TensorView& totals = *expr.output();
  const bool lone_and_long = expr.is<Scan>() && totals.numel() == totals.shape()[expr.as<Scan>()->axis] &&
                             oracle.estimate(totals.numel()) > kLongestForOneBlock;
  return lone_and_long ? std::optional(2 * kLaunchMicroseconds +
                                       2 * bytesOf(totals, oracle) / device.bytes_per_microsecond)
                       : std::nullopt;
}

std::ostream& operator<<(std::ostream& out, const ScanPlan& plan) {
  return out << "space [" << join(plan.spaces.front().extents) << "]; " << plan.tiling;
}

}  // namespace nvf

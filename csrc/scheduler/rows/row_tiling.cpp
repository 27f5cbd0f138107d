// What the families that reduce have in common.
#include <algorithm>

#include "scheduler/rows/families.h"

namespace nvf {

Tiling reductionAxes(const Problem& problem, bool in_order) {
  Tiling tiling{.rows = {.axes = problem.axesAmong(problem.graph.rows() & ~problem.graph.groups)},
                .columns = {.axes = problem.axesAmong(problem.graph.columns)},
                .groups = problem.axesAmong(problem.graph.groups),
                .rows_fastest = !problem.columnsAreFastest()};
  // A column's partial results stay with one thread, so its place cannot shift from row to row.
  const bool may_peel = !tiling.rows_fastest && !problem.graph.hasReductions(Level::Column) && !in_order;
  problem.vectorize(tiling.rows_fastest ? tiling.rows : tiling.columns, may_peel);
  return tiling;
}

int64_t stepsInFlight(const Problem& problem, const Tiling& tiling, int64_t bytes) {
  const int64_t steps = roundDownToPowerOfTwo(bytes / (problem.streamedBytes(tiling) * tiling.lanes()));
  return problem.steps(std::min<int64_t>(steps, 8));
}

void coverRow(Spread& columns, int64_t vectors, int64_t steps, int64_t most_threads) {
  const int64_t fewest = ceilDiv(vectors, steps);
  // Fewer than 8 threads would leave parts of each cache line to later steps. That is still better than
  // giving each thread a single element.
  const int64_t side_by_side = std::min<int64_t>(columns.lanes <= 2 ? 1 : 8, vectors);
  const int64_t within_warp = roundUpToPowerOfTwo(std::max(fewest, side_by_side));
  columns.threads =
      std::min(fewest <= kWarpSize ? within_warp : ceilDiv(fewest, kWarpSize) * kWarpSize, most_threads);
  columns.steps = std::min(steps, ceilDiv(vectors, columns.threads));
}

int64_t threadsAcrossRows(const Problem& problem, const Tiling& tiling) {
  return problem.spread(std::min<int64_t>(32 / tiling.lanes(), 16));
}

void coverSpreadRows(Tiling& tiling, const Problem& problem, int64_t depth, int64_t steps, int64_t threads) {
  tiling.columns.threads =
      std::min(roundUpToPowerOfTwo(ceilDiv(depth, steps)), threads / threadsAcrossRows(problem, tiling));
  tiling.columns.steps = ceilDiv(depth, tiling.columns.threads);
  tiling.columns.blocks = 1;
  tiling.rows.threads = threads / tiling.columns.threads;
}

bool copiesInBackground(const Problem& problem, const Tiling& tiling) {
  const ElementGraph& graph = problem.graph;
  const auto known_early = [&](NodeId load) { return graph.isAddressKnownAhead(graph.nodes[load]); };
  return tiling.lanes() > 1 && tiling.lanes() == problem.widestLanes(problem.axes.back()) &&
         std::ranges::all_of(streamedLoads(graph, tiling), known_early);
}

void fillBlock(Tiling& tiling, const Problem& problem, int64_t threads) {
  tiling.rows.threads = std::max<int64_t>(problem.threads(threads) / tiling.columns.threads, 1);
}

void limitRegisters(Tiling& tiling, const Problem& problem, int64_t registers) {
  const DeviceProperties& device = problem.device;
  const int64_t threads = device.registers_per_multiprocessor / problem.registers(registers);
  tiling.blocks_per_multiprocessor =
      std::clamp<int64_t>(std::min(threads, device.threads_per_multiprocessor) / tiling.threads(), 1, 16);
}

}  // namespace nvf

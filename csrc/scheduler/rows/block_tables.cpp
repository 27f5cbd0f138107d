// Elementwise work that combines many values into a small table. Atomics on one address take turns, so each
// block combines its values in shared memory, and touches the table once at its end. On an H100,
// counting 4M indices into 128 bins takes 21 us so, and 813 without.
#include <algorithm>

#include "scheduler/rows/families.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {

std::optional<Tiling> tileBlockTables(const Problem& problem) {
  constexpr int64_t kFewestValuesPerElement = 64;
  constexpr int64_t kBlocksPerMultiprocessor = 4;
  const ElementGraph& graph = problem.graph;
  const DeviceProperties& device = problem.device;
  Tiling tiling{.rows = {.axes = problem.axes, .threads = std::min<int64_t>(512, device.threads_per_block)},
                .rows_fastest = true,
                .rows_in_flight = 2};
  const int64_t most_bytes = device.shared_bytes_per_block / kBlocksPerMultiprocessor;
  for (int store = 0; store < std::ssize(graph.stores); ++store) {
    const Sym span = graph.stores[store].tensor->span();
    const int64_t elements = problem.oracle.estimate(span);
    if (graph.stores[store].combination() && elements * kWordBytes <= most_bytes &&
        problem.oracle.estimate(graph.points()) >= kFewestValuesPerElement * elements) {
      tiling.staged_stores.push_back(store);
      tiling.table_elements = std::max(tiling.table_elements, problem.oracle.upperBound(span));
    }
  }
  if (tiling.staged_stores.empty() || SharedMemory(graph, tiling, false).bytes > most_bytes) {
    return std::nullopt;
  }
  problem.vectorize(tiling.rows, false);
  // A block should take several values for each element that it clears and flushes.
  const int64_t fewest_values = std::max(tiling.threads() * tiling.lanes(), 8 * tiling.table_elements);
  tiling.rows.blocks =
      min(device.multiprocessors * kBlocksPerMultiprocessor, ceilDiv(graph.points(), fewest_values));
  return tiling;
}

}  // namespace nvf

// Several passes over rows that are spread through memory: batch norm, and softmax over an outer axis.
#include <algorithm>

#include "scheduler/rows/families.h"

namespace nvf {
namespace {

Tiling choose(const Problem& problem) {
  if (problem.columnsAreFastest()) {
    return residentRows(problem);  // A row is many contiguous runs.
  }
  Tiling tiling = reductionAxes(problem);
  const int64_t threads = std::min<int64_t>(256, problem.device.threads_per_block);
  const int64_t vector_bytes = problem.streamedBytes(tiling) * tiling.lanes();
  const int64_t most_steps = std::clamp<int64_t>(128 / vector_bytes, 1, 16);
  // A block's rows fill at least two 32-byte sectors; the other threads go down the columns.
  const int64_t most_depth = threads / std::min<int64_t>(32 / tiling.lanes(), 16);
  const int64_t depth = problem.vectorBound(tiling.columns, most_depth * most_steps + 1);
  tiling.columns.threads = std::min(roundUpToPowerOfTwo(ceilDiv(depth, ceilDiv(most_steps, 2))), most_depth);
  tiling.columns.steps = std::min(ceilDiv(depth, tiling.columns.threads), most_steps);
  tiling.columns.blocks = 1;
  tiling.rows.threads = threads / tiling.columns.threads;
  tiling.residence = depth <= most_depth * most_steps ? Residence::Registers : Residence::Reread;
  return tiling;
}

}  // namespace

const Scheduler kOuterPersistent{"OuterPersistent", nullptr, choose};

}  // namespace nvf

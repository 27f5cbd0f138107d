// Reductions over windows whose starts and lengths are loaded. A block takes one window, and goes down it
// as InnerOuter goes down its rows, so a norm of each row can come first. No choice depends on the lengths.
#include <algorithm>
#include <numeric>

#include "scheduler/rows/families.h"

namespace nvf {

std::optional<Tiling> tileRagged(const Problem& problem) {
  constexpr int64_t kMostSteps = 4;
  const int64_t threads = std::min<int64_t>(128, problem.device.threads_per_block);
  Tiling tiling{.rows = {.axes = {problem.graph.windows->position}, .blocks = 1},
                .columns = {.axes = problem.axesAmong(problem.graph.columns)}};
  tiling.groups.resize(problem.graph.windows->position);
  std::iota(tiling.groups.begin(), tiling.groups.end(), 0);
  problem.vectorize(tiling.columns, false);
  if (problem.graph.hasReductions(Level::Row)) {
    if (problem.vectorBound(tiling.columns, threads * kMostSteps + 1) > threads * kMostSteps) {
      throw Refusal{"has more columns than a block can keep partial results for"};
    }
    coverRow(tiling.columns, problem.vectorBound(tiling.columns, threads * kMostSteps), kMostSteps, threads);
    tiling.columns.blocks = 1;
    tiling.residence = Residence::Registers;
  } else {
    // Narrow tiles leave most threads to go down the window, which may be long.
    tiling.columns.threads = roundUpToPowerOfTwo(problem.vectorBound(tiling.columns, 16));
    // A softmax's sums keep a thread busy for long enough with one row.
    const bool light =
        std::ranges::count(problem.graph.reductions, Reduce::Kind::SoftmaxSums, &Reduction::kind) == 0;
    tiling.rows_in_flight = light ? 4 : 1;
  }
  fillBlock(tiling, problem, threads);
  limitRegisters(tiling, problem, tiling.isResident() ? 128 : 64);
  return tiling;
}

}  // namespace nvf

// Reductions over windows whose starts and lengths are loaded. A block takes one window, and goes down it
// as InnerOuter goes down its rows, so a norm of each row can come first. No choice depends on the lengths.
#include <algorithm>

#include "scheduler/rows/families.h"

namespace nvf {
namespace {

constexpr int64_t kMostSteps = 4;

int64_t blockThreads(const Problem& problem) {
  return std::min<int64_t>(128, problem.device.threads_per_block);
}

Tiling windowAxes(const Problem& problem) {
  const ElementGraph& graph = problem.graph;
  Tiling tiling{.rows = {.axes = {graph.windows->position}, .blocks = 1},
                .columns = {.axes = problem.axesAmong(graph.columns)}};
  problem.vectorize(tiling.columns, false);
  return tiling;
}

std::optional<std::string> refuse(const Problem& problem) {
  const int64_t capacity = blockThreads(problem) * kMostSteps;
  const bool too_wide = problem.graph.hasReductions(Level::Row) &&
                        problem.vectorBound(windowAxes(problem).columns, capacity + 1) > capacity;
  return too_wide ? std::optional<std::string>("has more columns than a block can keep partial results for")
                  : std::nullopt;
}

Tiling choose(const Problem& problem) {
  Tiling tiling = windowAxes(problem);
  const int64_t threads = blockThreads(problem);
  if (problem.graph.hasReductions(Level::Row)) {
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
  limitRegisters(tiling, problem.device, tiling.isResident() ? 128 : 64);
  return tiling;
}

}  // namespace

const Scheduler kRagged{"Ragged", refuse, choose};

}  // namespace nvf

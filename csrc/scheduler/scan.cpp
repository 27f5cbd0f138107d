// Running totals, with any elementwise work before and after. A row belongs to one block, whose threads
// go along it together; where rows are fastest in memory, to one thread.
#include <algorithm>

#include "scheduler/families.h"

namespace nvf {
namespace {

std::optional<std::string> refuse(const Problem& problem) {
  return problem.graph.reductions.empty()
             ? std::nullopt
             : std::optional<std::string>("has both running totals and reductions");
}

Tiling choose(const Problem& problem) {
  Tiling tiling = reductionAxes(problem);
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
  return tiling;
}

}  // namespace

const Scheduler kScan{"Scan", refuse, choose};

}  // namespace nvf

// Sums of runs of rows, with any elementwise work before and after. The spaces are those of the terms and of
// the sums. A thread adds up one vector of one run, so nothing is merged and the order is fixed.
#pragma once

#include "scheduler/plan.h"

namespace nvf {

struct RunSumPlan : Plan {
  const Expr* sum;
  std::vector<int> column_axes;
  int64_t lanes;
  int64_t threads;
  // A first kernel sums each aligned chunk of so many terms that lies within one run, so that a long run does
  // not hold up its threads.
  int64_t chunk;

  static bool matches(const Region& region);
  static std::vector<RunSumPlan> candidates(const Region& region, const DeviceProperties& device,
                                            SizeOracle& oracle);
};

std::ostream& operator<<(std::ostream& out, const RunSumPlan& plan);

}  // namespace nvf

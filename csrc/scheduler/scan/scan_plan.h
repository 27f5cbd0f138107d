// Running totals, with any elementwise work before and after. A row belongs to one block, whose threads
// go along it together; where rows are fastest in memory, to one thread.
#pragma once

#include "scheduler/plan.h"
#include "scheduler/rows/tiling.h"

namespace nvf {

struct ScanPlan : Plan {
  Tiling tiling;

  static bool matches(const Region& region);
  static std::vector<ScanPlan> candidates(const Region& region, const DeviceProperties& device,
                                          SizeOracle& oracle);
  static std::optional<double> libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                                   const SizeOracle& oracle);
};

std::ostream& operator<<(std::ostream& out, const ScanPlan& plan);

}  // namespace nvf

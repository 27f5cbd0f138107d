// A sort or selection of each row, with any work on those rows before and after it. The spaces are those of
// the two holes, and each is a whole outline of Rows, so it may reduce along the row.
#pragma once

#include "scheduler/plan.h"
#include "scheduler/rows/shared_memory.h"
#include "scheduler/sort/sort_method.h"

namespace nvf {

struct SortPlan : Plan {
  const Expr* sort;
  SortMethod method;
  Tiling before;
  Tiling after;

  static bool matches(const Region& region);
  static std::vector<SortPlan> candidates(const Region& region, const DeviceProperties& device,
                                          SizeOracle& oracle);
  static std::optional<double> libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                                   const SizeOracle& oracle);
};

// The skeleton's part comes first, then what the holes' reductions need.
struct SortMemory {
  SortMemory(const SortPlan& plan, bool wide);

  SharedMemory before;
  SharedMemory after;
};

std::ostream& operator<<(std::ostream& out, const SortPlan& plan);

}  // namespace nvf

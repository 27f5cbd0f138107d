// The kind of kernel that is generated whole, from one outline of rows, columns and passes.
#pragma once

#include "scheduler/plan.h"
#include "scheduler/rows/tiling.h"

namespace nvf {

struct RowsPlan : Plan {
  std::vector<Tiling> tilings;      // For each space. Only PointWise has several.
  std::optional<Tiling> finishing;  // Of the second kernel, if there is one.

  static bool matches(const Region& /*region*/) { return true; }
  static std::vector<RowsPlan> candidates(const Region& region, const DeviceProperties& device,
                                          SizeOracle& oracle, Leaning leaning = {});
};

std::ostream& operator<<(std::ostream& out, const RowsPlan& plan);

}  // namespace nvf

// Cuts a fusion into generated kernels and ExprEval segments.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scheduler/kernel_plan.h"

namespace nvf {

struct Segment {
  Region region;
  // None for ExprEval: an op that ATen runs, a view of something in memory, or an empty result.
  std::optional<KernelPlan> plan;
  // Why it is not generated, or not merged with a neighbour.
  std::string reason;
};

// In an order in which they can run. The fusion must have its layouts. Tensors that turn out to be
// computable in an updated input's memory get their alias here.
std::vector<Segment> segmentFusion(Fusion& fusion, const SchedulerOptions& options, SizeOracle& oracle);

}  // namespace nvf

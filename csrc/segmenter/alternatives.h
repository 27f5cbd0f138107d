// The other ways to compute a segment's outputs from its inputs, for tuning to time.
#pragma once

#include "segmenter/segmenter.h"

namespace nvf {

struct Alternative {
  std::string name;               // It tells this one from the segment's others, in any process.
  std::vector<Segment> segments;  // In order. What they store besides the outputs, nothing else reads.
};

// Whether there may be any.
bool isTunable(const Segment& segment);

// A kernel's variants, and the library's call with kernels around it; or for such a call, kernels.
std::vector<Alternative> alternativesTo(const Segment& segment, const SchedulerOptions& options,
                                        SizeOracle& oracle);

}  // namespace nvf

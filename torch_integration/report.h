// A launch plan described for people.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torch_integration/launch_plan.h"

namespace nvf {

struct LaunchReport {
  std::string kernel;
  std::string text;
  LaunchShape shape;
  KernelResources resources;  // Zeros on the emulator.
};

struct SegmentReport {
  std::string scheduler;
  std::vector<std::string> ops;
  std::vector<std::string> lines;  // Of the user's source.
  std::string reason;
  std::vector<LaunchReport> launches;
  std::vector<int> producers;  // The segments whose results it reads.
  std::string ir;
  std::string parameters;
  bool is_view = false;                 // Then it does no work, and profilers see no range for it.
  int64_t bytes = 0;                    // That it cannot avoid moving, or 0 if an element size is not known.
  double copy_microseconds = 0;         // For so many bytes.
  double tensor_core_microseconds = 0;  // For its large products, at the peak. 0 if that is not known.
};

// In execution order. Views are listed with the ExprEval op that follows them.
std::vector<SegmentReport> describeSegments(const LaunchPlan& plan);

}  // namespace nvf

// The first run of a runtime under `autotune`.
//
// Each step's alternatives are timed when the run reaches it. They read the real inputs, since indices and
// masks decide what a kernel does, and write scratch tensors. Then the fastest one runs for real.
#pragma once

#include "torch_integration/launch_plan.h"

namespace nvf {

struct TuningReport {
  struct Timing {
    std::string name;  // Of the alternative.
    double microseconds;
    std::string flaw;  // Why it was left out, if it was.
  };

  int64_t done = 0;
  int64_t total = 0;  // Of the runtime's distinct untuned steps.
  std::string ops;
  std::vector<Timing> timings;  // The step as it was planned comes first.
  size_t chosen = 0;
  double seconds = 0;
};

// Leaves the choices in the session, for the next runtime that is built. `on_report` may be empty.
std::vector<c10::IValue> runWhileTuning(const LaunchPlan& plan, std::vector<c10::IValue> inputs,
                                        Session& session, const Run::OnMismatch& on_mismatch,
                                        const std::function<void(const TuningReport&)>& on_report);

}  // namespace nvf

// A runtime with all its sizes worked out for one input signature, and the loop that runs it.
#pragma once

#include "torch_integration/run.h"

namespace nvf {

class LaunchPlan {
 public:
  using OnMismatch = Run::OnMismatch;

  // For a run that is being recorded into a CUDA graph.
  struct Capture {
    RandomState random;
    int64_t launches = 0;  // Counted by the run.
  };

  LaunchPlan(std::shared_ptr<const Runtime> runtime, SizeBindings sizes);

  const std::shared_ptr<const Runtime>& runtime() const { return runtime_; }
  const SizeBindings& sizes() const { return sizes_; }

  // Each tensor, inputs too, is released after its last use.
  std::vector<c10::IValue> run(std::vector<c10::IValue> inputs, Session& session,
                               const OnMismatch& on_mismatch, Capture* capture = nullptr) const;

 private:
  std::shared_ptr<const Runtime> runtime_;
  SizeBindings sizes_;
  std::vector<SizedStep> steps_;
};

}  // namespace nvf

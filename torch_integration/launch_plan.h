// A runtime with all its sizes worked out for one input signature, and the loop that runs it.
#pragma once

#include <ATen/core/ivalue.h>

#include "torch_integration/cuda/torch_cuda.h"
#include "torch_integration/runtime.h"
#include "torch_integration/tensors.h"

namespace nvf {

LaunchShape launchShape(const Kernel& kernel, const SizeBindings& sizes);

class LaunchPlan {
 public:
  // Told of an ATen result whose layout was not the planned one. The run goes on with a copy.
  using OnMismatch = std::function<void(const Expr&, size_t output, const at::Tensor&)>;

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
  struct Launch {
    LaunchShape shape;
    std::vector<uint64_t> arguments;  // Those that depend on sizes alone are filled in.
    std::vector<BoxedTensor> boxed;   // Likewise, for each tensor map.
  };
  struct SizedStep {
    const Step* step;
    std::vector<Geometry> outputs;
    std::vector<Launch> launches;
    int64_t workspace_bytes = 0;
    int64_t offset = 0;
  };
  class Run;

  Launch prepare(const Kernel& kernel, bool backwards) const;

  std::shared_ptr<const Runtime> runtime_;
  SizeBindings sizes_;
  std::vector<SizedStep> steps_;
};

}  // namespace nvf

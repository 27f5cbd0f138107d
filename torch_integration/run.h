// The state of one call: it allocates, launches and calls ATen, a step at a time. A copy shares the tensors
// that there are so far, and the place in the random stream.
#pragma once

#include <ATen/core/ivalue.h>

#include "torch_integration/cuda/torch_cuda.h"
#include "torch_integration/sized_step.h"

namespace nvf {

class Run {
 public:
  // Told of an ATen result whose layout was not the planned one. The run goes on with a copy.
  using OnMismatch = std::function<void(const Expr&, size_t output, const at::Tensor&)>;

  // With `captured`, it is being recorded into a CUDA graph.
  Run(const Runtime& runtime, const SizeBindings& sizes, std::vector<c10::IValue> inputs,
      const OnMismatch& on_mismatch, const std::optional<RandomState>& captured = std::nullopt);

  void execute(const SizedStep& sized);
  // Frees what no step after this one reads, as executing it does.
  void release(const Step& step);
  std::vector<c10::IValue> outputs();

  c10::IValue& slot(const Val* value) { return values_[runtime_.slotOf(value)]; }
  int64_t launches() const { return launches_; }

 private:
  c10::IValue valueOf(Val* value);
  void compute(const SizedStep& sized);
  void noteWrites(const Step& step);
  at::Tensor allocateFresh(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type) const;
  const at::Tensor& destination(const TensorView* output, const Geometry& geometry);
  void launchKernels(const SizedStep& sized);
  void launch(const Kernel& kernel, const LoadedKernel& loaded, const SizedStep::Launch& launch,
              const at::Tensor& workspace);
  void callAten(const SizedStep& sized);
  void conform(at::Tensor& result, const Expr& expr, size_t position, const Geometry& planned);
  void evaluate(const SizedStep& sized);

  const Runtime& runtime_;
  const ExecutorOptions& options_;
  const SizeBindings& sizes_;
  const OnMismatch& on_mismatch_;
  bool capturing_;
  std::vector<c10::IValue> values_;
  std::vector<const void*> written_;
  void* stream_ = nullptr;
  RandomState random_;
  int64_t launches_ = 0;
};

}  // namespace nvf

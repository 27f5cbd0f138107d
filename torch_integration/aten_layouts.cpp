#include "torch_integration/aten_layouts.h"

#include <ATen/ATen.h>
#include <ATen/ThreadLocalState.h>

#include <future>

#include "torch_integration/dispatcher_call.h"
#include "torch_integration/expr_eval.h"
#include "torch_integration/tensors.h"

namespace nvf {
namespace {

// Meta kernels cannot know which library will run these, and the trace has asked it.
bool dependsOnDevice(const AtenCall& call) {
  return call.name.find("convolution") != std::string::npos;
}

std::optional<c10::IValue> metaValue(Val* input, const SizeBindings& sizes) {
  const TensorView* tensor = input->asTensor();
  if (tensor == nullptr) {
    const bool known = input->asScalar()->integer() != nullptr || input->asScalar()->constant();
    return known ? std::optional(evaluateScalar(*input->asScalar(), sizes)) : std::nullopt;
  }
  if (tensor->dtype() == DataType::Opaque) {
    return std::nullopt;
  }
  const Geometry geometry(*tensor, sizes);
  return at::empty_strided(geometry.sizes, geometry.strides,
                           at::dtype(toScalarType(tensor->dtype())).device(at::kMeta));
}

// Nothing if the op has no meta kernel, or cannot run without data.
c10::SmallVector<at::Tensor, 4> runOnMeta(const Expr& expr, const SizeBindings& sizes,
                                          const std::function<void()>& discard_error) {
  const auto& call = static_cast<const DispatcherCall&>(*expr.as<AtenOp>()->call);
  const auto is_planned = [](const TensorView* output) {
    return output->dtype() != DataType::Opaque && output->rank() > 0;
  };
  if (call.has_side_effects || dependsOnDevice(call) || expr.tensorInputs().empty() ||
      std::ranges::none_of(expr.outputs(), is_planned)) {
    return {};
  }
  // A new thread's state has none of the caller's modes, transforms and profilers, which must not see this.
  static const auto* const kFreshState =
      std::async(std::launch::async, [] { return new at::ThreadLocalState; }).get();
  const at::ThreadLocalStateGuard unobserved(*kFreshState);
  std::vector<c10::IValue> inputs;
  for (Val* input : expr.inputs()) {
    std::optional<c10::IValue> value = metaValue(input, sizes);
    if (!value) {
      return {};
    }
    inputs.push_back(std::move(*value));
  }
  try {
    return call.run(inputs, at::Device(at::kMeta));
  } catch (const std::exception&) {
    if (discard_error) {
      discard_error();
    }
    return {};
  }
}

std::vector<int64_t> denseLike(const std::vector<int64_t>& sizes, const TensorDescriptor& descriptor) {
  std::vector<int64_t> strides;
  for (const Sym& stride : denseStrides(Shape(sizes.begin(), sizes.end()), descriptor.memoryOrder())) {
    strides.push_back(stride.constantTerm());
  }
  return strides;
}

}  // namespace

std::vector<std::optional<ObservedLayout>> AtenLayoutPredictor::predict(const Expr& expr,
                                                                        const SizeBindings& sizes) const {
  // Not under the lock: meta kernels written in Python wait for the GIL.
  const c10::SmallVector<at::Tensor, 4> metas = runOnMeta(expr, sizes, discard_error_);
  const std::scoped_lock lock(mutex_);
  std::vector<std::optional<ObservedLayout>> layouts;
  for (const TensorView* output : expr.outputs()) {
    const size_t i = layouts.size();
    const std::vector<int64_t> shape = at::IntArrayRef(evaluateAll(output->shape(), sizes)).vec();
    std::optional<ObservedLayout>& layout = layouts.emplace_back();
    if (const auto found = lessons_.find({expr.as<AtenOp>()->call.get(), i}); found != lessons_.end()) {
      const Lesson& lesson = found->second;
      layout = lesson.layout;
      if (lesson.sizes != shape) {
        layout->strides = denseLike(shape, computeTensorDescriptor(lesson.sizes, lesson.layout.strides));
      }
    } else if (i < metas.size() && metas[i].defined() && metas[i].sizes() == at::IntArrayRef(shape)) {
      layout = {metas[i].strides().vec(), alignmentOf(metas[i])};
      if (expr.as<AtenOp>()->call->returns_views) {
        layout->alignment = std::min(layout->alignment, expr.tensorInput()->layout.alignment);
      }
    }
  }
  return layouts;
}

bool AtenLayoutPredictor::learn(const Expr& expr, size_t output, const at::Tensor& result) {
  constexpr int kMostLessons = 2;
  const std::scoped_lock lock(mutex_);
  Lesson& lesson = lessons_[{expr.as<AtenOp>()->call.get(), output}];
  if (lesson.times == kMostLessons) {
    return false;
  }
  lesson = {result.sizes().vec(), {result.strides().vec(), alignmentOf(result)}, lesson.times + 1};
  return true;
}

}  // namespace nvf

#include "torch_integration/run.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/record_function.h>

#include <bit>
#include <cstring>

#include "errors.h"
#include "torch_integration/dispatcher_call.h"
#include "torch_integration/expr_eval.h"

namespace nvf {
namespace {

using ArgumentKind = KernelArgument::Kind;

RandomState takeRandomState(const ExecutorOptions& options, int draws) {
  if (options.target == Target::Cuda) {
    return takeCudaRandomState(options.device.index(), draws);
  }
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  return {.seed = generator.get<at::CPUGeneratorImpl>()->random64()};
}

// A graph repeats no work of the host's, or of another GPU's. That is right only for arithmetic on host
// scalars, whose values the graph is tied to.
void checkReplayable(const AtenCall& call, c10::ArrayRef<c10::IValue> inputs,
                     c10::ArrayRef<at::Tensor> results, at::Device device) {
  const bool from_device = std::ranges::any_of(inputs, [](const c10::IValue& input) {
    return input.isTensor() && input.toTensor().defined() && !input.toTensor().is_cpu();
  });
  for (const at::Tensor& result : results) {
    const bool elsewhere = result.defined() && result.device() != device && result.numel() > 0;
    NVF_CHECK(!elsewhere || (result.is_cpu() && result.dim() == 0 && !from_device && !call.has_side_effects),
              call.name, " computes on ", result.device());
  }
}

// Efficient attention keeps its seed on the host in a plain run and on the device in a recorded one. Its
// backward pass looks for the seed where its own run would put it, however the forward pass ran.
void placeSeed(const DispatcherCall& call, c10::SmallVectorImpl<c10::IValue>& inputs, bool capturing) {
  if (!call.name.ends_with("efficient_attention_backward") || call.number("dropout_p") == 0) {
    return;
  }
  for (const char* name : {"philox_seed", "philox_offset"}) {
    c10::IValue& word = inputs[std::get<DispatcherCall::Input>(*call.argument(name)).position];
    NVF_CHECK(!capturing || !word.toTensor().is_cpu(), "the seed of attention is on the host");
    word = capturing ? word : word.toTensor().cpu();
  }
}

// As profilers show it.
std::string nameOf(const Step& step) {
  return "nvfuser::" + (step.kind == Step::Kind::Kernels ? step.lowered.kernels[0].name : "ExprEval");
}

}  // namespace

Run::Run(const Runtime& runtime, const SizeBindings& sizes, std::vector<c10::IValue> inputs,
         const OnMismatch& on_mismatch, const std::optional<RandomState>& captured)
    : runtime_(runtime),
      options_(runtime.options()),
      sizes_(sizes),
      on_mismatch_(on_mismatch),
      capturing_(captured.has_value()),
      values_(std::move(inputs)) {
  values_.resize(runtime_.slotCount());
  if (options_.target == Target::Cuda) {
    stream_ = currentCudaStream(options_.device.index());
  }
  if (captured) {
    random_ = *captured;
  } else if (options_.target != Target::Aten && runtime_.fusion().randomDraws() > 0) {
    random_ = takeRandomState(options_, runtime_.fusion().randomDraws());
  }
}

void Run::execute(const SizedStep& sized) {
  const Step& step = *sized.step;
  if (step.kind == Step::Kind::View) {
    const at::Tensor& base = slot(step.view.base).toTensor();
    const auto& [sizes, strides] = sized.outputs[0];
    const TensorView* view = step.segment.region.outputs[0];
    const bool retyped = view->dtype() != step.view.base->dtype();
    slot(view) = viewOf(base, sized.offset * base.element_size(), sizes, strides,
                        retyped ? toScalarType(view->dtype()) : base.scalar_type());
  } else {
    compute(sized);
  }
  release(step);
}

void Run::release(const Step& step) {
  for (const int dead : step.release) {
    values_[dead] = c10::IValue();
  }
}

std::vector<c10::IValue> Run::outputs() {
  std::vector<c10::IValue> outputs;
  outputs.reserve(runtime_.fusion().outputs().size());
  for (Val* output : runtime_.fusion().outputs()) {
    outputs.push_back(valueOf(output));
  }
  return outputs;
}

c10::IValue Run::valueOf(Val* value) {
  return runtime_.slotOf(value) >= 0 ? slot(value) : evaluateScalar(*value->asScalar(), sizes_);
}

void Run::compute(const SizedStep& sized) {
  RECORD_FUNCTION(nameOf(*sized.step), c10::ArrayRef<const c10::IValue>());
  if (sized.step->kind == Step::Kind::Kernels) {
    launchKernels(sized);
  } else if (sized.step->kind == Step::Kind::Call) {
    callAten(sized);
  } else {
    evaluate(sized);
  }
  if (options_.target == Target::Emulator) {
    noteWrites(*sized.step);
  }
}

// So that the emulator can refuse to read them before a kernel's wait.
void Run::noteWrites(const Step& step) {
  for (const TensorView* output : step.segment.region.outputs) {
    const bool views_an_input =
        step.kind == Step::Kind::Call && output->storageOwner()->definition() == nullptr;
    if (const at::Tensor& result = slot(output).toTensor(); result.has_storage() && !views_an_input) {
      written_.push_back(result.storage().data());
    }
  }
}

at::Tensor Run::allocateFresh(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type) const {
  at::Tensor tensor = allocate(sizes, strides, type, options_.device);
  if (options_.target == Target::Emulator && tensor.numel() > 0) {
    // What a kernel forgets to write reads as NaN.
    std::memset(tensor.data_ptr(), 0xFF, spanInBytes(tensor));
  }
  return tensor;
}

const at::Tensor& Run::destination(const TensorView* output, const Geometry& geometry) {
  if (!output->alias) {
    slot(output) = allocateFresh(geometry.sizes, geometry.strides, toScalarType(output->dtype()));
  }
  return slot(output).toTensor();
}

void Run::launchKernels(const SizedStep& sized) {
  const Step& step = *sized.step;
  for (size_t i = 0; i < sized.outputs.size(); ++i) {
    destination(step.segment.region.outputs[i], sized.outputs[i]);
  }
  const at::Tensor workspace =
      sized.workspace_bytes > 0 ? allocateFresh(sized.workspace_bytes, 1, at::kByte) : at::Tensor();
  for (size_t i = 0; i < sized.launches.size(); ++i) {
    launch(step.lowered.kernels[i], *step.loaded[i], sized.launches[i], workspace);
  }
}

void Run::launch(const Kernel& kernel, const LoadedKernel& loaded, const SizedStep::Launch& launch,
                 const at::Tensor& workspace) {
  constexpr size_t kUsualArguments = 24;
  std::vector<uint64_t> words = launch.arguments;
  c10::SmallVector<void*, kUsualArguments> pointers;
  std::vector<BufferExtent> buffers;
  std::vector<TensorMap> maps;
  maps.reserve(launch.boxed.size());
  for (const KernelArgument& argument : kernel.arguments) {
    uint64_t& word = words[pointers.size()];
    void* pointer = argument.kind == ArgumentKind::RandomState ? static_cast<void*>(&random_) : &word;
    const bool is_mapped = argument.kind == ArgumentKind::TensorMap;
    if (argument.kind == ArgumentKind::Buffer || argument.kind == ArgumentKind::Workspace || is_mapped) {
      const at::Tensor& tensor = argument.value != nullptr ? slot(argument.value).toTensor() : workspace;
      const bool written = argument.written || argument.value == nullptr;
      const void* address = written ? tensor.mutable_data_ptr() : tensor.const_data_ptr();
      if (is_mapped) {
        BoxedTensor boxed = launch.boxed[maps.size()];
        boxed.address = static_cast<const char*>(address) + word * boxed.element_bytes;
        pointer = &maps.emplace_back(loaded.mapOf(boxed));
      }
      word = reinterpret_cast<uintptr_t>(address);
      if (options_.target == Target::Emulator) {
        buffers.push_back({address, spanInBytes(tensor), written,
                           !written && std::ranges::count(written_, tensor.storage().data()) == 0});
      }
    } else if (argument.value != nullptr) {
      const c10::IValue& value = slot(argument.value);
      const at::Scalar number = value.isTensor() ? value.toTensor().item() : value.toScalar();
      word =
          argument.kind == ArgumentKind::Real ? std::bit_cast<uint64_t>(number.toDouble()) : number.toLong();
    }
    pointers.push_back(pointer);
  }
  loaded.launch(launch.shape, pointers.data(), buffers, stream_);
  ++launches_;
}

void Run::callAten(const SizedStep& sized) {
  const Expr& expr = *sized.step->segment.region.exprs[0];
  c10::SmallVector<c10::IValue, 8> inputs;
  for (Val* input : expr.inputs()) {
    inputs.push_back(valueOf(input));
  }
  const auto& call = static_cast<const DispatcherCall&>(*expr.as<AtenOp>()->call);
  placeSeed(call, inputs, capturing_);
  c10::SmallVector<at::Tensor, 4> results = call.run(inputs);
  if (capturing_) {
    checkReplayable(call, inputs, results, options_.device);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (call.returns_views) {
      shareVersion(results[i], inputs[0].toTensor());
    }
    conform(results[i], expr, i, sized.outputs[i]);
    slot(expr.outputs()[i]) = std::move(results[i]);
  }
}

// The real result has the last word over the meta run and the trace.
void Run::conform(at::Tensor& result, const Expr& expr, size_t position, const Geometry& planned) {
  const TensorView* output = expr.outputs()[position];
  const bool inspected = runtime_.isInspected(output);
  if (output->dtype() == DataType::Opaque || (!inspected && !runtime_.isReturned(output))) {
    return;
  }
  const std::string& name = expr.as<AtenOp>()->call->name;
  if (const char* kind = result.defined() ? unreadableKind(result) : nullptr) {
    NVF_CHECK(!inspected, name, " returned ", kind, ", which generated kernels cannot read");
    return;
  }
  if (!result.defined() || result.sizes() != at::IntArrayRef(planned.sizes) ||
      result.scalar_type() != toScalarType(output->dtype()) ||
      (!output->declared.on_host && result.device() != options_.device)) {
    // A later graph would take another GPU's memory for this one's.
    const bool on_another_gpu = result.defined() && result.is_cuda() && result.device() != options_.device;
    NVF_CHECK(
        !inspected && !on_another_gpu, name, " returned ",
        result.defined() ? concat(result.toString(), result.sizes(), " on ", result.device()) : "nothing",
        " as result ", position, ", but was traced to return ", output->dtype(),
        at::IntArrayRef(planned.sizes), " on ", options_.device, "; check its fake kernel");
    return;
  }
  const bool aligned = !inspected || result.numel() == 0 || output->declared.on_host ||
                       alignmentOf(result) >= output->layout.alignment;
  if (aligned && planned.hasStridesOf(result) && holdsItsValues(result)) {
    return;
  }
  on_mismatch_(expr, position, result);
  const at::Tensor restrided =
      allocate(planned.sizes, planned.strides, result.scalar_type(), result.device());
  at::Tensor target = restrided;
  for (int64_t dim = 0; dim < result.dim(); ++dim) {
    if (planned.strides[dim] == 0 && planned.sizes[dim] > 1) {
      NVF_CHECK(result.stride(dim) == 0, name,
                " was traced to return a tensor that is expanded in dimension ", dim,
                ", and did not; check its fake kernel");
      target = target.narrow(dim, 0, 1);
      result = result.narrow(dim, 0, 1);
    }
  }
  target.copy_(result);
  result = restrided;
}

void Run::evaluate(const SizedStep& sized) {
  const Region& region = sized.step->segment.region;
  const std::vector<at::Tensor> results = evaluateRegion(
      region, [&](Val* value) { return valueOf(value); }, sizes_, options_.device);
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorView* output = region.outputs[i];
    // Other results may be views of their operands.
    const bool fits =
        output->definition()->is<Scan, Sort, MatrixProduct>() && sized.outputs[i].hasStridesOf(results[i]);
    if (!output->alias && (fits || output->dtype() == DataType::Opaque || output->declared.on_host)) {
      slot(output) = results[i];
    } else {
      destination(output, sized.outputs[i]).copy_(results[i]);
    }
  }
}

}  // namespace nvf

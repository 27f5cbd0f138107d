#include "torch_integration/captured_plan.h"

#include <ATen/ATen.h>

#include <bit>
#include <cstring>

#include "errors.h"

namespace nvf {
namespace {

at::Tensor allocateBytes(size_t bytes, at::Device device) {
  return allocate(static_cast<int64_t>(bytes), 1, at::kByte, device);
}

char* addressOf(const at::Tensor& tensor) {
  return static_cast<char*>(
      const_cast<void*>(tensor.const_data_ptr()));  // NOLINT: only pool memory is written.
}

// Copies between device memory, many small ones in one launch.
class Copier {
 public:
  explicit Copier(at::Device device) : device_(device) {}

  void add(char* target, char* source, size_t bytes) {
    constexpr size_t kLargestBatched = 1 << 17;
    if (bytes > kLargestBatched) {
      copyToCudaDevice(target, source, bytes);
    } else if (bytes > 0) {
      small_.push_back({target, source, bytes});
    }
  }

  void flush() const {
    constexpr size_t kFewestBatched = 5;
    std::vector<at::Tensor> targets;
    std::vector<at::Tensor> sources;
    for (const auto& [target, source, bytes] : small_) {
      if (small_.size() < kFewestBatched) {
        copyToCudaDevice(target, source, bytes);
      } else {
        targets.push_back(wrap(target, bytes));
        sources.push_back(wrap(source, bytes));
      }
    }
    if (!targets.empty()) {
      at::_foreach_copy_(targets, sources);
    }
  }

 private:
  struct Copy {
    char* target;
    char* source;
    size_t bytes;
  };

  at::Tensor wrap(char* address, size_t bytes) const {
    return at::for_blob(address, static_cast<int64_t>(bytes))
        .options(at::dtype(at::kByte).device(device_))
        .target_device(device_)
        .make_tensor();
  }

  at::Device device_;
  std::vector<Copy> small_;
};

}  // namespace

uint64_t identityOf(const c10::IValue& input) {
  if (!input.isTensor()) {
    return input.isDouble() ? std::bit_cast<uint64_t>(input.toDouble()) : 0;  // Integers select the plan.
  }
  const at::Tensor& tensor = input.toTensor();
  uint64_t identity = 0;
  if (tensor.defined() && tensor.is_cuda()) {
    identity = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  } else if (tensor.defined() && tensor.numel() == 1) {
    std::memcpy(&identity, tensor.const_data_ptr(), std::min(sizeof(identity), tensor.itemsize()));
  }
  return identity;
}

double copyMicroseconds(size_t bytes, const DeviceProperties& device) {
  constexpr double kHostMicroseconds = 2;
  return kHostMicroseconds + 2 * static_cast<double>(bytes) / device.bytes_per_microsecond;
}

std::unique_ptr<CapturedPlan> CapturedPlan::capture(const LaunchPlan& plan,
                                                    const std::vector<c10::IValue>& inputs,
                                                    const std::vector<bool>& copied, Session& session) {
  std::unique_ptr<CapturedPlan> captured(new CapturedPlan(plan.runtime()));
  captured->graph_ = CudaGraph::capture([&] { captured->record(plan, inputs, copied, session); });
  return captured->graph_ != nullptr ? std::move(captured) : nullptr;
}

void CapturedPlan::record(const LaunchPlan& plan, std::vector<c10::IValue> inputs,
                          const std::vector<bool>& copied, Session& session) {
  const at::Device device = runtime_->options().device;
  for (size_t position = 0; position < inputs.size(); ++position) {
    if (copied[position]) {
      const at::Tensor given = inputs[position].toTensor();
      const auto misalignment =
          static_cast<int64_t>(reinterpret_cast<uintptr_t>(addressOf(given)) % kVectorBytes);
      const at::Tensor stand_in = viewOf(allocateBytes(misalignment + spanInBytes(given), device),
                                         misalignment, given.sizes(), given.strides(), given.scalar_type());
      copied_.push_back({position, {addressOf(stand_in), spanInBytes(given)}});
      inputs[position] = stand_in;
    }
  }
  LaunchPlan::Capture capture;
  const at::Tensor random = allocateBytes(2 * sizeof(uint64_t), device);
  random_ = addressOf(random);
  capture.random = {.captured_seed = random_, .captured_offset = random_ + sizeof(uint64_t)};

  const std::vector<c10::IValue> outputs = plan.run(
      inputs, session, [](const Expr&, size_t, const at::Tensor&) {}, &capture);
  launches_ = capture.launches;
  std::vector<const c10::StorageImpl*> results;
  for (const c10::IValue& output : outputs) {
    outputs_.push_back(describe(output, inputs, results));
  }
}

CapturedPlan::Output CapturedPlan::describe(const c10::IValue& output, const std::vector<c10::IValue>& inputs,
                                            std::vector<const c10::StorageImpl*>& results) {
  if (!output.isTensor() || !output.toTensor().defined()) {
    return {.constant = output};
  }
  const at::Tensor& tensor = output.toTensor();
  NVF_CHECK(
      tensor.layout() == at::kStrided && !tensor.is_conj() && !tensor.is_neg() && !tensor.is_quantized(),
      "an output is more than its memory");
  if (!tensor.is_cuda()) {
    NVF_CHECK(tensor.numel() <= 1, "an output is on the host");
    return {.constant = tensor.clone()};
  }
  Output described{.sizes = at::DimVector(tensor.sizes()),
                   .strides = at::DimVector(tensor.strides()),
                   .offset_bytes = tensor.storage_offset() * tensor.element_size(),
                   .type = tensor.scalar_type()};
  const auto shares_storage = [&](const c10::IValue& input) {
    return input.isTensor() && input.toTensor().defined() && input.toTensor().is_alias_of(tensor);
  };
  // Inputs that share a storage now might not at a replay, so the IR says whose view this is.
  const Fusion& fusion = runtime_->fusion();
  const TensorView* owner = fusion.outputs()[outputs_.size()]->asTensor()->storageOwner();
  const auto input = inputs.begin() + (std::ranges::find(fusion.inputs(), owner) - fusion.inputs().begin());
  if (std::ranges::any_of(inputs, shares_storage)) {
    NVF_CHECK(input != inputs.end() && shares_storage(*input), "an output is an undeclared view of an input");
    described.input = input - inputs.begin();
    described.offset_bytes -= input->toTensor().storage_offset() * input->toTensor().element_size();
    return described;
  }
  c10::StorageImpl* storage = tensor.storage().unsafeGetStorageImpl();
  described.result = std::ranges::find(results, storage) - results.begin();
  if (described.result == results.size()) {
    results.push_back(storage);
    results_.push_back({static_cast<char*>(storage->mutable_data()), storage->nbytes()});
  }
  return described;
}

std::vector<c10::IValue> CapturedPlan::replay(const std::vector<c10::IValue>& inputs,
                                              Session& session) const {
  const at::Device device = runtime_->options().device;
  std::vector<at::Tensor> results;
  results.reserve(results_.size());
  for (const Buffer& buffer : results_) {
    results.push_back(allocateBytes(buffer.bytes, device));
  }
  const auto copy_in = [&] {
    Copier copier(device);
    for (const auto& [position, buffer] : copied_) {
      copier.add(buffer.address, addressOf(inputs[position].toTensor()), buffer.bytes);
    }
    copier.flush();
    if (const int draws = runtime_->fusion().randomDraws(); draws > 0) {
      const RandomState state = takeCudaRandomState(device.index(), draws);
      const std::array words{state.seed, state.offset};
      copyToCudaDevice(random_, words.data(), sizeof(words));
    }
  };
  graph_->replay(copy_in, [&] {
    Copier copier(device);
    for (size_t i = 0; i < results.size(); ++i) {
      copier.add(addressOf(results[i]), results_[i].address, results_[i].bytes);
    }
    copier.flush();
  });
  session.kernel_launches += launches_;
  ++session.graph_replays;

  std::vector<c10::IValue> outputs;
  outputs.reserve(outputs_.size());
  for (const Output& output : outputs_) {
    if (output.input || output.result) {
      const at::Tensor& base = output.input ? inputs[*output.input].toTensor() : results[*output.result];
      outputs.emplace_back(viewOf(base, output.offset_bytes, output.sizes, output.strides, output.type));
    } else {
      outputs.push_back(output.constant.isTensor() && output.constant.toTensor().defined()
                            ? output.constant.toTensor().clone()
                            : output.constant);
    }
  }
  return outputs;
}

}  // namespace nvf

#include "torch_integration/captured_plan.h"

#include <ATen/ATen.h>

#include <bit>
#include <cstring>

#include "errors.h"
#include "torch_integration/recordable.h"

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
    if (bytes > 0) {
      copies_.push_back({target, source, bytes});
    }
  }

  void run() const {
    constexpr size_t kLargestBatched = 1 << 17;
    constexpr ptrdiff_t kFewestBatched = 5;
    const auto is_small = [](const Copy& copy) { return copy.bytes <= kLargestBatched; };
    const bool batches = std::ranges::count_if(copies_, is_small) >= kFewestBatched;
    std::vector<at::Tensor> targets;
    std::vector<at::Tensor> sources;
    for (const Copy& copy : copies_) {
      const auto& [target, source, bytes] = copy;
      if (!batches || !is_small(copy)) {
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
  std::vector<Copy> copies_;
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

std::unique_ptr<CapturedPlan> CapturedPlan::capture(const LaunchPlan& plan, std::vector<c10::IValue> inputs,
                                                    const std::vector<bool>& copied, GraphPool& pool,
                                                    Session& session, std::vector<c10::Storage>* reservations,
                                                    size_t growth) {
  std::unique_ptr<CapturedPlan> captured(new CapturedPlan(plan.runtime()));
  const auto record = [&] {
    allocateBytes(growth, plan.runtime()->options().device);
    std::vector<c10::Storage> results = captured->record(plan, std::move(inputs), copied, session);
    if (reservations != nullptr) {
      *reservations = std::move(results);
    }
  };
  captured->graph_ = pool.capture(record, drawsThroughAten(*plan.runtime()));
  return captured->graph_ != nullptr ? std::move(captured) : nullptr;
}

std::vector<c10::Storage> CapturedPlan::record(const LaunchPlan& plan, std::vector<c10::IValue> inputs,
                                               const std::vector<bool>& copied, Session& session) {
  const at::Device device = runtime_->options().device;
  for (size_t position = 0; position < inputs.size(); ++position) {
    if (copied[position]) {
      const at::Tensor given = inputs[position].toTensor();
      const auto misalignment =
          static_cast<int64_t>(reinterpret_cast<uintptr_t>(addressOf(given)) % kVectorBytes);
      const at::Tensor stand_in = viewOf(allocateBytes(misalignment + spanInBytes(given), device),
                                         misalignment, given.sizes(), given.strides(), given.scalar_type());
      copied_.push_back({position, addressOf(stand_in), spanInBytes(given)});
      inputs[position] = stand_in;
    }
  }
  LaunchPlan::Capture capture;
  const at::Tensor random = allocateBytes(2 * sizeof(uint64_t), device);
  random_ = addressOf(random);
  capture.random = {.captured_seed = random_, .captured_offset = random_ + sizeof(uint64_t)};

  std::vector<Given> given(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].isTensor() && inputs[i].toTensor().defined()) {
      const at::Tensor& input = inputs[i].toTensor();
      given[i] = {input.storage().getWeakStorageImpl(), input.storage_offset() * input.element_size()};
    }
  }
  const std::vector<c10::IValue> outputs = plan.run(
      std::move(inputs), session, [](const Expr&, size_t, const at::Tensor&) {}, &capture);
  launches_ = capture.launches;
  std::vector<c10::Storage> results;
  for (const c10::IValue& output : outputs) {
    outputs_.push_back(describe(output, given, results));
  }
  return results;
}

CapturedPlan::Output CapturedPlan::describe(const c10::IValue& output, const std::vector<Given>& inputs,
                                            std::vector<c10::Storage>& results) {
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
  c10::StorageImpl* storage = tensor.storage().unsafeGetStorageImpl();
  const auto shares_storage = [&](const Given& input) {
    return input.storage && input.storage->_unsafe_get_target() == storage;
  };
  // Inputs that share a storage now might not at a replay, so the IR says whose view this is.
  const Fusion& fusion = runtime_->fusion();
  const TensorView* owner = fusion.outputs()[outputs_.size()]->asTensor()->storageOwner();
  const auto input = inputs.begin() + (std::ranges::find(fusion.inputs(), owner) - fusion.inputs().begin());
  if (std::ranges::any_of(inputs, shares_storage)) {
    NVF_CHECK(input != inputs.end() && shares_storage(*input), "an output is an undeclared view of an input");
    described.input = input - inputs.begin();
    described.offset_bytes -= input->offset_bytes;
    return described;
  }
  described.result =
      std::ranges::find(results, storage, &c10::Storage::unsafeGetStorageImpl) - results.begin();
  if (described.result == results.size()) {
    results.push_back(tensor.storage());
    results_.push_back({static_cast<char*>(storage->mutable_data()), storage->nbytes()});
  }
  results_[*described.result].outputs.push_back(outputs_.size());
  return described;
}

std::vector<c10::IValue> CapturedPlan::replay(const std::vector<c10::IValue>& inputs, Session& session,
                                              std::vector<at::Tensor> kept) const {
  const at::Device device = runtime_->options().device;
  std::vector<at::Tensor> results = std::move(kept);
  results.resize(results_.size());
  Copier copies_out(device);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined()) {
      results[i] = allocateBytes(results_[i].bytes, device);
      copies_out.add(addressOf(results[i]), results_[i].address, results_[i].bytes);
    }
  }
  const auto copy_in = [&] {
    Copier copier(device);
    for (const auto& [position, address, bytes] : copied_) {
      copier.add(address, addressOf(inputs[position].toTensor()), bytes);
    }
    copier.run();
    if (const int draws = runtime_->fusion().randomDraws(); draws > 0) {
      const RandomState state = takeCudaRandomState(device.index(), draws);
      const std::array words{state.seed, state.offset};
      copyToCudaDevice(random_, words.data(), sizeof(words));
    }
  };
  graph_->replay(copy_in, [&] { copies_out.run(); });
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

#include "torch_integration/executor.h"

#include <ATen/ATen.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>

#include <cstring>
#include <unordered_set>

#include "errors.h"
#include "jit/cuda_driver.h"
#include "torch_integration/expr_eval.h"
#include "torch_integration/recordable.h"

namespace nvf {
namespace {

constexpr size_t kMostPlans = 64;
constexpr size_t kMostRuntimes = 64;
constexpr size_t kSizesBeforeGeneral = 4;
constexpr size_t kMostSizesSeen = 32;
constexpr int64_t kGeneralCallsPerBuild = 1024;

std::vector<int64_t> signatureOf(const std::vector<c10::IValue>& inputs) {
  std::vector<int64_t> signature;
  signature.reserve(inputs.size() * 8);
  for (const c10::IValue& input : inputs) {
    if (!input.isTensor() || !input.toTensor().defined()) {
      signature.push_back(input.isInt() ? -1 : input.isDouble() ? -2 : -3);
      signature.push_back(input.isInt() ? input.toInt() : 0);
      continue;
    }
    const at::Tensor& tensor = input.toTensor();
    const at::Device device = tensor.device();
    signature.push_back(tensor.dim() << 32 | static_cast<int64_t>(tensor.scalar_type()) << 24 |
                        static_cast<int64_t>(device.type()) << 16 | (device.index() + 1) << 8 |
                        alignmentOf(tensor));
    signature.insert(signature.end(), tensor.sizes().begin(), tensor.sizes().end());
    signature.insert(signature.end(), tensor.strides().begin(), tensor.strides().end());
  }
  return signature;
}

std::vector<bool> updatedInputs(const Fusion& fusion) {
  std::unordered_set<const Val*> targets;
  for (const Update& update : fusion.updates()) {
    targets.insert(update.target);
  }
  std::vector<bool> updated;
  for (const Val* input : fusion.inputs()) {
    updated.push_back(targets.contains(input));
  }
  return updated;
}

// Empty if kernels can read them all.
std::string whyUnreadable(const std::vector<c10::IValue>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].isTensor() && inputs[i].toTensor().defined()) {
      if (const char* kind = unreadableKind(inputs[i].toTensor())) {
        return concat("input ", i, " is ", kind, ", which generated kernels cannot read");
      }
    }
  }
  return "";
}

struct Replaced {
  at::Tensor given;
  at::Tensor copy;
};

// Leaves each tensor with memory that holds its values, and is its own if it is written. Returns the updated
// ones that a copy replaces.
std::vector<Replaced> materialize(std::vector<c10::IValue>& inputs, const std::vector<bool>& updated) {
  std::vector<Replaced> replaced;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].isTensor() || !inputs[i].toTensor().defined()) {
      continue;
    }
    if (!holdsItsValues(inputs[i].toTensor())) {
      const at::Tensor given = inputs[i].toTensor();
      inputs[i] = given.clone();
      if (updated[i]) {
        replaced.push_back({given, inputs[i].toTensor()});
      }
    } else if (updated[i]) {
      inputs[i].toTensor().mutable_data_ptr();  // Ends a copy-on-write, which a graph's replay would not.
    }
  }
  return replaced;
}

// CPU tensors that are mapped from a file may lie at any address, as no CUDA tensor does.
void alignReadOnlyInputs(std::vector<c10::IValue>& inputs, const std::vector<bool>& updated) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor given = inputs[i].isTensor() ? inputs[i].toTensor() : at::Tensor();
    if (given.defined() && given.is_cpu() && given.numel() > 0 && alignmentOf(given) < given.element_size() &&
        !updated[i]) {
      inputs[i] = allocate(given.sizes(), given.strides(), given.scalar_type(), given.device());
      std::memcpy(inputs[i].toTensor().data_ptr(), given.const_data_ptr(), spanInBytes(given));
    }
  }
}

// Moves the first entry that fits to the front.
template <typename Entry, typename Fits>
const Entry* findRecent(std::list<Entry>& entries, const Fits& fits) {
  const auto found = std::ranges::find_if(entries, fits);
  if (found == entries.end()) {
    return nullptr;
  }
  entries.splice(entries.begin(), entries, found);
  return &entries.front();
}

template <typename Entry>
void addRecent(std::list<Entry>& entries, Entry entry, size_t most) {
  entries.push_front(std::move(entry));
  if (entries.size() > most) {
    entries.pop_back();
  }
}

}  // namespace

Executor::Executor(std::shared_ptr<const Fusion> fusion, ExecutorOptions options,
                   std::shared_ptr<Session> session, ExecutorObserver observer)
    : fusion_(std::move(fusion)),
      options_(std::move(options)),
      session_(std::move(session)),
      observer_(std::move(observer)),
      binder_(*fusion_),
      layouts_(options_.discard_python_error),
      updated_(updatedInputs(*fusion_)),
      depends_on_library_flags_(options_.allowsGraphs() &&
                                std::ranges::any_of(fusion_->exprs(), &Expr::is<AtenOp>)) {
  NVF_CHECK(options_.target != Target::Cuda || (options_.device.is_cuda() && options_.device.has_index()),
            "the cuda target needs tensors on a CUDA device, not on ", options_.device);
  NVF_CHECK(options_.target != Target::Emulator || options_.device.is_cpu(),
            "the emulator needs CPU tensors, not tensors on ", options_.device);
  if (options_.target == Target::Cuda) {
    DeviceProperties& device = options_.scheduler.device;
    const bool allows_warpgroups = device.has_warpgroups;
    device = queryDevice(options_.device.index());
    device.has_warpgroups &= allows_warpgroups;
  }
}

std::vector<c10::IValue> Executor::run(std::vector<c10::IValue> inputs) {
  NVF_CHECK(inputs.size() == fusion_->inputs().size(), "the fusion takes ", fusion_->inputs().size(),
            " inputs, not ", inputs.size());
  const c10::NoGradGuard no_grad;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const c10::OptionalDeviceGuard on_device(options_.device.is_cuda() ? std::optional(options_.device)
                                                                     : std::nullopt);
  if (const std::string reason = whyUnreadable(inputs); !reason.empty()) {
    NVF_CHECK(observer_.stand_in, reason);
    return runUnplanned(inputs);
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const std::vector<Replaced> replaced = materialize(inputs, updated_);
  if (options_.target == Target::Emulator) {
    alignReadOnlyInputs(inputs, updated_);
  }
  const std::shared_ptr<PlanRunner> runner = runnerFor(inputs);
  const auto on_mismatch = [this](const Expr& expr, size_t output, const at::Tensor& result) {
    ++session_->layout_mismatches;
    if (layouts_.learn(expr, output, result)) {
      forgetPlans();
    }
  };
  std::vector<c10::IValue> outputs;
  if (runner == nullptr) {
    outputs = runUnplanned(inputs);
  } else if (runner->plan().runtime()->awaitsTuning() &&
             (options_.target != Target::Cuda || !isCapturingCudaGraph())) {
    outputs = runAndTune(runner->plan(), std::move(inputs), on_mismatch);
  } else {
    outputs = runner->run(std::move(inputs), *session_, on_mismatch);
  }
  for (const auto& [given, copy] : replaced) {
    given.copy_(copy);
  }
  return outputs;
}

std::vector<c10::IValue> Executor::runUnplanned(const std::vector<c10::IValue>& inputs) {
  {
    const std::scoped_lock lock(mutex_);
    latest_ = nullptr;
  }
  return observer_.stand_in ? observer_.stand_in(inputs)
                            : evaluateFusion(*fusion_, inputs, bindSizes(inputs), options_.device);
}

// A runtime with the choices in it then takes the place of the plan's.
std::vector<c10::IValue> Executor::runAndTune(const LaunchPlan& plan, std::vector<c10::IValue> inputs,
                                              const Run::OnMismatch& on_mismatch) {
  std::vector<c10::IValue> outputs =
      runWhileTuning(plan, std::move(inputs), *session_, on_mismatch, observer_.on_tuned);
  const std::scoped_lock building(build_mutex_);
  const auto tuned = std::make_shared<const Runtime>(
      *fusion_, binder_, plan.sizes(), std::vector<SizeBindings>(), layouts_, options_, *session_);
  const auto runner = std::make_shared<PlanRunner>(LaunchPlan(tuned, plan.sizes()), false);
  if (observer_.on_build) {
    observer_.on_build(runner->plan());
  }
  const std::scoped_lock lock(mutex_);
  std::ranges::replace(runtimes_, plan.runtime(), tuned);
  std::erase_if(plans_,
                [&](const CachedPlan& entry) { return entry.runner->plan().runtime() == plan.runtime(); });
  latest_ = runner;
  return outputs;
}

std::shared_ptr<PlanRunner> Executor::runnerFor(const std::vector<c10::IValue>& inputs) {
  InputSignature signature = signatureOf(inputs);
  if (depends_on_library_flags_) {
    appendLibraryFlags(signature);
  }
  bool specialises = false;
  {
    const std::scoped_lock lock(mutex_);
    specialises = general_calls_ >= kGeneralCallsPerBuild;
    const CachedPlan* cached =
        findRecent(plans_, [&](const CachedPlan& entry) { return entry.signature == signature; });
    if (cached != nullptr && !(specialises && cached->runner->plan().runtime()->isGeneral())) {
      general_calls_ += cached->runner->plan().runtime()->isGeneral() ? 1 : 0;
      latest_ = cached->runner;
      return cached->runner;
    }
  }
  const SizeBindings sizes = bindSizes(inputs);
  const std::shared_ptr<const Runtime> runtime = runtimeFor(sizes, inputs, specialises);
  if (runtime == nullptr) {
    return nullptr;
  }
  LaunchPlan plan(runtime, sizes);
  const std::scoped_lock lock(mutex_);
  auto runner = std::make_shared<PlanRunner>(std::move(plan), plans_.size() > kSizesBeforeGeneral);
  general_calls_ += runtime->isGeneral() ? 1 : 0;
  addRecent(plans_, {std::move(signature), runner}, kMostPlans);
  latest_ = runner;
  return runner;
}

SizeBindings Executor::bindSizes(const std::vector<c10::IValue>& inputs) const {
  std::vector<InputFacts> facts;
  facts.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    facts.push_back(examine(i, inputs[i]));
  }
  return binder_.bind(facts);
}

InputFacts Executor::examine(size_t position, const c10::IValue& input) const {
  Val* declared = fusion_->inputs()[position];
  const auto describe = [&] { return concat("input ", position, " (", declared->name(), ")"); };
  if (declared->asScalar() != nullptr) {
    const bool real = isFloating(declared->dtype());
    NVF_CHECK(input.isInt() || (real && input.isDouble()), describe(), " must be ",
              real ? "a number" : "an integer", ", not ", input.tagKind());
    return {.integer = input.isInt() ? input.toInt() : 0};
  }
  const bool inspected = binder_.isInspected(position);
  if (!input.isTensor() || !input.toTensor().defined()) {
    NVF_CHECK(!inspected, describe(), " must be a tensor, not ", input.tagKind());
    return {};
  }
  const at::Tensor& tensor = input.toTensor();
  if (inspected && declared->dtype() != DataType::Opaque) {
    const at::Device device = declared->asTensor()->declared.on_host ? at::Device(at::kCPU) : options_.device;
    NVF_CHECK(toDataType(tensor.scalar_type()) == declared->dtype(), describe(), " is declared as ",
              declared->dtype(), ", but is ", tensor.scalar_type());
    NVF_CHECK(tensor.device() == device, describe(), " must be on ", device, ", but is on ", tensor.device());
    NVF_CHECK(tensor.numel() == 0 || alignmentOf(tensor) >= tensor.element_size(), describe(),
              " is not aligned to its element size");
  }
  return {tensor.sizes(), tensor.strides(), alignmentOf(tensor)};
}

std::shared_ptr<const Runtime> Executor::runtimeFor(const SizeBindings& sizes,
                                                    const std::vector<c10::IValue>& inputs,
                                                    bool specialises) {
  const std::scoped_lock building(build_mutex_);
  if (std::ranges::count(seen_, sizes) == 0) {
    seen_.erase(seen_.begin(), seen_.begin() + (seen_.size() == kMostSizesSeen ? 1 : 0));
    seen_.push_back(sizes);
  }
  for (const bool general : {false, true}) {
    const std::scoped_lock lock(mutex_);
    const auto serves = [&](const auto& runtime) {
      return runtime->isGeneral() == general && runtime->covers(sizes);
    };
    if (const auto* known = general && specialises ? nullptr : findRecent(runtimes_, serves)) {
      return *known;
    }
  }
  const bool is_general = !specialises && seen_.size() > kSizesBeforeGeneral;
  std::shared_ptr<const Runtime> runtime =
      planning_failed_ ? nullptr : build(sizes, is_general ? seen_ : std::vector<SizeBindings>(), inputs);
  if (runtime != nullptr) {
    const std::scoped_lock lock(mutex_);
    addRecent(runtimes_, runtime, kMostRuntimes);
    if (specialises) {
      general_calls_ = 0;
      std::erase_if(plans_, [&](const CachedPlan& entry) {
        return entry.runner->plan().runtime()->isGeneral() && runtime->covers(entry.runner->plan().sizes());
      });
    }
  }
  return runtime;
}

std::shared_ptr<const Runtime> Executor::build(const SizeBindings& sizes,
                                               const std::vector<SizeBindings>& earlier,
                                               const std::vector<c10::IValue>& inputs) {
  const auto report = [&](const std::string& error, bool fatal) {
    if (observer_.on_failure && !error.empty()) {
      observer_.on_failure(error, inputs, fatal);
    }
  };
  std::shared_ptr<const Runtime> runtime;
  try {
    blameCompiler([&] {
      runtime =
          std::make_shared<const Runtime>(*fusion_, binder_, sizes, earlier, layouts_, options_, *session_);
    });
  } catch (const InternalError& error) {
    ++session_->compiler_failures;
    report(error.what(), /*fatal=*/options_.strict);
    if (options_.strict) {
      throw;
    }
    planning_failed_ = true;
    return nullptr;
  }
  report(runtime->failure(), /*fatal=*/false);
  if (observer_.on_build) {
    observer_.on_build(LaunchPlan(runtime, sizes));
  }
  return runtime;
}

void Executor::forgetPlans() {
  const std::scoped_lock lock(mutex_);
  plans_.clear();
  runtimes_.clear();
}

std::shared_ptr<const LaunchPlan> Executor::latestPlan() const {
  const std::scoped_lock lock(mutex_);
  return {latest_, latest_ != nullptr ? &latest_->plan() : nullptr};
}

}  // namespace nvf

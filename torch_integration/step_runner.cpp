#include "torch_integration/step_runner.h"

#include <ATen/ATen.h>
#include <ATen/SavedTensorHooks.h>

#include <numeric>
#include <unordered_set>

#include "torch_integration/recordable.h"

namespace nvf {
namespace {

constexpr int64_t kFewestLaunches = 8;
constexpr size_t kMostSites = 128;
constexpr int kMostSetbacks = 8;
// A larger input, such as the gradient of logits, mostly returns to one address.
constexpr size_t kLargeBytes = 64 << 20;
constexpr int kSetbacksBeforeLargeCopies = 3;
constexpr size_t kMostCopiedBytes = 4 * kLargeBytes;
// A loss is copied out at once, since programs keep it.
constexpr size_t kSmallBytes = 1 << 10;

const TensorView* computedOwnerOf(Val* output) {
  const TensorView* owner = output->asTensor() != nullptr ? output->asTensor()->storageOwner() : nullptr;
  return owner != nullptr && owner->definition() != nullptr ? owner : nullptr;
}

// Memory that the program sees too is not merely saved.
std::vector<bool> savedOutputs(const Runtime& runtime) {
  const std::vector<Val*>& outputs = runtime.fusion().outputs();
  std::vector<bool> saved = runtime.options().saved_outputs;
  saved.resize(outputs.size());
  std::unordered_set<const TensorView*> seen;
  for (size_t i = 0; i < outputs.size(); ++i) {
    seen.insert(saved[i] ? nullptr : computedOwnerOf(outputs[i]));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    saved[i] = saved[i] && !seen.contains(computedOwnerOf(outputs[i]));
  }
  return saved;
}

size_t totalOf(const std::vector<size_t>& bytes) {
  return std::reduce(bytes.begin(), bytes.end());
}

// The allocator joins freed blocks only within one piece. With the activations in one, gradients find room
// wherever some have died. A dominant result, such as logits, might just miss the piece's end, and leave that
// much unused.
size_t bytesInOnePiece(std::vector<size_t> results) {
  std::erase_if(results, [total = totalOf(results)](size_t bytes) { return bytes > total / 8; });
  return totalOf(results);
}

// No other tensor can use the pool. So it is for steps that leave half the device to the rest of the program.
bool hasRoomFor(size_t result_bytes, bool starts_step) {
  constexpr size_t kWorthReleasing = 64 << 20;
  if (starts_step && result_bytes >= kWorthReleasing) {
    releaseCachedCudaMemory();  // What plain runs took, and replays will not.
  }
  const CudaMemory memory = cudaMemory();
  return memory.reserved + 2 * result_bytes <= memory.total / 2 && 3 * result_bytes <= memory.free;
}

}  // namespace

class StepRunner::Call {
 public:
  Call(StepRunner& runner, Site& site, std::vector<c10::IValue>& inputs, Session& session)
      : runner_(runner),
        runtime_(*runner.plan_.runtime()),
        memory_(runner.memory_),
        site_(site),
        inputs_(inputs),
        session_(session) {}

  // Nothing if the call must run plainly.
  std::optional<std::vector<c10::IValue>> replay(bool starts_step) {
    observe();
    const bool matches = matchesRecording();
    const bool wants_recording = (!matches || site_.feedback->must_record) && wantsRecording(starts_step);
    if (wants_recording) {
      if (memory_.canRecord()) {
        return record();
      }
      // In the next step, along with those that were asked, even if its inputs happen to match again.
      site_.feedback->must_record = true;
    }
    if (matches) {
      letGoOfLeases();
      if (std::ranges::includes(site_.avoided, memory_.liveRanges())) {
        ++site_.replays;
        site_.blocked_calls = 0;
        return launch({});
      }
      takeLeasesBack();
      site_.feedback->must_record = true;
    }
    // What blocks it may never die, as the gradients of a model that is no longer trained do not.
    constexpr int kLongestWait = 4;
    if (starts_step && (site_.captured != nullptr || wants_recording) && !memory_.liveRanges().empty() &&
        ++site_.blocked_calls > kLongestWait) {
      memory_.abandonPool();
    }
    return std::nullopt;
  }

  void track(const std::vector<c10::IValue>& outputs) const {
    std::unordered_set<const void*> counted;
    site_.result_bytes.clear();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (computedOwnerOf(runtime_.fusion().outputs()[i]) == nullptr) {
        continue;
      }
      if (const at::Tensor& result = outputs[i].toTensor();
          result.defined() && result.is_cuda() && result.has_storage()) {
        memory_.track(result, site_.feedback, i, runner_.saved_[i]);
        if (site_.captured == nullptr && counted.insert(result.storage().data()).second) {
          site_.result_bytes.push_back(result.storage().nbytes());
        }
      }
    }
  }

  bool readsPool() const { return std::ranges::count(in_pool_, true) > 0; }

 private:
  // An input in the pool, without the reference that would keep it alive.
  struct Released {
    size_t position;
    char* address;
    size_t bytes;
    int64_t offset_bytes;
    at::DimVector sizes;
    at::DimVector strides;
    at::ScalarType type;
  };

  void observe() {
    const bool is_first = site_.calls++ == 0;
    site_.identities.resize(inputs_.size());
    site_.moves.resize(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      in_pool_.push_back(inputs_[i].isTensor() && memory_.holds(inputs_[i].toTensor()));
      const uint64_t identity = identityOf(inputs_[i]);
      const bool moved = std::exchange(site_.identities[i], identity) != identity && !is_first;
      // What moves only after many replays, such as a replaced parameter, is not worth copying for ever.
      site_.moves[i] = site_.moves[i] || (moved && site_.replays < kReplaysThatPay);
    }
  }

  bool matchesRecording() {
    if (site_.captured != nullptr && site_.pool != memory_.pool()) {
      dropRecording();
    }
    for (size_t i = 0; i < inputs_.size() && site_.captured != nullptr; ++i) {
      if (!site_.copied[i] && site_.identities[i] != site_.recorded_identities[i]) {
        return false;
      }
    }
    return site_.captured != nullptr;
  }

  bool isCopied(size_t input) const {
    return site_.moves[input] && runner_.copyable_[input] && !in_pool_[input] &&
           (spanInBytes(inputs_[input].toTensor()) <= kLargeBytes ||
            site_.setbacks > kSetbacksBeforeLargeCopies);
  }

  // Counts a setback if it has little to show for its last try.
  bool wantsRecording(bool starts_step) {
    const ExecutorOptions& options = runtime_.options();
    size_t copied_bytes = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      copied_bytes += isCopied(i) ? std::min(spanInBytes(inputs_[i].toTensor()), kLargeBytes) : 0;
    }
    // A backward pass whose forward ran plainly would copy every activation in.
    if (site_.calls <= runner_.watched_calls_ || site_.setbacks >= kMostSetbacks ||
        copied_bytes > kMostCopiedBytes || (options.pass == Pass::Backward && !readsPool())) {
      return false;
    }
    if (options.pass == Pass::Forward && site_.captured == nullptr &&
        options.cuda_graphs != CudaGraphs::WhereSafe &&
        !hasRoomFor(totalOf(site_.result_bytes), starts_step)) {
      site_.setbacks = kMostSetbacks;
      return false;
    }
    site_.setbacks = std::exchange(site_.replays, 0) < kReplaysThatPay ? site_.setbacks + 1 : 0;
    return true;
  }

  std::optional<std::vector<c10::IValue>> record() {
    const bool is_new = site_.captured == nullptr && runtime_.options().pass == Pass::Forward;
    site_.pool = memory_.pool();
    site_.captured.reset();
    site_.recorded_identities = site_.identities;
    site_.copied.resize(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      site_.copied[i] = isCopied(i);
    }
    // Each input in the pool dies after its last use, unless others hold it, and its memory is used again.
    std::vector<c10::IValue> consumed = inputs_;
    letGoOfLeases();
    std::vector<c10::Storage> reservations;
    site_.captured =
        CapturedPlan::capture(runner_.plan_, std::move(consumed), site_.copied, *site_.pool, session_,
                              &reservations, is_new ? bytesInOnePiece(site_.result_bytes) : 0);
    if (site_.captured == nullptr) {
      takeLeasesBack();
      dropRecording();
      site_.setbacks = kMostSetbacks;
      return std::nullopt;
    }
    ++session_.graphs_captured;
    site_.feedback->must_record = false;
    site_.blocked_calls = 0;
    site_.avoided = memory_.liveRanges();
    return launch(std::move(reservations));
  }

  void dropRecording() {
    site_.captured.reset();
    site_.pool.reset();
  }

  // All but those that a replay looks at: to copy them, or to return a view of them.
  void letGoOfLeases() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (in_pool_[i] && !site_.copied[i] && !runner_.viewed_[i]) {
        const at::Tensor input = std::exchange(inputs_[i], {}).toTensor();
        const c10::Storage& storage = input.storage();
        released_.push_back({i, static_cast<char*>(storage.mutable_data()), storage.nbytes(),
                             input.storage_offset() * input.element_size(), at::DimVector(input.sizes()),
                             at::DimVector(input.strides()), input.scalar_type()});
      }
    }
  }

  // Nothing has run meanwhile, so even the memory of those that have died holds their values.
  void takeLeasesBack() {
    for (const Released& input : std::exchange(released_, {})) {
      const at::Tensor bytes = memory_.lease(input.address, input.bytes);
      inputs_[input.position] = viewOf(bytes, input.offset_bytes, input.sizes, input.strides, input.type);
    }
  }

  std::vector<c10::IValue> launch(std::vector<c10::Storage> reservations) {
    const bool is_forward = runtime_.options().pass == Pass::Forward;
    reservations.resize(site_.captured->results().size());
    std::vector<at::Tensor> kept;
    for (const CapturedPlan::Result& result : site_.captured->results()) {
      const bool is_copied = result.bytes == 0 || std::ranges::any_of(result.outputs, [&](size_t output) {
                               return site_.feedback->outlives_step[output] ||
                                      (is_forward && !runner_.saved_[output] && result.bytes <= kSmallBytes);
                             });
      kept.push_back(is_copied
                         ? at::Tensor()
                         : memory_.lease(result.address, result.bytes, std::move(reservations[kept.size()])));
    }
    memory_.waitForOtherStreams();
    return site_.captured->replay(inputs_, session_, std::move(kept));
  }

  StepRunner& runner_;
  const Runtime& runtime_;
  StepMemory& memory_;
  Site& site_;
  std::vector<c10::IValue>& inputs_;
  Session& session_;
  std::vector<bool> in_pool_;
  std::vector<Released> released_;
};

StepRunner::StepRunner(const LaunchPlan& plan, bool one_of_many)
    : plan_(plan),
      memory_(StepMemory::of(plan.runtime()->options().device)),
      watched_calls_(one_of_many ? kReplaysThatPay : 2) {}

void StepRunner::prepare(const std::vector<c10::IValue>& inputs) {
  const Runtime& runtime = *plan_.runtime();
  // A short backward pass, as of a loss after a graph break, joins the pool for the sake of memory: outside
  // it, a large gradient could not take the place of what the forward pass has freed.
  const bool shares_memory =
      runtime.options().pass == Pass::Backward && std::ranges::any_of(inputs, [](const c10::IValue& input) {
        return input.isTensor() && input.toTensor().defined() && input.toTensor().layout() == at::kStrided &&
               spanInBytes(input.toTensor()) > kLargeBytes;
      });
  given_up_ = !(shares_memory || hasLaunches(runtime, kFewestLaunches)) ||
              !isRecordable(runtime, /*may_draw=*/true) ||
              !inputsSuitAGraph(inputs, runtime.options().device);
  saved_ = savedOutputs(runtime);
  copyable_ = copyableInputs(inputs, runtime);
  std::unordered_set<const Val*> owners;
  for (Val* output : runtime.fusion().outputs()) {
    owners.insert(output->asTensor() != nullptr ? output->asTensor()->storageOwner() : nullptr);
  }
  for (const Val* input : runtime.fusion().inputs()) {
    viewed_.push_back(owners.contains(input));
  }
}

std::optional<std::vector<c10::IValue>> StepRunner::run(std::vector<c10::IValue>& inputs, Session& session,
                                                        const LaunchPlan::OnMismatch& on_mismatch) {
  const bool is_forward = plan_.runtime()->options().pass == Pass::Forward;
  std::unique_lock lock(memory_.mutex(), std::defer_lock);
  // Hooks on saved tensors are there to free them early.
  if (given_up_ || (is_forward && at::SavedTensorDefaultHooks::get_hooks()) || !lock.try_lock() ||
      !memory_.claimCurrentStream()) {
    return std::nullopt;
  }
  if (sites_.empty()) {
    prepare(inputs);
  }
  const int64_t pending = memory_.pendingCalls();
  if (given_up_ || (sites_.size() == kMostSites && !sites_.contains(pending))) {
    return std::nullopt;
  }
  const bool starts_step = is_forward && pending == 0;
  if (starts_step) {
    memory_.markSurvivors();
  }
  Site& site = sites_[pending];
  if (site.feedback == nullptr) {
    site.feedback = std::make_shared<Feedback>(Feedback{std::vector<bool>(saved_.size())});
  }
  memory_.beginCall();
  Call call(*this, site, inputs, session);
  std::optional<std::vector<c10::IValue>> outputs = call.replay(starts_step);
  if (!outputs) {
    const bool has_no_part = site.captured == nullptr && site.calls > watched_calls_ + 2 &&
                             !call.readsPool() && (!is_forward || site.setbacks >= kMostSetbacks);
    if (has_no_part) {
      return std::nullopt;
    }
    outputs = plan_.run(std::move(inputs), session, on_mismatch);
  }
  call.track(*outputs);
  return outputs;
}

}  // namespace nvf

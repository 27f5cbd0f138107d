// A fusion compiled for all inputs that satisfy some guards: its segments, kernels and memory schedule.
#pragma once

#include <c10/core/Device.h>

#include "codegen/kernel.h"
#include "segmenter/segmenter.h"
#include "torch_integration/aten_layouts.h"
#include "torch_integration/session.h"

namespace nvf {

enum class Target { Cuda, Emulator, Aten };

enum class CudaGraphs { Never, WhereTheyPay, WhereSafe };

enum class Pass { Inference, Forward, Backward };

struct ExecutorOptions {
  Target target = Target::Cuda;
  at::Device device = at::Device(at::kCUDA, 0);
  SchedulerOptions scheduler;  // On a GPU, the device's properties are the real ones instead.
  bool strict = false;         // A failure of the compiler is thrown, even where ATen could stand in.
  CudaGraphs cuda_graphs = CudaGraphs::WhereTheyPay;
  std::function<void()> discard_python_error;  // After an op has failed, and that was answered.
  Pass pass = Pass::Inference;
  std::vector<bool> saved_outputs;  // Of a forward pass: those that only its backward pass will see.
  bool autotune = false;            // The first run times each segment's alternatives.

  bool allowsGraphs() const { return target == Target::Cuda && cuda_graphs != CudaGraphs::Never; }
};

struct Step {
  enum class Kind {
    Kernels,
    Call,  // Of a dispatcher op.
    View,
    Evaluate,  // The segment's IR, through ATen.
  };

  explicit Step(Segment segment);

  // Fills in `lowered`, if the segment has a plan. Throws an InternalError.
  void lower(const DeviceProperties& device, SizeOracle& oracle);

  Kind kind;
  Segment segment;
  LoweredKernels lowered;
  std::vector<std::shared_ptr<const LoadedKernel>> loaded;
  Alias view{};              // Straight to a tensor that is no view.
  bool backwards = false;    // Its blocks run from the last to the first.
  bool needed = true;        // A view that only other views use is skipped.
  std::vector<int> release;  // The slots that no later step reads.
  std::string untuned_as;    // If it is yet to be tuned, the key of its choice.
};

// Gives each its `loaded`. Returns for each the failure to compile its kernels, or an empty text.
std::vector<std::string> loadKernels(const std::vector<Step*>& steps, const ExecutorOptions& options,
                                     Session& session);

class Runtime {
 public:
  // With `earlier` sizes it is *general*: it serves nearly all, though not each in the fastest way.
  Runtime(const Fusion& fusion, const InputBinder& binder, const SizeBindings& sizes,
          const std::vector<SizeBindings>& earlier, const AtenLayoutPredictor& layouts,
          const ExecutorOptions& options, Session& session);

  bool covers(const SizeBindings& sizes) const { return guards_.hold(sizes); }

  bool isGeneral() const { return is_general_; }
  bool awaitsTuning() const { return awaits_tuning_; }

  const Fusion& fusion() const { return *fusion_; }
  const ExecutorOptions& options() const { return options_; }
  const std::vector<Step>& steps() const { return steps_; }
  // The first thing that went wrong, if ATen stands in for any kernel.
  const std::string& failure() const { return failure_; }

  // Where a run keeps a value; the inputs come first. A tensor that is computed in place has the slot
  // of the memory's owner. -1 for numbers that follow from the sizes.
  int slotOf(const Val* value) const { return slots_[value->id()]; }
  int slotCount() const { return slot_count_; }
  // Whether an ATen result must be exactly as planned, since kernels or views will address it.
  bool isInspected(const TensorView* tensor) const { return inspected_[tensor->id()]; }
  bool isReturned(const TensorView* tensor) const { return returned_[tensor->id()]; }

 private:
  void generate(SizeOracle& oracle, Session& session);
  void compile(Session& session);
  void evaluateEachExpr(const std::string& reason);
  void addStep(Segment segment);
  void addLoweredStep(Segment segment, SizeOracle& oracle, Session& session);
  void applyChoice(SizeOracle& oracle, Session& session);
  void fail(Step& step, const std::string& failure, Session& session);
  void chooseDirections(const SizeOracle& oracle);
  void assignSlots();
  void scheduleReleases();

  ExecutorOptions options_;
  bool is_general_;
  bool awaits_tuning_ = false;
  std::unique_ptr<Fusion> fusion_;
  Guards guards_;
  std::vector<Step> steps_;
  std::unordered_map<const TensorView*, Alias> views_;
  std::string failure_;
  std::vector<int> slots_;
  int slot_count_ = 0;
  std::vector<bool> inspected_;
  std::vector<bool> returned_;
};

}  // namespace nvf

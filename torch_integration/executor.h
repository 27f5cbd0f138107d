// Runs a fusion on ATen tensors, building as little as each call allows:
//
//   the same signature as an earlier call   its launch plan is ready
//   inputs that satisfy a runtime's guards  only sizes are evaluated
//   anything else                           a runtime is built, sharing kernels with all others
//
// Once sizes keep changing, the next runtime is a general one. Every so many calls that it serves, the sizes
// at hand get a special one again.
#pragma once

#include <list>
#include <mutex>

#include "torch_integration/plan_runner.h"
#include "torch_integration/tuner.h"

namespace nvf {

// Any may be empty, and any may throw.
struct ExecutorObserver {
  std::function<void(const LaunchPlan&)> on_build;
  // The compiler failed on these inputs. Afterwards the executor throws if that is `fatal`, and else uses
  // ATen.
  std::function<void(const std::string& error, const std::vector<c10::IValue>& inputs, bool fatal)>
      on_failure;
  // Runs the ops that the fusion was made from, for a call that no runtime can serve. Without it, inputs that
  // kernels cannot read are refused, and a fusion that cannot be planned has its IR evaluated.
  std::function<std::vector<c10::IValue>(const std::vector<c10::IValue>& inputs)> stand_in;
  std::function<void(const TuningReport&)> on_tuned;
};

class Executor {
 public:
  Executor(std::shared_ptr<const Fusion> fusion, ExecutorOptions options,
           std::shared_ptr<Session> session = std::make_shared<Session>(), ExecutorObserver observer = {});

  // Safe from several threads. Do not hold Python's lock: planning may need it while others wait.
  std::vector<c10::IValue> run(std::vector<c10::IValue> inputs);

  // The one that the latest call used, if any.
  std::shared_ptr<const LaunchPlan> latestPlan() const;

 private:
  // Dtypes, devices, sizes, strides and alignments of the tensors, the integers, and what else a CUDA
  // graph would depend on.
  using InputSignature = std::vector<int64_t>;
  struct CachedPlan {
    InputSignature signature;
    std::shared_ptr<PlanRunner> runner;
  };

  std::vector<c10::IValue> runUnplanned(const std::vector<c10::IValue>& inputs);
  std::vector<c10::IValue> runAndTune(const LaunchPlan& plan, std::vector<c10::IValue> inputs,
                                      const Run::OnMismatch& on_mismatch);
  // These three give null where planning has failed.
  std::shared_ptr<PlanRunner> runnerFor(const std::vector<c10::IValue>& inputs);
  std::shared_ptr<const Runtime> runtimeFor(const SizeBindings& sizes, const std::vector<c10::IValue>& inputs,
                                            bool specialises);
  std::shared_ptr<const Runtime> build(const SizeBindings& sizes, const std::vector<SizeBindings>& earlier,
                                       const std::vector<c10::IValue>& inputs);
  SizeBindings bindSizes(const std::vector<c10::IValue>& inputs) const;
  InputFacts examine(size_t position, const c10::IValue& input) const;
  void forgetPlans();

  std::shared_ptr<const Fusion> fusion_;
  ExecutorOptions options_;
  std::shared_ptr<Session> session_;
  ExecutorObserver observer_;
  InputBinder binder_;
  AtenLayoutPredictor layouts_;
  std::vector<bool> updated_;  // By input.
  bool depends_on_library_flags_;

  std::mutex build_mutex_;  // So that two threads do not build the same runtime.
  bool planning_failed_ = false;
  std::vector<SizeBindings> seen_;

  mutable std::mutex mutex_;  // Of the rest. Both lists have the most recently used first.
  std::list<CachedPlan> plans_;
  std::list<std::shared_ptr<const Runtime>> runtimes_;
  std::shared_ptr<const PlanRunner> latest_;
  int64_t general_calls_ = 0;
};

}  // namespace nvf

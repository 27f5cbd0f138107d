// Replays one launch plan of a training step as a CUDA graph whose results stay where it wrote them.
//
// A plan may run several times in a step, so each *site*, told apart by the forward calls that are pending,
// has a graph of its own. It first watches plain runs: inputs that move are copied in, and outputs that
// outlive a step are copied out. StepMemory says when a replay is safe. Anything else runs plainly.
#pragma once

#include <map>

#include "torch_integration/captured_plan.h"
#include "torch_integration/step_memory.h"

namespace nvf {

class StepRunner {
 public:
  // A plan that is `one_of_many` signatures is watched for longer, since it may seldom come again.
  StepRunner(const LaunchPlan& plan, bool one_of_many);

  // Nothing, with the inputs as they were, if the plan is not for such graphs.
  std::optional<std::vector<c10::IValue>> run(std::vector<c10::IValue>& inputs, Session& session,
                                              const LaunchPlan::OnMismatch& on_mismatch);

 private:
  struct Site {
    std::shared_ptr<Feedback> feedback;
    int64_t calls = 0;
    std::vector<uint64_t> identities;  // At the last call.
    std::vector<bool> moves;
    std::vector<size_t> result_bytes;  // Of each, until it is recorded.

    std::unique_ptr<CapturedPlan> captured;
    std::shared_ptr<GraphPool> pool;
    std::vector<uint64_t> recorded_identities;
    std::vector<bool> copied;
    StepMemory::Ranges avoided;
    int64_t replays = 0;  // Since it last tried to record.
    int setbacks = 0;
    int blocked_calls = 0;
  };
  class Call;

  void prepare(const std::vector<c10::IValue>& inputs);

  const LaunchPlan& plan_;
  StepMemory& memory_;
  const int64_t watched_calls_;
  std::atomic<bool> given_up_ = false;

  // The rest is under the memory's mutex.
  std::vector<bool> saved_;     // By output.
  std::vector<bool> copyable_;  // By input.
  std::vector<bool> viewed_;    // Likewise: whether an output is a view of it.
  std::map<int64_t, Site> sites_;
};

}  // namespace nvf

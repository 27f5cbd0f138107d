#include "torch_integration/launch_plan.h"

#include <utility>

namespace nvf {
LaunchPlan::LaunchPlan(std::shared_ptr<const Runtime> runtime, SizeBindings sizes)
    : runtime_(std::move(runtime)), sizes_(std::move(sizes)) {
  steps_.reserve(runtime_->steps().size());
  bool follows_a_launch = false;
  for (const Step& step : runtime_->steps()) {
    if (!step.needed) {
      continue;
    }
    for (SizedStep::Launch& launch : steps_.emplace_back(step, sizes_).launches) {
      // Whatever made the inputs has then ended before any kernel starts, and weights may be read at once.
      launch.shape.starts_early &= std::exchange(follows_a_launch, true);
    }
  }
}

std::vector<c10::IValue> LaunchPlan::run(std::vector<c10::IValue> inputs, Session& session,
                                         const OnMismatch& on_mismatch, Capture* capture) const {
  Run run(*runtime_, sizes_, std::move(inputs), on_mismatch,
          capture != nullptr ? std::optional(capture->random) : std::nullopt);
  for (const SizedStep& step : steps_) {
    run.execute(step);
  }
  if (capture != nullptr) {
    capture->launches = run.launches();
  } else {
    session.kernel_launches += run.launches();
  }
  return run.outputs();
}

}  // namespace nvf

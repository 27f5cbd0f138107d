#include "torch_integration/tuner.h"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include <chrono>
#include <set>

#include "errors.h"
#include "segmenter/alternatives.h"

namespace nvf {
namespace {

struct Candidate {
  TuningReport::Timing timing;
  std::vector<Step> steps;
};

// Kernels that overlap hide about so much of the gap between them. Timed alone, none does.
constexpr double kOverlapMicroseconds = 2;

// A gain must be more than the noise of the best of many timings. A large product's must be more still:
// tiles that seem 6% faster alone can be slower in a whole step.
bool isClearlyFaster(double microseconds, double usual, bool is_large_product) {
  return microseconds < (is_large_product ? 0.93 : 0.985) * usual - 0.7;
}

// Other orders of summation differ by far less, unless a sum cancels. Leaving such a one out costs only
// speed.
bool agree(const at::Tensor& result, const at::Tensor& expected) {
  constexpr double kLargestError = 0.02;
  if (!expected.is_floating_point() || expected.element_size() == 1) {
    return at::equal(result, expected);
  }
  const auto norm = [](const at::Tensor& x) {
    return at::linalg_vector_norm(x.nan_to_num(0, 0, 0), 2, std::nullopt, false,
                                  at::toOpMathType(x.scalar_type()))
        .item<double>();
  };
  return at::equal(result.isfinite(), expected.isfinite()) &&
         norm(result - expected) <= kLargestError * norm(expected);
}

class Tuner {
 public:
  Tuner(const LaunchPlan& plan, Run& run, Session& session)
      : options_(plan.runtime()->options()), sizes_(plan.sizes()), run_(run), session_(session) {}

  // The step itself comes first. With `only`, the alternative of that name is the only other.
  std::vector<Candidate> candidatesFor(const Step& step, const std::optional<std::string>& only) {
    std::vector<Candidate> candidates{
        {{step.segment.plan ? parametersOf(*step.segment.plan) : "the library"}, {step}}};
    candidates[0].steps[0].release.clear();
    SizeOracle oracle(sizes_);
    for (Alternative& alternative :
         only == "" ? std::vector<Alternative>() : alternativesTo(step.segment, options_.scheduler, oracle)) {
      if (alternative.name == only.value_or(alternative.name)) {
        candidates.push_back(lowered(std::move(alternative), oracle, step.backwards));
      }
    }
    std::vector<Step*> steps;
    std::vector<Candidate*> owners;
    for (Candidate& candidate : std::span(candidates).subspan(1)) {
      for (Step& own : candidate.steps) {
        steps.push_back(&own);
        owners.push_back(&candidate);
      }
    }
    const std::vector<std::string> failures = loadKernels(steps, options_, session_);
    for (size_t i = 0; i < steps.size(); ++i) {
      NVF_ASSERT(failures[i].empty() || !options_.strict, failures[i]);
      owners[i]->timing.flaw += failures[i];
    }
    return candidates;
  }

  // Returns the position of the best.
  size_t choose(std::vector<Candidate>& candidates) {
    compareResults(candidates);
    time(candidates);
    const auto starts_early = [](const Step& step) {
      return step.segment.plan && summaryOf(*step.segment.plan).starts_early;
    };
    const auto cost = [&](const Candidate& candidate) {
      const auto gaps = static_cast<double>(std::ranges::count_if(candidate.steps, [&](const Step& step) {
        return step.kind != Step::Kind::View && !starts_early(step);
      }));
      return candidate.timing.flaw.empty() ? candidate.timing.microseconds + gaps * kOverlapMicroseconds
                                           : INFINITY;
    };
    const auto best = std::ranges::min_element(candidates, {}, cost);
    const bool is_large_product = std::ranges::any_of(best->steps, [](const Step& step) {
      return step.segment.plan && std::holds_alternative<TiledPlan>(*step.segment.plan);
    });
    return isClearlyFaster(cost(*best), cost(candidates[0]), is_large_product) ? best - candidates.begin()
                                                                               : 0;
  }

  // No launch starts early, since what it follows is not what was planned for.
  void execute(const Step& step, Run& run) const {
    SizedStep sized(step, sizes_);
    for (SizedStep::Launch& launch : sized.launches) {
      launch.shape.starts_early = false;
    }
    run.execute(sized);
  }

  void execute(const Candidate& candidate, Run& run) const {
    for (const Step& step : candidate.steps) {
      execute(step, run);
    }
  }

 private:
  Candidate lowered(Alternative alternative, SizeOracle& oracle, bool backwards) const {
    Candidate candidate{{std::move(alternative.name)}};
    try {
      for (Segment& segment : alternative.segments) {
        Step& step = candidate.steps.emplace_back(std::move(segment));
        step.lower(options_.scheduler.device, oracle);
        step.backwards = backwards && step.segment.plan && step.lowered.kernels[0].reversible;
      }
    } catch (const InternalError& error) {
      if (options_.strict) {
        throw;
      }
      candidate.timing.flaw = error.what();
    }
    return candidate;
  }

  // Its outputs are fresh, and what they would overwrite is a copy.
  Run scratchRun(const Region& region) const {
    Run scratch = run_;
    for (const TensorView* output : region.outputs) {
      if (output->alias) {
        const at::Tensor real = scratch.slot(output).toTensor();
        scratch.slot(output) =
            allocate(real.sizes(), real.strides(), real.scalar_type(), real.device()).copy_(real);
      }
    }
    return scratch;
  }

  void compareResults(std::vector<Candidate>& candidates) const {
    const Region& region = candidates[0].steps[0].segment.region;
    Run usual = scratchRun(region);
    execute(candidates[0], usual);
    for (Candidate& candidate : std::span(candidates).subspan(1)) {
      if (candidate.timing.flaw.empty()) {
        Run other = scratchRun(region);
        execute(candidate, other);
        const auto is_equal = [&](const TensorView* output) {
          return agree(other.slot(output).toTensor(), usual.slot(output).toTensor());
        };
        candidate.timing.flaw = std::ranges::all_of(region.outputs, is_equal) ? "" : "its results differ";
      }
    }
  }

  // In turns, since the clock falls as the chip warms. The emulator's times mean nothing, so it takes one.
  void time(std::vector<Candidate>& candidates) const {
    const bool on_gpu = options_.target == Target::Cuda;
    const int turns = on_gpu ? 9 : 1;
    // Twice the size of L2.
    const at::Tensor evicting =
        on_gpu ? at::zeros(options_.scheduler.device.cache_bytes / 2, options_.device) : at::Tensor();
    std::vector<std::vector<double>> times(candidates.size());
    for (int turn = 0; turn < turns; ++turn) {
      for (size_t i = 0; i < candidates.size(); ++i) {
        if (candidates[i].timing.flaw.empty()) {
          Run scratch = scratchRun(candidates[0].steps[0].segment.region);
          const auto work = [&] { execute(candidates[i], scratch); };
          times[i].push_back(on_gpu ? (evicting.sum(), cudaMicroseconds(work)) : hostMicroseconds(work));
        }
      }
    }
    for (size_t i = 0; i < candidates.size(); ++i) {
      std::ranges::sort(times[i]);
      candidates[i].timing.microseconds = times[i].empty() ? NAN : times[i][turns / 2];
    }
  }

  static double hostMicroseconds(const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }

  const ExecutorOptions& options_;
  const SizeBindings& sizes_;
  Run& run_;
  Session& session_;
};

}  // namespace

std::vector<c10::IValue> runWhileTuning(const LaunchPlan& plan, std::vector<c10::IValue> inputs,
                                        Session& session, const Run::OnMismatch& on_mismatch,
                                        const std::function<void(const TuningReport&)>& on_report) {
  const std::vector<Step>& steps = plan.runtime()->steps();
  std::set<std::string_view> waiting;
  for (const Step& step : steps) {
    if (!step.untuned_as.empty()) {
      waiting.insert(step.untuned_as);
    }
  }
  const auto total = std::ssize(waiting);
  Run run(*plan.runtime(), plan.sizes(), std::move(inputs), on_mismatch);
  Tuner tuner(plan, run, session);
  for (const Step& step : steps) {
    if (step.untuned_as.empty()) {
      if (step.needed) {
        tuner.execute(step, run);
      }
      continue;
    }
    waiting.erase(step.untuned_as);
    const auto start = std::chrono::steady_clock::now();
    const std::optional<std::string> known = session.choices.find(step.untuned_as);
    std::vector<Candidate> candidates = tuner.candidatesFor(step, known);
    size_t chosen = known && candidates.back().timing.flaw.empty() ? candidates.size() - 1 : 0;
    if (!known) {
      try {
        chosen = candidates.size() > 1 ? tuner.choose(candidates) : 0;
      } catch (const c10::OutOfMemoryError&) {
        candidates.erase(candidates.begin() + 1, candidates.end());
      }
      session.choices.keep(step.untuned_as, chosen > 0 ? candidates[chosen].timing.name : "");
      ++session.segments_tuned;
      TuningReport report{
          total - std::ssize(waiting), total, join(step.segment.region.opNames()), {}, chosen};
      std::ranges::transform(candidates, std::back_inserter(report.timings), &Candidate::timing);
      report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      if (on_report) {
        on_report(report);
      }
    }
    // What an alternative stores on its way ends with the copy of the run.
    Run own = run;
    tuner.execute(candidates[chosen], own);
    for (const TensorView* output : step.segment.region.outputs) {
      run.slot(output) = own.slot(output);
    }
    session.kernel_launches += own.launches() - run.launches();
    run.release(step);
  }
  session.kernel_launches += run.launches();
  return run.outputs();
}

}  // namespace nvf

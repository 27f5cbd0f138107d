#include "torch_integration/runtime.h"

#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e8m0fnu.h>
#include <torch/version.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "codegen/lower.h"
#include "errors.h"
#include "passes/passes.h"
#include "scheduler/elements/costs.h"
#include "segmenter/alternatives.h"
#include "segmenter/roots.h"

namespace nvf {
namespace {

// Versions of PyTorch differ on what overflows e4m3, and on the subnormal numbers that round to e8m0's least.
std::unique_ptr<Fusion> castingAsInstalled(std::unique_ptr<Fusion> fusion) {
  const auto makes = [&](DataType dtype) {
    return std::ranges::any_of(fusion->exprs(), [&](const Expr* expr) {
      return expr->is<Cast>() && expr->output()->dtype() == dtype;
    });
  };
  const auto overflowed = static_cast<float>(c10::Float8_e4m3fn(std::numeric_limits<float>::max()));
  if (std::isfinite(overflowed) && makes(DataType::Float8E4M3)) {
    fusion = saturateCasts(*fusion, DataType::Float8E4M3, overflowed);
  }
  if (c10::Float8_e8m0fnu(0x1.4p-127F).x == 0 && makes(DataType::Float8E8M0)) {
    fusion = flushCasts(*fusion, DataType::Float8E8M0, 0x1.8p-127);
  }
  return fusion;
}

// A smaller product is over in the time of a launch, and not worth compiling a kernel for. A larger one would
// take the emulator minutes.
std::optional<Range> productsToRaise(const ExecutorOptions& options) {
  const std::optional<bool> wanted = options.scheduler.generate_products;
  if (options.target == Target::Aten || wanted == false) {
    return std::nullopt;
  }
  const int64_t most = options.target == Target::Emulator ? 1 << 20 : Range::kInfinity;
  return wanted ? Range() : Range{1 << 16, most};
}

// All that the time of a step's alternatives may depend on, but for the data.
std::string tuningKey(const Step& step, const ExecutorOptions& options, const SizeOracle& oracle) {
  const Region& region = step.segment.region;
  const auto numbers = [&](const Shape& values) {
    return join(values, " ", [&](const Sym& value) { return oracle.present(value); });
  };
  const auto describe = [&](const TensorView* tensor) {
    return concat(tensor->dtype(), " ", numbers(tensor->shape()), " by ", numbers(tensor->layout.strides),
                  "\n");
  };
  const DeviceProperties& device = options.scheduler.device;
  return concat("choice ", TORCH_VERSION, " ", options.device.type(), " ", device.architecture, " ",
                device.multiprocessors, " ", device.bytes_per_microsecond, " ",
                options.scheduler.generate_products.has_value(), "\n", join(region.inputs, "", describe),
                join(region.outputs, "", describe),
                step.segment.plan ? step.lowered.kernels[0].text : opName(region.exprs[0]->op()));
}

}  // namespace

Step::Step(Segment segment) : kind(Kind::Evaluate), segment(std::move(segment)) {
  const Expr& expr = *this->segment.region.exprs.front();
  if (this->segment.plan) {
    kind = Kind::Kernels;
  } else if (expr.is<AtenOp>()) {
    kind = Kind::Call;
  } else if (isAliasView(expr.output())) {
    kind = Kind::View;
    view = *expr.output()->alias;
  }
}

void Step::lower(const DeviceProperties& device, SizeOracle& oracle) {
  if (segment.plan) {
    blameCompiler([&] { lowered = nvf::lower(segment.region, *segment.plan, oracle); });
    NVF_ASSERT(lowered.kernels[0].shared_bytes <= device.shared_bytes_per_block,
               "it needs more shared memory than the device has");
  }
}

std::vector<std::string> loadKernels(const std::vector<Step*>& steps, const ExecutorOptions& options,
                                     Session& session) {
  std::vector<KernelSource> sources;
  for (const Step* step : steps) {
    for (const Kernel& kernel : step->lowered.kernels) {
      sources.push_back({kernel.name, kernel.text});
    }
  }
  const JitTarget target{options.target == Target::Cuda ? JitTarget::Kind::Cuda : JitTarget::Kind::Emulator,
                         options.device.index(), options.scheduler.device};
  const std::vector<LoadResult> results = session.kernels.load(sources, target);
  auto result = results.begin();
  std::vector<std::string> failures;
  for (Step* step : steps) {
    std::string& failure = failures.emplace_back();
    for (const Kernel& kernel : step->lowered.kernels) {
      step->loaded.push_back(result->kernel);
      if (result->kernel == nullptr && failure.empty()) {
        failure = concat(kernel.name, " did not compile:\n", result->error, "\n", kernel.text);
      }
      ++result;
    }
  }
  return failures;
}

Runtime::Runtime(const Fusion& fusion, const InputBinder& binder, const SizeBindings& sizes,
                 const std::vector<SizeBindings>& earlier, const AtenLayoutPredictor& layouts,
                 const ExecutorOptions& options, Session& session)
    : options_(options), is_general_(!earlier.empty()) {
  SizeOracle oracle(sizes, earlier);
  const std::unique_ptr<Fusion> simplified =
      castingAsInstalled(simplify(fusion, oracle, productsToRaise(options)));
  const auto plan_layouts = [&] {
    steps_.clear();
    views_.clear();
    fusion_ = planLayouts(*simplified, binder, oracle,
                          [&](const Expr& expr) { return layouts.predict(expr, sizes); });
  };
  plan_layouts();
  if (options.target == Target::Aten) {
    evaluateEachExpr("the target is aten");
  } else {
    try {
      blameCompiler([&] { generate(oracle, session); });
    } catch (const InternalError& error) {
      if (options.strict) {
        throw;
      }
      ++session.compiler_failures;
      plan_layouts();
      evaluateEachExpr("the compiler failed");
      failure_ = error.what();
    }
  }
  awaits_tuning_ = failure_.empty() &&
                   std::ranges::any_of(steps_, [](const Step& step) { return !step.untuned_as.empty(); });
  guards_ = oracle.guards();
  chooseDirections(oracle);
  assignSlots();
  scheduleReleases();
  ++session.runtimes_built;
}

void Runtime::addStep(Segment segment) {
  if (Step& step = steps_.emplace_back(std::move(segment)); step.kind == Step::Kind::View) {
    const auto [base, offset] = step.view;
    const Alias beneath = views_.contains(base) ? views_.at(base) : Alias{base, 0};
    views_[step.segment.region.outputs[0]] = step.view = {beneath.base, beneath.offset + offset};
  }
}

void Runtime::evaluateEachExpr(const std::string& reason) {
  for (const Expr* expr : fusion_->exprs()) {
    addStep({{expr->tensorInputs(), {expr}, expr->outputs()}, std::nullopt, reason});
  }
}

void Runtime::generate(SizeOracle& oracle, Session& session) {
  for (Segment& segment : segmentFusion(*fusion_, options_.scheduler, oracle)) {
    addLoweredStep(std::move(segment), oracle, session);
    if (options_.autotune && !is_general_ && failure_.empty() && isTunable(steps_.back().segment)) {
      applyChoice(oracle, session);
    }
  }
  compile(session);
}

void Runtime::addLoweredStep(Segment segment, SizeOracle& oracle, Session& session) {
  addStep(std::move(segment));
  try {
    steps_.back().lower(options_.scheduler.device, oracle);
  } catch (const InternalError& error) {
    fail(steps_.back(), error.what(), session);
  }
}

// To the last step. A choice that names no alternative keeps the step as it is.
void Runtime::applyChoice(SizeOracle& oracle, Session& session) {
  std::string key = tuningKey(steps_.back(), options_, oracle);
  const std::optional<std::string> choice = session.choices.find(key);
  if (!choice) {
    steps_.back().untuned_as = std::move(key);
  } else if (!choice->empty()) {
    std::vector<Alternative> alternatives = alternativesTo(steps_.back().segment, options_.scheduler, oracle);
    if (const auto chosen = std::ranges::find(alternatives, *choice, &Alternative::name);
        chosen != alternatives.end()) {
      steps_.pop_back();
      for (Segment& segment : chosen->segments) {
        addLoweredStep(std::move(segment), oracle, session);
      }
    }
  }
}

void Runtime::compile(Session& session) {
  std::vector<Step*> generated;
  for (Step& step : steps_) {
    if (step.kind == Step::Kind::Kernels) {
      generated.push_back(&step);
    }
  }
  const std::vector<std::string> failures = loadKernels(generated, options_, session);
  for (size_t i = 0; i < generated.size(); ++i) {
    if (!failures[i].empty()) {
      fail(*generated[i], failures[i], session);
    }
  }
}

void Runtime::fail(Step& step, const std::string& failure, Session& session) {
  // Kernels recompute random values, and ATen's would not agree with theirs: the whole fusion falls back.
  const bool random = step.segment.plan && std::ranges::any_of(step.segment.region.exprs, &Expr::is<Random>);
  const std::string message = concat("the segment of ", join(step.segment.region.opNames()), ": ", failure);
  if (options_.strict || random) {
    throw InternalError(message);
  }
  ++session.compiler_failures;
  failure_ = failure_.empty() ? message : failure_;
  step.segment.reason = "the compiler failed";
  step.kind = Step::Kind::Evaluate;
  step.lowered = {};
}

// A kernel starts where the last step that touched its largest operand ended, since L2 still holds that
// part. ATen's ops, and whatever made the inputs, are taken to go forwards.
void Runtime::chooseDirections(const SizeOracle& oracle) {
  std::unordered_map<const TensorView*, bool> touched_backwards;
  for (Step& step : steps_) {
    const Region& region = step.segment.region;
    if (step.kind == Step::Kind::Kernels && step.lowered.kernels[0].reversible && !region.inputs.empty()) {
      const TensorView* largest = std::ranges::max(
          region.inputs, {}, [&](const TensorView* input) { return bytesOf(*input, oracle); });
      step.backwards = !touched_backwards[largest->storageOwner()];
    }
    for (const auto* tensors : {&region.inputs, &region.outputs}) {
      for (const TensorView* tensor : step.kind == Step::Kind::View ? std::vector<TensorView*>() : *tensors) {
        touched_backwards[tensor->storageOwner()] = step.backwards;
      }
    }
  }
}

void Runtime::assignSlots() {
  slots_.assign(fusion_->valCount(), -1);
  for (const Val* input : fusion_->inputs()) {
    slots_[input->id()] = slot_count_++;
  }
  for (const Expr* expr : fusion_->exprs()) {
    for (const TensorView* output : expr->outputs()) {
      slots_[output->id()] = output->alias && !expr->isView() ? slotOf(output->alias->base) : slot_count_++;
    }
  }
  inspected_ = findInspectedValues(*fusion_);
  // A product's operands only pass through ATen, unless a kernel has taken the call's place. Tuning may
  // also put the call back, with a kernel after it.
  for (const Step& step : steps_) {
    for (const TensorView* input : step.segment.plan || !step.untuned_as.empty()
                                       ? step.segment.region.inputs
                                       : std::vector<TensorView*>()) {
      inspected_[input->id()] = true;
    }
    for (const Expr* expr :
         step.untuned_as.empty() ? std::vector<const Expr*>() : step.segment.region.exprs) {
      inspected_[expr->output()->id()] = true;
    }
  }
  returned_.resize(fusion_->valCount());
  for (const Val* output : fusion_->outputs()) {
    returned_[output->id()] = true;
  }
}

void Runtime::scheduleReleases() {
  std::vector<bool> live(slot_count_);
  for (const Val* output : fusion_->outputs()) {
    if (slotOf(output) >= 0) {
      live[slotOf(output)] = true;
    }
  }
  for (Step& step : std::views::reverse(steps_)) {
    const Region& region = step.segment.region;
    step.needed = step.kind != Step::Kind::View || live[slotOf(region.outputs[0])];
    const auto touch = [&](const TensorView* tensor) {
      if (step.needed && !live[slotOf(tensor)]) {
        live[slotOf(tensor)] = true;
        step.release.push_back(slotOf(tensor));
      }
    };
    std::ranges::for_each(region.outputs, touch);
    std::ranges::for_each(step.kind == Step::Kind::View ? std::vector{step.view.base} : region.inputs, touch);
  }
}

}  // namespace nvf

#include "torch_integration/report.h"

#include <algorithm>
#include <set>
#include <span>
#include <unordered_set>

#include "errors.h"
#include "ir/printer.h"
#include "ir/product_call.h"
#include "scheduler/elements/costs.h"

namespace nvf {
namespace {

double leastBytesOf(const Step& step, const SizeOracle& oracle) {
  if (step.kind == Step::Kind::Kernels) {
    return leastBytes(summaryOf(*step.segment.plan).spaces, oracle);
  }
  if (step.kind == Step::Kind::Call && !step.segment.region.exprs[0]->overwrittenTables().empty()) {
    return 0;  // Only the op knows how much of them it touches.
  }
  double bytes = 0;
  for (const auto* tensors : {&step.segment.region.inputs, &step.segment.region.outputs}) {
    for (const TensorView* tensor : *tensors) {
      if (tensor->dtype() == DataType::Opaque) {
        return 0;
      }
      bytes += std::max(spannedBytes(*tensor, oracle), 0.0);
    }
  }
  return bytes;
}

// By the data sheets of the A100 and the H100 SXM, for each multiprocessor. Float8 takes half as long.
double tensorCoreMicroseconds(const Region& region, const DeviceProperties& device,
                              const SizeOracle& oracle) {
  const double per_microsecond = device.architecture == 80   ? 1.444e6
                                 : device.architecture == 90 ? 3.746e6
                                                             : 0;
  double multiplications = 0;
  for (const Expr* expr : region.exprs) {
    if (const std::optional<ProductCall> call = ProductCall::of(*expr)) {
      multiplications +=
          static_cast<double>(oracle.estimate(call->multiplications())) / (call->scales ? 2 : 1);
    }
  }
  return per_microsecond > 0 ? multiplications / per_microsecond / static_cast<double>(device.multiprocessors)
                             : 0;
}

void describeKernels(const Step& step, const SizeBindings& sizes, SegmentReport& report) {
  report.scheduler = summaryOf(*step.segment.plan).scheduler;
  report.parameters = parametersOf(*step.segment.plan);
  report.parameters += step.backwards ? "; backwards" : "";
  for (size_t i = 0; i < step.loaded.size(); ++i) {
    const Kernel& kernel = step.lowered.kernels[i];
    report.launches.push_back(
        {kernel.name, kernel.text, launchShape(kernel, sizes), step.loaded[i]->resources()});
  }
}

using Origins = std::unordered_set<const Origin*>;

Origins originsThatCompute(const Fusion& fusion) {
  Origins origins;
  for (const Expr* expr : fusion.exprs()) {
    if (!expr->isView()) {
      origins.insert(expr->origin().get());
    }
  }
  return origins;
}

// All steps but the last are views.
SegmentReport describe(std::span<const Step> steps, const LaunchPlan& plan, const Origins& computing) {
  Region whole;
  for (const Step& step : steps) {
    std::ranges::copy(step.segment.region.exprs, std::back_inserter(whole.exprs));
  }
  std::string ir = join(whole.exprs, "", [](const Expr* expr) { return concat(*expr, "\n"); });
  // The reshape that keeps a sum's dimension may be in another segment, which must not be said to sum.
  std::erase_if(whole.exprs,
                [&](const Expr* expr) { return expr->isView() && computing.contains(expr->origin().get()); });
  const Step& last = steps.back();
  SegmentReport report{.scheduler = "ExprEval",
                       .ops = whole.exprs.empty() ? std::vector<std::string>{"view"} : whole.opNames(),
                       .lines = whole.sourceLines(),
                       .reason = last.segment.reason,
                       .ir = std::move(ir),
                       .is_view = last.kind == Step::Kind::View};
  if (last.kind == Step::Kind::Kernels) {
    describeKernels(last, plan.sizes(), report);
  }
  if (!report.is_view) {
    const DeviceProperties& device = plan.runtime()->options().scheduler.device;
    const double bytes = leastBytesOf(last, SizeOracle(plan.sizes()));
    report.bytes = static_cast<int64_t>(bytes);
    report.copy_microseconds = bytes / device.bytes_per_microsecond;
    report.tensor_core_microseconds =
        tensorCoreMicroseconds(last.segment.region, device, SizeOracle(plan.sizes()));
  }
  return report;
}

}  // namespace

std::vector<SegmentReport> describeSegments(const LaunchPlan& plan) {
  const std::vector<Step>& steps = plan.runtime()->steps();
  const Origins computing = originsThatCompute(plan.runtime()->fusion());
  std::vector<SegmentReport> reports;
  std::vector<int> producers(plan.runtime()->fusion().valCount(), -1);
  for (auto first = steps.begin(); first != steps.end();) {
    auto end = first + 1;
    while (end != steps.end() && (end - 1)->kind == Step::Kind::View && end->kind != Step::Kind::Kernels) {
      ++end;
    }
    const int number = static_cast<int>(reports.size());
    std::set<int> sources;
    for (const Step& step : std::span(first, end)) {
      for (const TensorView* input : step.segment.region.inputs) {
        sources.insert(producers[input->id()]);
      }
      for (const TensorView* output : step.segment.region.outputs) {
        producers[output->id()] = number;
      }
    }
    reports.push_back(describe({first, end}, plan, computing));
    reports.back().producers.assign(sources.lower_bound(0), sources.lower_bound(number));
    first = end;
  }
  return reports;
}

}  // namespace nvf

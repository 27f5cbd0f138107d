// From a region to everything that code generation needs, or to the reason why it is not one kernel.
#pragma once

#include <variant>

#include "scheduler/attention/attention_plan.h"
#include "scheduler/attention/masked_plan.h"
#include "scheduler/product/skinny_plan.h"
#include "scheduler/product/tiled_plan.h"
#include "scheduler/rows/rows_plan.h"
#include "scheduler/run_sum/run_sum_plan.h"
#include "scheduler/scan/scan_plan.h"
#include "scheduler/sort/sort_plan.h"

namespace nvf {

template <KernelKind... Kinds>
using OneOf = std::variant<Kinds...>;

// The kinds of kernel. The first that matches a region plans it.
using KernelPlan =
    OneOf<TiledPlan, AttentionPlan, MaskedPlan, SkinnyPlan, RunSumPlan, SortPlan, ScanPlan, RowsPlan>;

inline const Plan& summaryOf(const KernelPlan& plan) {
  return *std::visit([](const Plan& common) { return &common; }, plan);
}

struct SchedulerOptions {
  DeviceProperties device;
  bool fuse_resize_with_index = true;
  std::optional<bool> generate_products;  // None: where that is faster.
};

// The first candidate that fits the device. A short kernel starts early only after a generated one: after a
// library's, the loads that it can no longer move cost more than the overlap saves.
std::variant<KernelPlan, Refusal> planKernel(const Region& region, const SchedulerOptions& options,
                                             SizeOracle& oracle, bool follows_generated = false);

// The other candidates of the plan's kind that fit the device, under every Leaning worth trying. No two print
// alike.
std::vector<KernelPlan> variantsOf(const KernelPlan& plan, const Region& region,
                                   const DeviceProperties& device, SizeOracle& oracle);

std::string parametersOf(const KernelPlan& plan);

// Nothing if no kind offers ATen as an alternative for it.
std::optional<double> libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                          const SizeOracle& oracle);

}  // namespace nvf

#include "scheduler/kernel_plan.h"

#include <algorithm>
#include <array>
#include <set>

#include "errors.h"
#include "scheduler/elements/seams.h"

namespace nvf {
namespace {

// These keep a kernel's arguments within 4 KiB, and its compilation short.
constexpr size_t kMostTensors = 96;
constexpr size_t kMostExprs = 768;

void checkRegion(const Region& region, const SchedulerOptions& options, const SizeOracle& oracle) {
  if (region.inputs.size() + region.outputs.size() > kMostTensors || region.exprs.size() > kMostExprs) {
    throw Refusal{"is too large for one kernel"};
  }
  if (hasLongCat(region, oracle) && std::ranges::any_of(region.exprs, &Expr::isCollective)) {
    throw Refusal{"would test too many pieces of a cat for each element"};
  }
  if (!options.fuse_resize_with_index && std::ranges::any_of(region.exprs, &Expr::is<Slice, Overlay>) &&
      std::ranges::any_of(region.exprs, &Expr::is<Gather, Scatter>)) {
    throw Refusal{"has resize-based ops and index ops"};
  }
}

// At any size that it serves. For a longer kernel the gap before it hardly counts.
bool isShort(const Plan& plan) {
  constexpr double kMostMicroseconds = 3 * kLaunchMicroseconds;
  return plan.microseconds < kMostMicroseconds &&
         std::ranges::all_of(plan.spaces, [](const auto& space) { return space.points().isConstant(); });
}

// The answer of the first kind that has one. `ask` is a template over the kind.
template <typename Ask, typename... Kinds>
auto askInOrder(const Ask& ask, std::type_identity<std::variant<Kinds...>> /*kinds*/) {
  std::common_type_t<decltype(ask.template operator()<Kinds>())...> answer;
  (void)(... || (answer = ask.template operator()<Kinds>()).has_value());
  return answer;
}

// Each choice alone, and the pairs that trade against each other.
constexpr auto kLeanings = std::to_array<Leaning>({
    {},
    {.lanes = -1},
    {.steps = -1},
    {.steps = 1},
    {.threads = -1},
    {.threads = 1},
    {.registers = -1},
    {.registers = 1},
    {.spread = -1},
    {.spread = 1},
    {.lanes = -1, .steps = 1},
    {.steps = -1, .threads = -1},
    {.steps = -1, .threads = 1},
    {.steps = 1, .threads = -1},
    {.steps = 1, .threads = 1},
    {.steps = -1, .registers = -1},
    {.steps = 1, .registers = 1},
    {.threads = -1, .spread = 1},
    {.threads = 1, .spread = -1},
    {.threads = 1, .spread = 1},
});

template <typename Kind>
std::vector<Kind> allCandidates(const Region& region, const DeviceProperties& device, SizeOracle& oracle) {
  if constexpr (LeaningKind<Kind>) {
    std::vector<Kind> found;
    for (const Leaning& leaning : kLeanings) {
      try {
        std::ranges::move(Kind::candidates(region, device, oracle, leaning), std::back_inserter(found));
      } catch (const Refusal&) {
        continue;
      }
    }
    return found;
  } else {
    return Kind::candidates(region, device, oracle);
  }
}

}  // namespace

std::variant<KernelPlan, Refusal> planKernel(const Region& region, const SchedulerOptions& options,
                                             SizeOracle& oracle, bool follows_generated) {
  const auto plan_as = [&]<typename Kind>() -> std::optional<KernelPlan> {
    if (!Kind::matches(region)) {
      return std::nullopt;
    }
    for (Kind& candidate : Kind::candidates(region, options.device, oracle)) {
      if (candidate.shared_bytes <= options.device.shared_bytes_per_block) {
        candidate.starts_early = options.device.overlaps_kernels && options.device.architecture >= 90 &&
                                 (candidate.starts_early || (follows_generated && isShort(candidate)));
        return std::move(candidate);
      }
    }
    throw Refusal{"needs more shared memory than the device has"};
  };
  try {
    checkRegion(region, options, oracle);
    return askInOrder(plan_as, std::type_identity<KernelPlan>()).value();
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const Overflow&) {
    return Refusal{"has addresses whose terms do not fit in 64 bits"};
  }
}

std::vector<KernelPlan> variantsOf(const KernelPlan& plan, const Region& region,
                                   const DeviceProperties& device, SizeOracle& oracle) {
  std::vector<KernelPlan> variants;
  std::set<std::string> known{parametersOf(plan)};
  const auto add_variants = [&]<typename Kind>(const Kind& usual) {
    for (Kind& candidate : allCandidates<Kind>(region, device, oracle)) {
      if (candidate.shared_bytes <= device.shared_bytes_per_block && known.insert(concat(candidate)).second) {
        candidate.starts_early = usual.starts_early;
        variants.emplace_back(std::move(candidate));
      }
    }
  };
  std::visit(add_variants, plan);
  return variants;
}

std::string parametersOf(const KernelPlan& plan) {
  return std::visit([](const auto& own) { return concat(own); }, plan);
}

std::optional<double> libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                          const SizeOracle& oracle) {
  return askInOrder([&]<typename Kind>() { return Kind::libraryMicroseconds(expr, device, oracle); },
                    std::type_identity<KernelPlan>());
}

}  // namespace nvf

#include "segmenter/alternatives.h"

#include <algorithm>
#include <unordered_set>

#include "ir/product_call.h"
#include "segmenter/roots.h"

namespace nvf {
namespace {

bool isProduct(const Expr* expr) {
  return expr->is<MatrixProduct>() || ProductCall::of(*expr);
}

bool hasLibraryForm(const Expr* expr) {
  return isProduct(expr) || expr->is<Scan, Sort>();
}

// Cuts a region at the ops that the library has. Throws a Refusal where the pieces would not be its equal.
class LibraryCut {
 public:
  LibraryCut(const Region& region, const SchedulerOptions& options, SizeOracle& oracle)
      : options_(options), oracle_(oracle), stored_(region.inputs.begin(), region.inputs.end()) {
    for (const Expr* expr : region.exprs) {
      if (hasLibraryForm(expr)) {
        evaluate(*expr);
      }
    }
    std::vector<TensorView*> rest = region.outputs;
    std::erase_if(rest, [&](const TensorView* output) { return stored_.contains(output); });
    if (!rest.empty()) {
      generate(std::move(rest));
    }
  }

  std::vector<Segment> segments;

 private:
  // An early write in place could change what a later piece reads.
  static void checkIsFresh(const TensorView* tensor) {
    if (tensor->alias && !isAliasView(tensor)) {
      throw Refusal{"would write in place before its last kernel"};
    }
  }

  void evaluate(const Expr& expr) {
    std::ranges::for_each(expr.outputs(), checkIsFresh);
    for (TensorView* operand : expr.tensorInputs()) {
      if (!stored_.contains(operand)) {
        checkIsFresh(operand);
        isAliasView(operand) ? evaluate(*operand->definition()) : generate({operand});
      }
    }
    segments.push_back(
        {{expr.tensorInputs(), {&expr}, expr.outputs()}, std::nullopt, "tuning found it faster"});
    stored_.insert(expr.outputs().begin(), expr.outputs().end());
  }

  void generate(std::vector<TensorView*> outputs) {
    Region region = Region::behind(std::move(outputs),
                                   [&](const TensorView* tensor) { return stored_.contains(tensor); });
    std::variant<KernelPlan, Refusal> plan = planKernel(region, options_, oracle_);
    if (const auto* refusal = std::get_if<Refusal>(&plan)) {
      throw Refusal{*refusal};
    }
    stored_.insert(region.outputs.begin(), region.outputs.end());
    segments.push_back({std::move(region), std::get<KernelPlan>(std::move(plan))});
  }

  const SchedulerOptions& options_;
  SizeOracle& oracle_;
  std::unordered_set<const TensorView*> stored_;
};

}  // namespace

bool isTunable(const Segment& segment) {
  return segment.plan || (hasLibraryForm(segment.region.exprs[0]) && !segment.region.outputs[0]->isEmpty());
}

std::vector<Alternative> alternativesTo(const Segment& segment, const SchedulerOptions& options,
                                        SizeOracle& oracle) {
  const Region& region = segment.region;
  const bool is_settled = options.generate_products && std::ranges::any_of(region.exprs, isProduct);
  std::vector<Alternative> found;
  const auto add = [&](KernelPlan plan) {
    found.push_back({parametersOf(plan), {{region, std::move(plan), segment.plan ? segment.reason : ""}}});
  };
  std::optional<KernelPlan> usual = segment.plan;
  if (!usual && !is_settled) {
    if (auto plan = planKernel(region, options, oracle); std::holds_alternative<KernelPlan>(plan)) {
      add(usual.emplace(std::get<KernelPlan>(std::move(plan))));
    }
  }
  if (usual) {
    std::ranges::for_each(variantsOf(*usual, region, options.device, oracle), add);
  }
  if (segment.plan && !is_settled && std::ranges::any_of(region.exprs, hasLibraryForm)) {
    try {
      found.push_back({"the library", LibraryCut(region, options, oracle).segments});
    } catch (const Refusal&) {
      return found;
    }
  }
  return found;
}

}  // namespace nvf

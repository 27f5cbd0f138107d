#include "segmenter/partition.h"

#include <algorithm>

#include "errors.h"
#include "ir/product_call.h"
#include "scheduler/elements/costs.h"

namespace nvf {
namespace {

bool isForeign(const TensorView& tensor) {
  return tensor.dtype() == DataType::Opaque || tensor.declared.on_host;
}

bool needsNoKernel(const Expr& expr) {
  return expr.is<AtenOp>() || isAliasView(expr.output()) || expr.output()->isEmpty() ||
         isForeign(*expr.output()) || isElidedCopy(expr);
}

std::string whyNoKernel(const Expr& expr) {
  return expr.is<AtenOp>()          ? expr.as<AtenOp>()->call->reason
         : expr.isView()            ? "a view needs no kernel"
         : expr.output()->isEmpty() ? "the result is empty"
                                    : "kernels do not handle this device or dtype";
}

}  // namespace

Partition::Partition(const Fusion& fusion, Roots roots, const SchedulerOptions& options,
                     const SizeOracle& oracle)
    : options_(options),
      oracle_(oracle.scratch()),
      roots_(std::move(roots)),
      producers_(fusion.valCount(), -1),
      readers_(fusion.valCount()) {
  const std::vector<const Expr*> exprs = fusion.exprs();
  std::vector<TensorView*> pending;
  for (const Expr* expr : exprs) {
    if (!expr->is<AtenOp>() && roots_.contains(expr->output())) {
      pending.push_back(expr->output());
    }
  }
  splitUntilSchedulable(std::move(pending));
  // Once ATen stores the scores for one part of attention, the parts that share them are refused too.
  for (size_t handled = 0; handled < left_to_library_.size();) {
    handled = left_to_library_.size();
    std::vector<TensorView*> parts;
    for (const Expr* expr : exprs) {
      if (expr->isBetweenProducts() && roots_.contains(expr->output())) {
        parts.push_back(expr->output());
      }
    }
    splitUntilSchedulable(std::move(parts));
  }

  int last_effect = -1;
  for (const Expr* expr : exprs) {
    if (expr->is<AtenOp>() || roots_.contains(expr->output())) {
      addGroup(*expr);
    }
    if (expr->is<AtenOp>() && expr->as<AtenOp>()->call->has_side_effects) {
      graph_.addEdge(last_effect < 0 ? size() - 1 : last_effect, size() - 1);
      last_effect = size() - 1;
    }
  }
}

// Even one root with all that it inlines may be refused. The tensor that the refusal names then becomes a
// root too, or else its operands do, and merging puts back together what can be.
void Partition::splitUntilSchedulable(std::vector<TensorView*> pending) {
  while (!pending.empty()) {
    const Expr& expr = *pending.back()->definition();
    pending.pop_back();
    const auto split = [&] {
      for (TensorView* operand : expr.tensorInputs()) {
        std::ranges::copy(roots_.add(operand), std::back_inserter(pending));
      }
    };
    if (needsNoKernel(expr)) {
      if (!isAliasView(expr.output())) {
        split();
      }
      continue;
    }
    const Trial trial = attemptAlone(expr);
    if (trial.refusal.cut != nullptr && !roots_.contains(trial.refusal.cut)) {
      std::ranges::copy(roots_.add(trial.refusal.cut), std::back_inserter(pending));
      pending.push_back(expr.output());
    } else if (libraryIsFaster(expr, trial.microseconds)) {
      left_to_library_.try_emplace(
          &expr, trial.microseconds ? "ATen's kernel is faster here" : "its kernel " + trial.refusal.reason);
      split();
    } else if (!trial.microseconds) {
      split();
    }
  }
}

// A kernel computes its operands as it goes. For the library, another kernel must store them.
bool Partition::libraryIsFaster(const Expr& expr, std::optional<double> generated) {
  if (generated && expr.is<MatrixProduct>() && options_.generate_products == true) {
    return false;
  }
  std::optional<double> library = libraryMicroseconds(expr, options_.device, oracle_);
  for (TensorView* operand : library ? expr.tensorInputs() : std::vector<TensorView*>()) {
    if (!roots_.isRead(operand)) {
      *library += attemptAlone(*operand->definition()).microseconds.value_or(0);
    }
  }
  return library && (!generated || *library < *generated);
}

void Partition::addGroup(const Expr& expr) {
  const int group = graph_.addNode();
  groups_.push_back({.roots = expr.outputs()});
  for (const TensorView* root : expr.outputs()) {
    producers_[root->id()] = group;
  }
  if (needsNoKernel(expr) || left_to_library_.contains(&expr)) {
    groups_[group].evaluated = &expr;
    groups_[group].reason = needsNoKernel(expr) ? whyNoKernel(expr) : left_to_library_.at(&expr);
    setInputs(group, expr.tensorInputs());
    if (ProductCall::of(expr) && options_.generate_products != false) {
      offerKernel(group);
    }
    return;
  }
  const Trial alone = attemptAlone(expr);
  NVF_ASSERT(alone.microseconds, "no scheduler takes a lone ", opName(expr.op()), ": it ",
             alone.refusal.reason);
  update(group, alone);
}

// A kernel that is no faster alone may be so with its neighbours, so merging decides.
void Partition::offerKernel(int number) {
  constexpr double kLeastMicroseconds = 1.8 * kLaunchMicroseconds;  // Less is not worth compiling.
  constexpr double kMargin = 0.85;  // For the estimates' errors, and for compiling.
  Group& group = groups_[number];
  const Expr& expr = *group.evaluated;
  const bool is_forced = options_.generate_products == true;
  group.microseconds = libraryMicroseconds(expr, options_.device, oracle_).value();
  if (!is_forced && group.microseconds < kLeastMicroseconds) {
    group.reason = "it is too small to be worth a kernel";
    return;
  }
  const Trial alone = attemptAlone(expr);
  group.has_product = alone.microseconds.has_value();
  if (!alone.microseconds) {
    group.reason = "its kernel " + alone.refusal.reason;
  } else if (is_forced || *alone.microseconds < kMargin * group.microseconds) {
    group.evaluated = nullptr;
    group.reason.clear();
    update(number, alone);
  } else {
    group.reason = "ATen's kernel is as fast here";
  }
}

double Partition::bytesOf(const TensorView* tensor) const {
  return nvf::bytesOf(*tensor, oracle_);
}

std::vector<TensorView*> Partition::outputsOf(const std::vector<int>& groups,
                                              const TensorView* recomputed) const {
  const auto is_member = [&](int group) { return std::ranges::count(groups, group) > 0; };
  std::vector<TensorView*> outputs;
  for (const int group : groups) {
    std::ranges::copy_if(groups_[group].roots, std::back_inserter(outputs), [&](const TensorView* root) {
      return root != recomputed &&
             (roots_.isPinned(root) || !std::ranges::all_of(readersOf(root), is_member));
    });
  }
  std::ranges::sort(outputs, {}, &TensorView::id);
  return outputs;
}

Region Partition::regionOf(const std::vector<int>& groups, const TensorView* recomputed) const {
  return Region::behind(outputsOf(groups, recomputed), [&](const TensorView* tensor) {
    return tensor != recomputed && roots_.isRead(tensor) &&
           std::ranges::count(groups, producerOf(tensor)) == 0;
  });
}

Trial Partition::attempt(const std::vector<int>& groups, const TensorView* recomputed) {
  return attempt(regionOf(groups, recomputed));
}

Trial Partition::attemptAlone(const Expr& expr) {
  return attempt(
      Region::behind(expr.outputs(), [&](const TensorView* tensor) { return roots_.isRead(tensor); }));
}

Trial Partition::attempt(Region region) {
  if (region.outputs.empty()) {
    return {.microseconds = 0};
  }
  // A scatter's table is memory that another kernel must have filled.
  for (const Expr* expr : region.exprs) {
    if (expr->is<Scatter>() && std::ranges::count(region.inputs, expr->tensorInput()) == 0) {
      return {.refusal = {"would scatter into a tensor that it is still writing"}};
    }
  }
  const std::variant<KernelPlan, Refusal> outcome = planKernel(region, options_, oracle_);
  if (const auto* refusal = std::get_if<Refusal>(&outcome)) {
    return {.refusal = *refusal};
  }
  return {std::move(region), summaryOf(std::get<KernelPlan>(outcome)).microseconds};
}

void Partition::setInputs(int group, std::vector<TensorView*> inputs) {
  for (const TensorView* input : groups_[group].inputs) {
    readers_[input->id()].erase(group);
  }
  groups_[group].inputs = std::move(inputs);
  for (const TensorView* input : groups_[group].inputs) {
    readers_[input->id()].insert(group);
    if (producerOf(input) >= 0) {
      NVF_ASSERT(graph_.addEdge(producerOf(input), group), "the segments form a cycle at ", input->name());
    }
  }
}

void Partition::update(int group, const Trial& trial) {
  setInputs(group, trial.region.inputs);
  groups_[group].microseconds = *trial.microseconds;
  ++groups_[group].version;
}

bool Partition::mergeIfFaster(int kept, int absorbed, const Trial& together) {
  if (!together.microseconds ||
      *together.microseconds >= groups_[kept].microseconds + groups_[absorbed].microseconds) {
    return false;
  }
  setInputs(absorbed, {});
  std::vector<TensorView*>& roots = groups_[kept].roots;
  for (TensorView* root : std::exchange(groups_[absorbed].roots, {})) {
    producers_[root->id()] = kept;
    roots.push_back(root);
  }
  std::ranges::sort(roots, {}, &TensorView::id);
  groups_[kept].reason.clear();
  groups_[kept].has_product |= std::exchange(groups_[absorbed].has_product, false);
  groups_[kept].evaluated = groups_[absorbed].evaluated = nullptr;
  graph_.merge(kept, absorbed);
  update(kept, together);
  return true;
}

void Partition::dropRoot(TensorView* tensor, bool recomputed) {
  std::erase(groups_[producerOf(tensor)].roots, tensor);
  if (groups_[producerOf(tensor)].roots.empty()) {
    setInputs(producerOf(tensor), {});
  }
  producers_[tensor->id()] = -1;
  if (recomputed) {
    roots_.remove(tensor);
  }
}

}  // namespace nvf

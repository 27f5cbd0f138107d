#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ir/product_call.h"
#include "ir/rewriter.h"
#include "ops/alias.h"
#include "ops/reductions.h"
#include "passes/matching.h"
#include "passes/passes.h"

namespace nvf {
namespace {

// A way to reduce some data that a kernel has reason to take anyway.
struct Stage {
  Shape shape;
  std::vector<int> axes;

  bool operator==(const Stage&) const = default;
};

// What a reduction's elements are computed from, one for one.
struct Cone {
  std::vector<const TensorView*> tensors;  // Nearest first.
  std::vector<Coordinates> broadcast;      // The points of the smaller tensors that are expanded to them.
};

Cone coneOf(TensorView* input, const Coordinates& point) {
  constexpr size_t kMostTensors = 96;
  Cone cone;
  std::vector<Element> pending{{input, point}};
  std::unordered_set<const TensorView*> seen{input};
  for (size_t next = 0; next < std::min(pending.size(), kMostTensors); ++next) {
    const Element element = pending[next];
    const Expr* expr = element.tensor->definition();
    if (expr != nullptr && expr->is<Expand>() && !isOneToOne(*expr)) {
      cone.broadcast.push_back(beneathViews(element).point);
      continue;
    }
    cone.tensors.push_back(element.tensor);
    const bool is_view = expr != nullptr && isOneToOne(*expr) && expr->isView();
    if (is_view || (expr != nullptr && expr->is<Pointwise, Cast>())) {
      for (TensorView* operand : expr->tensorInputs()) {
        if (operand->numel() == input->numel() && seen.insert(operand).second) {
          Element source{operand, is_view ? inputPoint(*expr, element.point).coordinates : element.point};
          if (std::ranges::all_of(source.point, [](const Sym& at) { return at.indexAtoms() < 16; })) {
            pending.push_back(std::move(source));
          }
        }
      }
    }
  }
  return cone;
}

class Alignment {
 public:
  Alignment(const Fusion& fusion, const SizeOracle& oracle) : oracle_(oracle), reach_(fusion.valCount()) {
    const std::vector<const Expr*> exprs = fusion.exprs();
    for (const Expr* expr : std::views::reverse(exprs)) {
      for (const TensorView* input : expr->is<AtenOp>() ? std::vector<TensorView*>() : expr->tensorInputs()) {
        reach_[input->id()] = std::max(
            {reach_[input->id()], reach_[expr->output()->id()], oracle.estimate(expr->output()->numel())});
      }
    }
    for (const Expr* expr : exprs) {
      if (isLargeReduction(*expr, oracle)) {
        add(*expr);
      } else if (ProductCall::of(*expr)) {
        stages_[expr->output()].push_back({expr->output()->shape(), {expr->output()->rank() - 1}});
      }
    }
  }

  // None if it stays whole.
  std::vector<TensorView*> staged(const Expr& old, TensorView* x) {
    const Reduce& whole = *old.as<Reduce>();
    const bool is_total = old.output()->rank() == 0;
    // If its results go back to the elements, one kernel may do both.
    const bool normalises = !is_total && reach_[old.output()->id()] >= oracle_.estimate(x->numel());
    if (!cones_.contains(&old) || Reduce::givesPair(whole.kind) || normalises) {
      return {};
    }
    for (const TensorView* tensor : cones_.at(&old)) {
      for (const auto& [shape, first] : stages_[tensor]) {
        std::vector<int> axes = whole.axes;
        const bool keeps_last = old.output()->shape() == Shape{shape.back()} && axes.back() != x->rank() - 1;
        if (std::ssize(shape) != x->rank() && (is_total || keeps_last)) {
          axes.resize(shape.size() - (is_total ? 0 : 1));
          std::iota(axes.begin(), axes.end(), 0);
        } else if (shape != x->shape()) {
          continue;
        }
        if (std::ranges::includes(axes, first) && count(shape, first) >= kShortestStage &&
            count(shape, axes) > count(shape, first)) {
          return reduceInTwoStages({whole.kind, axes}, shape == x->shape() ? x : reshape(x, shape), first);
        }
      }
    }
    return {};
  }

 private:
  static constexpr int64_t kShortestStage = 128;

  int64_t count(const Shape& shape, const std::vector<int>& axes) const {
    int64_t elements = 1;
    for (const int axis : axes) {
      elements *= oracle_.estimate(shape[axis]);
    }
    return elements;
  }

  void add(const Expr& reduction) {
    const Shape& shape = reduction.tensorInput()->shape();
    const std::vector<int>& axes = reduction.as<Reduce>()->axes;
    const Coordinates point = indexVariables(shape, "i");
    const Cone cone = coneOf(reduction.tensorInput(), point);
    std::vector<Stage> found{{shape, axes}};
    // An operand for each sample and channel is read once by a thread that stays within a sample.
    for (const Coordinates& operand : cone.broadcast) {
      std::vector<int> still;
      bool varies_with_result = false;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        const bool varies = shape[axis] != 1 && std::ranges::any_of(operand, [&](const Sym& at) {
                              return at.dependsOn(point[axis]);
                            });
        if (std::ranges::count(axes, axis) == 0) {
          varies_with_result |= varies;
        } else if (!varies) {
          still.push_back(axis);
        }
      }
      if (varies_with_result && count(shape, still) >= count(shape, axes) / count(shape, still)) {
        found.push_back({shape, still});
      }
    }
    for (const TensorView* tensor : cone.tensors) {
      for (const Stage& stage : found) {
        if (!stage.axes.empty() && std::ranges::count(stages_[tensor], stage) == 0) {
          stages_[tensor].push_back(stage);
        }
      }
    }
    cones_[&reduction] = cone.tensors;
  }

  const SizeOracle& oracle_;
  std::vector<int64_t> reach_;  // By tensor, the most elements of any that generated code computes from it.
  std::unordered_map<const Expr*, std::vector<const TensorView*>> cones_;
  std::unordered_map<const TensorView*, std::vector<Stage>> stages_;
};

}  // namespace

std::unique_ptr<Fusion> alignReductions(const Fusion& fusion, const SizeOracle& oracle) {
  Alignment alignment(fusion, oracle);
  return rewrite(fusion, [&](const Expr& old, const std::vector<Val*>& inputs, Fusion&) {
    return old.is<Reduce>() ? alignment.staged(old, inputs[0]->asTensor()) : std::vector<TensorView*>();
  });
}

}  // namespace nvf

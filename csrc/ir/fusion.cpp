#include "ir/fusion.h"

#include <algorithm>
#include <ranges>

#include "errors.h"
#include "ir/ragged_iter_domain.h"

namespace nvf {
namespace {

// Only ops that leave each component's elements where they are know what to do with a ragged axis.
void checkRaggedUse(const Op& op, const TensorView& input, const std::vector<TensorView*>& outputs) {
  const std::optional<int> axis = raggedAxis(input.axes());
  if (!axis || std::holds_alternative<Nest>(op) || std::holds_alternative<Unnest>(op)) {
    return;
  }
  const bool elementwise = std::holds_alternative<Pointwise>(op) || std::holds_alternative<Cast>(op) ||
                           std::holds_alternative<Expand>(op) || std::holds_alternative<Reshape>(op) ||
                           std::holds_alternative<Reduce>(op);
  const std::optional<int> kept = elementwise ? raggedAxis(outputs[0]->axes()) : std::nullopt;
  NVF_CHECK(kept > 0 && outputs[0]->shape()[*kept - 1] == input.shape()[*axis - 1], opName(op),
            " is not defined in this way for a ragged tensor; flatten or pad it first");
}

}  // namespace

Sym Fusion::makeSize(Range range) {
  const int slot = size_count_++;
  return Sym::size(concat("s", slot), slot, range);
}

template <typename Node>
Node* Fusion::own(std::unique_ptr<Node> node) {
  Node* result = node.get();
  result->fusion_ = this;
  result->id_ = valCount();
  vals_.push_back(std::move(node));
  return result;
}

Scalar* Fusion::makeScalar(DataType dtype, Scalar::Value value) {
  return own(std::make_unique<Scalar>(dtype, std::move(value)));
}

TensorView* Fusion::makeTensor(DataType dtype, TensorDomain domain) {
  return own(std::make_unique<TensorView>(dtype, std::move(domain)));
}

TensorView* Fusion::makeTensor(DataType dtype, const Shape& shape) {
  Axes axes;
  for (const Sym& extent : shape) {
    require(extent, {.min = 0}, concat("a tensor cannot have the extent ", extent));
    axes.push_back(IterDomain::create(
        *this, extent,
        extent.atom() != nullptr && extent.atom()->isVariable() ? IterType::Iteration : iterTypeFor(extent)));
  }
  return makeTensor(dtype, TensorDomain(axes));
}

IterDomain* Fusion::makeAxis(Sym extent, IterType type) {
  // Concretization has made a constant of each extent that broadcasts.
  if (concretized_ && type == IterType::Symbolic) {
    type = extent == 1 ? IterType::Broadcast : IterType::Iteration;
  }
  return ownAxis(std::unique_ptr<IterDomain>(new IterDomain(this, std::move(extent), type)));
}

void Fusion::addTransform(Transform transform) {
  const Transform& owned = transforms_.emplace_back(std::move(transform));
  for (IterDomain* output : owned.outputs) {
    output->definition_ = &owned;
  }
}

void Fusion::checkOwned(const Val* val) const {
  NVF_CHECK(val != nullptr, "a value is null");
  NVF_CHECK(val->fusion_ == this, val->name(), " belongs to another fusion");
}

TensorView* Fusion::addExpr(Op op, std::vector<Val*> inputs, std::vector<TensorView*> outputs) {
  for (Val* input : inputs) {
    checkOwned(input);
    if (input->asTensor() != nullptr) {
      checkRaggedUse(op, *input->asTensor(), outputs);
    }
  }
  const int position = static_cast<int>(exprs_.size());
  const Expr& expr =
      exprs_.emplace_back(std::move(op), std::move(inputs), std::move(outputs), origin_, position);
  for (TensorView* output : expr.outputs()) {
    NVF_ASSERT(output->definition_ == nullptr, output->name(), " is defined twice");
    output->definition_ = &expr;
    if (expr.is<Bitcast>() || (expr.is<AtenOp>() && expr.as<AtenOp>()->call->returns_views)) {
      const DataType viewed = expr.inputs()[0]->dtype();
      retypes_halves_ |= viewed != output->dtype() && (isHalf(viewed) || isHalf(output->dtype()));
    }
  }
  return expr.outputs().empty() ? nullptr : expr.output();
}

void Fusion::addInput(Val* input) {
  checkOwned(input);
  NVF_CHECK(input->definition() == nullptr, input->name(), " is computed, so it cannot be an input");
  inputs_.push_back(input);
}

void Fusion::addOutput(Val* output) {
  checkOwned(output);
  NVF_CHECK(output->asTensor() == nullptr || !raggedAxis(output->asTensor()->axes()), output->name(),
            " is ragged; flatten or pad it to return it");
  outputs_.push_back(output);
}

void Fusion::addUpdate(TensorView* target, TensorView* value) {
  checkOwned(target);
  checkOwned(value);
  NVF_CHECK(target->definition() == nullptr, "only an input can be updated, and ", target->name(),
            " is computed");
  NVF_CHECK(std::ranges::count(updates_, target, &Update::target) == 0, target->name(), " is updated twice");
  NVF_CHECK(target->rank() == value->rank() && target->dtype() == value->dtype(), "cannot update ",
            target->name(), " with ", value->name(), ", which has another rank or dtype");
  for (int dim = 0; dim < target->rank(); ++dim) {
    require(target->shape()[dim] - value->shape()[dim], {0, 0},
            concat("an update of ", target->name(), " changes its size in dimension ", dim));
  }
  updates_.push_back({target, value});
}

void Fusion::require(const Sym& value, Range range, const std::string& complaint) {
  const Range known = value.range();
  NVF_CHECK(known.min <= range.max && range.min <= known.max, complaint);
  const bool proved =
      known.max <= range.max && (known.min >= range.min || provablyNonNegative(value - range.min));
  const auto same = [&](const Requirement& other) {
    return other.value == value && other.range.min == range.min && other.range.max == range.max;
  };
  if (!proved && std::ranges::none_of(requirements_, same)) {
    requirements_.push_back({value, range, complaint});
  }
}

std::vector<const Expr*> Fusion::exprs() const {
  std::vector<bool> needed(vals_.size());
  for (const Val* output : outputs_) {
    needed[output->id()] = true;
  }
  for (const Update& update : updates_) {
    needed[update.value->id()] = true;
  }
  std::vector<const Expr*> live;
  for (const Expr& expr : std::views::reverse(exprs_)) {
    const bool effectful = expr.is<AtenOp>() && expr.as<AtenOp>()->call->has_side_effects;
    if (effectful ||
        std::ranges::any_of(expr.outputs(), [&](const Val* output) { return needed[output->id()]; })) {
      live.push_back(&expr);
      for (const Val* input : expr.inputs()) {
        needed[input->id()] = true;
      }
    }
  }
  std::ranges::reverse(live);
  return live;
}

}  // namespace nvf

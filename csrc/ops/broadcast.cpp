#include "ops/broadcast.h"

#include "errors.h"
#include "ir/ragged_iter_domain.h"

namespace nvf {
namespace {

// 1 where `value` is 1, else 0.
Sym isOne(const Sym& value) {
  return max(0, min(value, 2 - value));
}

}  // namespace

TensorView* expandAs(TensorView* x, const Axes& axes) {
  const int added = static_cast<int>(axes.size()) - x->rank();
  NVF_CHECK(added >= 0, "expand: ", x->rank(), " dimensions cannot become ", axes.size());
  if (extentsOf(axes) == x->shape()) {
    return x;
  }
  for (int dim = 0; dim < x->rank(); ++dim) {
    const IterDomain& from = *x->axes()[dim];
    const Sym& to = axes[added + dim]->extent();
    if (!from.isBroadcast() && from.extent() != to) {
      const Sym unless_one = from.type() == IterType::Symbolic ? from.extent() - 1 : 1;
      x->fusion().require(
          (from.extent() - to) * unless_one, {0, 0},
          concat("size ", from.extent(), " does not broadcast to ", to, " in dimension ", added + dim));
    }
  }
  return x->fusion().addExpr(Expand{}, {x}, {x->fusion().makeTensor(x->dtype(), TensorDomain(mirror(axes)))});
}

TensorView* expand(TensorView* x, const Shape& shape) {
  Axes axes;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int source = static_cast<int>(dim + x->rank() - shape.size());
    const bool kept = source >= 0 && (shape[dim] == -1 || shape[dim] == x->shape()[source]);
    NVF_CHECK(kept || shape[dim].range().max >= 0, "expand: ", shape[dim], " is no size for dimension ", dim);
    axes.push_back(kept ? x->axes()[source]
                        : IterDomain::create(x->fusion(), shape[dim], iterTypeFor(shape[dim])));
  }
  return expandAs(x, axes);
}

IterDomain* broadcastAxis(IterDomain* a, IterDomain* b, std::string_view op) {
  if (a != b && (a->asRagged() != nullptr || b->asRagged() != nullptr)) {
    const auto extents = [](IterDomain* axis) {
      return axis->asRagged() != nullptr ? axis->asRagged()->extents() : nullptr;
    };
    NVF_CHECK(
        a->isBroadcast() || b->isBroadcast() || (extents(a) == extents(b) && a->extent() == b->extent()), op,
        ": a ragged dimension broadcasts only with size 1, or with one of the same extents");
    return a->isBroadcast() ? b : a;
  }
  if (b->isBroadcast() || b->extent() == a->extent()) {
    return a;
  }
  NVF_CHECK(a->isBroadcast() || !b->extent().isConstant() || !a->extent().isConstant(), op, ": sizes ",
            a->extent(), " and ", b->extent(), " do not broadcast");
  if (a->type() == IterType::Symbolic && b->type() == IterType::Symbolic) {
    return IterDomain::create(a->fusion(), a->extent() + isOne(a->extent()) * (b->extent() - 1),
                              IterType::Symbolic);
  }
  return a->type() != IterType::Iteration || b->extent().isConstant() ? b : a;
}

Axes broadcastAxes(const std::vector<TensorView*>& operands, std::string_view op) {
  Axes axes;
  for (const TensorView* operand : operands) {
    if (operand->axes().size() > axes.size()) {
      axes.insert(axes.begin(), operand->axes().begin(), operand->axes().end() - axes.size());
    }
    for (int dim = 0; dim < operand->rank(); ++dim) {
      IterDomain*& common = axes[axes.size() - operand->rank() + dim];
      common = broadcastAxis(common, operand->axes()[dim], op);
    }
  }
  return axes;
}

}  // namespace nvf

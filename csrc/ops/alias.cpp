#include "ops/alias.h"

#include <algorithm>

#include "errors.h"
#include "ops/arithmetic.h"
#include "ops/type_promotion.h"

namespace nvf {
namespace {

TensorView* define(Op op, std::vector<Val*> inputs, Axes root, Axes logical) {
  Fusion& fusion = inputs[0]->fusion();
  TensorView* output =
      fusion.makeTensor(inputs[0]->dtype(), TensorDomain(std::move(root), std::move(logical)));
  return fusion.addExpr(std::move(op), std::move(inputs), {output});
}

Sym wrapIndex(const Sym& index, const Sym& extent) {
  return index + min(1, max(0, -index)) * extent;
}

// Replaces a run of axes by others with as many elements.
Axes regroup(Fusion& fusion, const Axes& from, const Shape& to) {
  Axes axes;
  IterDomain* rest = from.empty() ? IterDomain::create(fusion, product(to)) : from[0];
  for (size_t i = 1; i < from.size(); ++i) {
    rest = IterDomain::merge(rest, from[i]);
  }
  if (to.size() == 1 && rest->extent() != to[0]) {  // Equal, but written differently.
    return {IterDomain::split(rest, 1, to[0]).first};
  }
  for (size_t count = to.size(); count > 1; --count) {
    const auto [outer, inner] =
        IterDomain::split(rest, to[count - 1], product(std::span(to).first(count - 1)));
    axes.insert(axes.begin(), inner);
    rest = outer;
  }
  if (!to.empty()) {
    axes.insert(axes.begin(), rest);
  }
  return axes;
}

// The axes of a reshape, leaving out those of extent 1. Runs with equal products are kept apart,
// so that coordinates stay simple.
Axes reshapedAxes(Fusion& fusion, const Axes& from, const Shape& to) {
  Axes axes;
  size_t first_from = 0;
  size_t first_to = 0;
  const auto close_run = [&](size_t end_from, size_t end_to) {
    const Axes run = regroup(fusion, Axes(from.begin() + first_from, from.begin() + end_from),
                             Shape(to.begin() + first_to, to.begin() + end_to));
    axes.insert(axes.end(), run.begin(), run.end());
    first_from = end_from;
    first_to = end_to;
  };
  Sym covered = 1;
  for (size_t i = 0; i + 1 < from.size(); ++i) {
    covered *= from[i]->extent();
    Sym wanted = 1;
    for (size_t j = first_to; j + 1 < to.size() && covered != 0; ++j) {
      if ((wanted *= to[j]) == covered) {
        close_run(i + 1, j + 1);
        covered = 1;
        break;
      }
    }
  }
  close_run(from.size(), to.size());
  return axes;
}

TensorView* padAxis(TensorView* x, int axis, const Sym& start, const Sym& step, const Sym& extent,
                    Val* fill) {
  const Axes root = mirror(x->axes());
  Axes logical = root;
  IterDomain* spread =
      step == 1 ? root[axis] : IterDomain::merge(root[axis], IterDomain::create(x->fusion(), step));
  logical[axis] = IterDomain::resize(spread, start, extent - start - spread->extent());
  return define(Overlay{axis, start, step}, {x, fill}, root, logical);
}

void requireSameExceptAlong(const TensorView* a, const TensorView* b, int axis, const char* op) {
  NVF_CHECK(a->rank() == b->rank(), op, ": tensors have ", a->rank(), " and ", b->rank(), " dimensions");
  for (int dim = 0; dim < a->rank(); ++dim) {
    if (dim != axis && a->shape()[dim] != b->shape()[dim]) {
      a->fusion().require(
          a->shape()[dim] - b->shape()[dim], {0, 0},
          concat(op, ": sizes ", a->shape()[dim], " and ", b->shape()[dim], " differ in dimension ", dim));
    }
  }
}

}  // namespace

TensorView* permute(TensorView* x, const std::vector<int64_t>& order) {
  NVF_CHECK(order.size() == x->axes().size(), "permute: ", order.size(), " dimensions given for ", x->rank());
  const Axes root = mirror(x->axes());
  Permute op;
  Axes logical;
  for (const int64_t entry : order) {
    const int axis = wrapAxis(entry, order.size(), "permute");
    NVF_CHECK(std::ranges::count(op.order, axis) == 0, "permute: dimension ", axis, " is given twice");
    op.order.push_back(axis);
    logical.push_back(root[axis]);
  }
  return logical == root ? x : define(op, {x}, root, logical);
}

TensorView* reshape(TensorView* x, Shape shape) {
  Fusion& fusion = x->fusion();
  NVF_CHECK(std::ranges::count(shape, Sym(-1)) <= 1, "reshape: only one extent may be -1");
  if (const auto unknown = std::ranges::find(shape, Sym(-1)); unknown != shape.end()) {
    *unknown = floorDiv(x->numel(), -product(shape));
  }
  if (shape == x->shape()) {
    return x;
  }
  const bool sensible = std::ranges::all_of(shape, [](const Sym& extent) { return extent.range().max >= 0; });
  if (!sensible || product(shape) != x->numel()) {
    fusion.require(sensible ? product(shape) - x->numel() : 1, {0, 0},
                   concat("reshape: [", join(x->shape()), "] cannot become [", join(shape), "]"));
  }
  const Axes root = mirror(x->axes());
  Axes from = root;
  Shape to = shape;
  std::erase_if(from, [](const IterDomain* axis) { return axis->isBroadcast(); });
  std::erase(to, Sym(1));
  const Axes reshaped = reshapedAxes(fusion, from, to);
  Axes logical;
  auto next = reshaped.begin();
  for (const Sym& extent : shape) {
    logical.push_back(extent == 1 ? IterDomain::create(fusion, 1) : *next++);
  }
  return define(Reshape{}, {x}, root, logical);
}

TensorView* unsqueeze(TensorView* x, int64_t axis) {
  Shape shape = x->shape();
  shape.insert(shape.begin() + wrapAxis(axis, shape.size() + 1, "unsqueeze"), 1);
  return reshape(x, shape);
}

TensorView* flip(TensorView* x, int64_t axis) {
  const Axes axes = mirror(x->axes());
  return define(Flip{wrapAxis(axis, axes.size(), "flip")}, {x}, axes, axes);
}

TensorView* narrow(TensorView* x, int64_t axis, const Sym& start, const Sym& length, const Sym& step) {
  const int dim = wrapAxis(axis, x->rank(), "slice");
  const Sym& extent = x->shape()[dim];
  x->fusion().require(step, {.min = 1}, concat("slice: the step is ", step, ", and must be positive"));
  if (start == 0 && step == 1 && length == extent) {
    return x;
  }
  const std::string complaint =
      concat("slice: ", length, " elements from ", start, " do not fit in ", extent);
  x->fusion().require(start, {.min = 0}, complaint);
  x->fusion().require(extent - 1 - start - (length - 1) * step, {.min = 0}, complaint);

  const Axes root = mirror(x->axes());
  Axes logical = root;
  logical[dim] = IterDomain::resize(root[dim], -start, start + length * step - extent);
  if (step != 1) {
    logical[dim] = IterDomain::split(logical[dim], step, length).first;
  }
  return define(Slice{dim, start, step}, {x}, root, logical);
}

Sym sliceBound(const Sym& bound, const Sym& extent) {
  constexpr int64_t kBeyondAnySize = int64_t{1} << 56;  // Python's "to the end" would overflow below.
  if (bound.range().min >= kBeyondAnySize || bound.range().max <= -kBeyondAnySize) {
    return bound.range().min > 0 ? extent : 0;
  }
  return min(max(wrapIndex(bound, extent), 0), extent);
}

TensorView* slice(TensorView* x, int64_t axis, const std::optional<Sym>& start,
                  const std::optional<Sym>& stop, const Sym& step) {
  const Sym& extent = x->shape()[wrapAxis(axis, x->rank(), "slice")];
  const Sym first = start ? sliceBound(*start, extent) : 0;
  const Sym end = stop ? sliceBound(*stop, extent) : extent;
  return narrow(x, axis, first, ceilDiv(max(end - first, 0), step), step);
}

TensorView* select(TensorView* x, int64_t axis, const Sym& index) {
  const int dim = wrapAxis(axis, x->rank(), "select");
  Shape shape = x->shape();
  TensorView* slab = narrow(x, dim, wrapIndex(index, shape[dim]), 1);
  shape.erase(shape.begin() + dim);
  return reshape(slab, shape);
}

TensorView* pad(TensorView* x, const std::vector<Sym>& widths, Scalar* value) {
  NVF_CHECK(widths.size() % 2 == 0 && widths.size() <= 2 * x->axes().size(), "pad: ", widths.size(),
            " widths are not pairs for at most ", x->rank(), " dimensions");
  TensorView* padded = x;
  for (size_t i = 0; i < widths.size(); i += 2) {
    const int axis = x->rank() - 1 - static_cast<int>(i / 2);
    if (widths[i] != 0 || widths[i + 1] != 0) {
      padded = padAxis(padded, axis, widths[i], 1, x->shape()[axis] + widths[i] + widths[i + 1], value);
    }
  }
  return padded == x ? copy(x) : padded;
}

TensorView* cat(const std::vector<TensorView*>& pieces, int64_t axis) {
  NVF_CHECK(!pieces.empty(), "cat: there are no tensors");
  DataType dtype = pieces[0]->dtype();
  std::vector<TensorView*> kept;
  for (TensorView* piece : pieces) {
    dtype = promoteTypes(dtype, piece->dtype());
    if (piece->shape() != Shape{0}) {  // ATen takes an empty vector beside tensors of any rank.
      kept.push_back(piece);
    }
  }
  if (kept.empty()) {
    return copy(pieces[0], dtype);
  }
  const int dim = wrapAxis(axis, kept[0]->rank(), "cat");
  Sym total;
  for (const TensorView* piece : kept) {
    requireSameExceptAlong(kept[0], piece, dim, "cat");
    total += piece->shape()[dim];
  }
  Val* joined = pieces[0]->fusion().integer(0);
  Sym start;
  for (TensorView* piece : kept) {
    joined = padAxis(cast(piece, dtype), dim, start, 1, total, joined);
    start += piece->shape()[dim];
  }
  return joined->asTensor();
}

TensorView* sliceScatter(TensorView* base, TensorView* source, int64_t axis, const Sym& start,
                         const Sym& step) {
  const int dim = wrapAxis(axis, base->rank(), "slice_scatter");
  requireSameExceptAlong(base, source, dim, "slice_scatter");
  const Sym& extent = base->shape()[dim];
  const std::string complaint = concat("slice_scatter: ", source->shape()[dim], " elements from ", start,
                                       " in steps of ", step, " do not fit in ", extent);
  base->fusion().require(min(start, step - 1), {.min = 0}, complaint);
  base->fusion().require(extent - 1 - start - (source->shape()[dim] - 1) * step, {.min = 0}, complaint);
  return padAxis(cast(source, base->dtype()), dim, start, step, extent, base);
}

TensorView* selectScatter(TensorView* base, TensorView* source, int64_t axis, const Sym& index) {
  const int dim = wrapAxis(axis, base->rank(), "select_scatter");
  return sliceScatter(base, unsqueeze(source, dim), dim, wrapIndex(index, base->shape()[dim]));
}

}  // namespace nvf

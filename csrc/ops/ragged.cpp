#include "ops/ragged.h"

#include "errors.h"
#include "ir/ragged_iter_domain.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/factories.h"
#include "ops/indexing.h"
#include "ops/scans.h"

namespace nvf {
namespace {

struct RaggedAxis {
  int component;  // The position of the axis before it.
  RaggedIterDomain* domain;
};

RaggedAxis raggedAxisOf(const TensorView* nested, const char* op) {
  NVF_CHECK(nested != nullptr, op, ": the tensor is null");
  const std::optional<int> axis = raggedAxis(nested->axes());
  NVF_CHECK(axis, op, ": the tensor has no ragged dimension");
  return {*axis - 1, nested->axes()[*axis]->asRagged()};
}

void checkVector(const TensorView* vector, const char* what) {
  NVF_CHECK(vector != nullptr, "as_nested: the ", what, " are null");
  NVF_CHECK(vector->rank() == 1, "as_nested: the ", what, " must have 1 dimension, not ", vector->rank());
  NVF_CHECK(vector->dtype() == DataType::Int64, "as_nested: the ", what, " must be int64, not ",
            vector->dtype());
}

int partitionedAxis(const TensorView* data, int64_t ragged_dim) {
  NVF_CHECK(data != nullptr, "as_nested: the data is null");
  NVF_CHECK(!raggedAxis(data->axes()), "as_nested: the data is ragged already");
  return wrapAxis(ragged_dim, data->rank(), "as_nested");
}

TensorView* checkedOffsets(TensorView* extents, const Sym& total) {
  Fusion& fusion = extents->fusion();
  TensorView* steps = pad(extents, {1, 0}, fusion.integer(0));
  TensorView* offsets = cumsum(steps, 0);
  const auto test = [&](const char* name, TensorView* x, const Sym& bound) {
    return pointwise(name, {x, fusion.integer(bound)});
  };
  TensorView* misses_end =
      pointwise("logical_and",
                {test("eq", iota(fusion, steps->numel()), extents->numel()), test("ne", offsets, total)});
  TensorView* wrong = pointwise(
      "logical_or", {pointwise("logical_or", {test("lt", steps, 0), test("gt", steps, total)}), misses_end});
  return failingWhere(wrong, offsets, "ragged extents are negative, or do not add up to their dimension");
}

TensorView* nest(TensorView* data, TensorView* extents, TensorView* offsets, int axis) {
  Fusion& fusion = data->fusion();
  Axes root = mirror(data->axes());
  root[axis] = IterDomain::create(fusion, data->shape()[axis], IterType::Iteration);  // Even of extent 1.
  const auto [component, ragged] = RaggedIterDomain::partition(root[axis], extents, offsets);
  Axes logical(root.begin(), root.begin() + axis);
  logical.insert(logical.end(), {component, ragged});
  logical.insert(logical.end(), root.begin() + axis + 1, root.end());
  return fusion.addExpr(Nest{axis}, {data, offsets},
                        {fusion.makeTensor(data->dtype(), TensorDomain(root, logical))});
}

}  // namespace

TensorView* asNested(TensorView* data, TensorView* extents, int64_t ragged_dim) {
  const int axis = partitionedAxis(data, ragged_dim);
  checkVector(extents, "extents");
  return nest(data, extents, checkedOffsets(extents, data->shape()[axis]), axis);
}

TensorView* asNestedByOffsets(TensorView* data, TensorView* offsets, int64_t ragged_dim) {
  const int axis = partitionedAxis(data, ragged_dim);
  checkVector(offsets, "offsets");
  return nest(data, extentsBetween(offsets), offsets, axis);
}

TensorView* asNestedLike(TensorView* data, const TensorView* like, int64_t ragged_dim) {
  const int axis = partitionedAxis(data, ragged_dim);
  const RaggedIterDomain& ragged = *raggedAxisOf(like, "as_nested").domain;
  // Through a slice, so that both tensors name the total alike.
  data->fusion().require(data->shape()[axis] - ragged.total(), {0, 0},
                         "as_nested: two tensors with the same components differ in their total");
  return nest(narrow(data, axis, 0, ragged.total()), ragged.extents(), ragged.offsets(), axis);
}

TensorView* asFlat(TensorView* nested) {
  const auto [component, ragged] = raggedAxisOf(nested, "as_flat");
  const Axes root = mirror(nested->axes());
  Axes logical = root;
  logical[component] = RaggedIterDomain::combine(root[component], root[component + 1]->asRagged());
  logical.erase(logical.begin() + component + 1);
  Fusion& fusion = nested->fusion();
  return fusion.addExpr(Unnest{component}, {nested, ragged->offsets()},
                        {fusion.makeTensor(nested->dtype(), TensorDomain(root, logical))});
}

TensorView* offsetsOf(const TensorView* nested) {
  return raggedAxisOf(nested, "offsets").domain->offsets();
}

TensorView* toPadded(TensorView* nested, const Sym& length, Scalar* fill) {
  const auto [component, ragged] = raggedAxisOf(nested, "to_padded");
  return padComponents(asFlat(nested), ragged->offsets(), component, length, fill);
}

TensorView* fromPadded(TensorView* padded, const TensorView* like) {
  const auto [component, ragged] = raggedAxisOf(like, "from_padded");
  NVF_CHECK(padded != nullptr && !raggedAxis(padded->axes()) && padded->rank() > component + 1,
            "from_padded: expected a tensor with no ragged dimension, and at least ", component + 2,
            " others");
  Fusion& fusion = padded->fusion();
  TensorView* too_long = pointwise("gt", {pad(ragged->extents(), {1, 0}, fusion.integer(0)),
                                          fusion.integer(padded->shape()[component + 1])});
  TensorView* offsets =
      failingWhere(too_long, ragged->offsets(), "a ragged extent is larger than the padded dimension");
  return asNestedLike(unpadComponents(padded, offsets, component, ragged->total()), like, component);
}

TensorView* padComponents(TensorView* data, TensorView* offsets, int axis, const Sym& length, Scalar* fill) {
  Fusion& fusion = data->fusion();
  Shape shape = data->shape();
  shape[axis] = length;
  shape.insert(shape.begin() + axis, offsets->numel() - 1);
  return fusion.addExpr(
      Nest{axis}, fill != nullptr ? std::vector<Val*>{data, offsets, fill} : std::vector<Val*>{data, offsets},
      {fusion.makeTensor(data->dtype(), shape)});
}

TensorView* unpadComponents(TensorView* padded, TensorView* offsets, int axis, const Sym& total) {
  Fusion& fusion = padded->fusion();
  fusion.require(padded->shape()[axis] + 1 - offsets->numel(), {0, 0},
                 "a padded tensor does not have one row for each component");
  return fusion.addExpr(Unnest{axis}, {padded, offsets},
                        {fusion.makeTensor(padded->dtype(), unpaddedShape(padded, axis, total))});
}

Shape unpaddedShape(const TensorView* padded, int axis, const Sym& total) {
  Shape shape = padded->shape();
  shape[axis] = total;
  shape.erase(shape.begin() + axis + 1);
  return shape;
}

TensorView* extentsBetween(TensorView* offsets) {
  const Sym components = offsets->numel() - 1;
  return sub(narrow(offsets, 0, 1, components), narrow(offsets, 0, 0, components));
}

}  // namespace nvf

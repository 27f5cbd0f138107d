#include "ops/sorting.h"

#include <algorithm>

#include "errors.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"

namespace nvf {
namespace {

// A scalar sorts as a row of one element.
int axisOf(const TensorView* x, int64_t dim, const char* op) {
  NVF_CHECK(hasArithmetic(x->dtype()), op, " is not defined for ", x->dtype());
  return wrapAxis(dim, std::max(x->rank(), 1), op);
}

Sym lengthOf(const TensorView* x, int axis) {
  return x->rank() == 0 ? 1 : x->shape()[axis];
}

TensorPair ranked(TensorView* x, const Sort& sort, const Sym& count, bool keepdim = true) {
  Fusion& fusion = x->fusion();
  TensorView* rows = x->rank() == 0 ? reshape(x, {1}) : x;
  Axes axes = mirror(rows->axes());
  if (count != rows->shape()[sort.axis]) {
    axes[sort.axis] = IterDomain::create(fusion, count);
  }
  TensorView* values = fusion.makeTensor(x->dtype(), TensorDomain(axes));
  TensorView* positions = fusion.makeTensor(DataType::Int64, TensorDomain(mirror(axes)));
  fusion.addExpr(sort, {rows}, {values, positions});
  if (keepdim && x->rank() > 0) {
    return {values, positions};
  }
  return {select(values, sort.axis, 0), select(positions, sort.axis, 0)};
}

}  // namespace

TensorPair sort(TensorView* x, int64_t dim, bool descending) {
  const int axis = axisOf(x, dim, "sort");
  return ranked(x, {axis, descending}, lengthOf(x, axis));
}

TensorPair topk(TensorView* x, const Sym& count, int64_t dim, bool largest) {
  const int axis = axisOf(x, dim, "topk");
  x->fusion().require(min(count, lengthOf(x, axis) - count), {.min = 0}, "topk: k is out of range");
  return ranked(x, {axis, largest}, x->rank() == 0 ? 1 : count);
}

TensorPair kthValue(TensorView* x, const Sym& rank, int64_t dim, bool keepdim) {
  const int axis = axisOf(x, dim, "kthvalue");
  x->fusion().require(min(rank - 1, lengthOf(x, axis) - rank), {.min = 0}, "kthvalue: k is out of range");
  return ranked(x, {axis, false, rank - 1}, 1, keepdim);
}

TensorPair median(TensorView* x, int64_t dim, bool keepdim) {
  const int axis = axisOf(x, dim, "median");
  x->fusion().require(lengthOf(x, axis), {.min = 1}, "median: the dimension is empty");
  const TensorPair middle = ranked(x, {axis, false, floorDiv(lengthOf(x, axis) - 1, 2)}, 1, keepdim);
  if (!isFloating(x->dtype())) {
    return middle;
  }
  const auto [largest, position] = maxWithIndex(x, {axis}, keepdim);
  TensorView* has_nan = pointwise("isnan", {largest});
  return {where(has_nan, largest, middle.first), where(has_nan, position, middle.second)};
}

}  // namespace nvf

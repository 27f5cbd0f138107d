#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ir/rewriter.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/broadcast.h"
#include "ops/factories.h"
#include "ops/indexing.h"
#include "ops/sorting.h"
#include "passes/passes.h"

namespace nvf {
namespace {

constexpr int64_t kLongestSortedWhole = 4096;

// The two sorts are shortest if there are as many groups as candidates. None if groups would not pay.
std::optional<int64_t> groupSize(const Sym& length, const Sym& count, SizeOracle& oracle) {
  constexpr int64_t kSmallestGroup = 8;
  if (count == length || !oracle.atLeast(length, kLongestSortedWhole + 1)) {
    return std::nullopt;
  }
  const int64_t most = oracle.upperBound(count) + 1;  // With the group that is left over.
  const auto even = static_cast<int64_t>(std::sqrt(oracle.upperBound(length) / most));
  const auto size =
      static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::min(even, kLongestSortedWhole / most))));
  return size >= kSmallestGroup ? std::optional(size) : std::nullopt;
}

// With `extents` in place of the extent of `axis`.
Shape spliced(Shape shape, int axis, const Shape& extents) {
  shape.insert(shape.erase(shape.begin() + axis), extents.begin(), extents.end());
  return shape;
}

// What a sort would put first. NaN is the largest, so it is the least only of a group that has nothing else.
TensorView* extremeOf(TensorView* groups, int axis, bool largest) {
  if (largest || !isFloating(groups->dtype())) {
    return largest ? amax(groups, {axis}) : amin(groups, {axis});
  }
  Fusion& fusion = groups->fusion();
  using Limits = std::numeric_limits<double>;
  TensorView* is_nan = pointwise("isnan", {groups});
  return where(amin(is_nan, {axis}), fusion.real(Limits::quiet_NaN()),
               amin(where(is_nan, fusion.real(Limits::infinity()), groups), {axis}));
}

TensorPair selectBest(TensorView* x, const Sym& count, int axis, bool largest, SizeOracle& oracle) {
  Fusion& fusion = x->fusion();
  const Sym& length = x->shape()[axis];
  const std::optional<int64_t> size = groupSize(length, count, oracle);
  if (!size) {
    return topk(x, count, axis, largest);
  }
  const Sym groups = floorDiv(length, *size);
  const Sym grouped = groups * *size;
  TensorView* whole = reshape(narrow(x, axis, 0, grouped), spliced(x->shape(), axis, {groups, *size}));
  TensorView* best = selectBest(extremeOf(whole, axis + 1, largest), count, axis, largest, oracle).second;
  // Back in the row's order, so that of equal values the earliest still wins.
  best = count == 1 ? best : cast(sort(cast(best, DataType::Int32), axis).first, DataType::Int64);

  const auto steps = [&](const Sym& extent) {
    return reshape(iota(fusion, extent), spliced(Shape(x->rank() - axis, 1), 0, {extent}));
  };
  TensorView* members = add(mul(unsqueeze(best, axis + 1), fusion.integer(*size)), steps(*size));
  TensorView* left_over = add(steps(length - grouped), fusion.integer(grouped));
  TensorView* candidates = cat({reshape(members, spliced(x->shape(), axis, {count * *size})),
                                expand(left_over, spliced(x->shape(), axis, {length - grouped}))},
                               axis);
  const auto [values, places] = topk(gather(x, axis, candidates), count, axis, largest);
  return {values, gather(candidates, axis, places)};
}

}  // namespace

std::unique_ptr<Fusion> selectByGroups(const Fusion& fusion, SizeOracle& oracle) {
  return rewrite(
      fusion, [&](const Expr& old, const std::vector<Val*>& inputs, Fusion&) -> std::vector<TensorView*> {
        const Sort* sort = old.as<Sort>();
        if (sort == nullptr || sort->first != 0 || old.output()->isEmpty()) {
          return {};
        }
        TensorView* x = inputs[0]->asTensor();
        const Sym& count = old.output()->shape()[sort->axis];
        if (!groupSize(x->shape()[sort->axis], count, oracle)) {
          return {};
        }
        const auto [values, positions] = selectBest(x, count, sort->axis, sort->descending, oracle);
        return {values, positions};
      });
}

}  // namespace nvf

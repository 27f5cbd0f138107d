#include "scheduler/product/boxed_operand.h"

#include <algorithm>

namespace nvf {

Alias placeInMemory(const Region& region, TensorView* tensor) {
  Alias place{tensor, 0};
  while (std::ranges::count(region.inputs, place.base) == 0) {
    if (!place.base->alias || !place.base->definition()->isView() ||
        place.base->alias->base->dtype() != tensor->dtype()) {
      throw Refusal{"would compute an operand of a large product"};
    }
    place = {place.base->alias->base, place.offset + place.base->alias->offset};
  }
  return place;
}

BoxedOperand::BoxedOperand(const Region& region, TensorView* operand, bool is_left, SizeOracle& oracle) {
  constexpr int64_t kLongestAxis = 1 << 30;
  const Alias place = placeInMemory(region, operand);
  base = place.base, offset = place.offset;
  const Shape& shape = operand->shape();
  const Shape& steps = operand->layout.strides;
  const int last = operand->rank() - 1;
  const bool is_row_major = oracle.equal(steps[last], 1) && shape[last] != 1;
  const auto [fast, slow] = is_row_major ? std::pair(last, last - 1) : std::pair(last - 1, last);
  down = is_row_major != is_left;
  sizes = {shape[fast], shape[slow], last == 2 && steps[0] != 0 ? shape[0] : 1};
  strides = {steps[slow], sizes[2] == 1 ? steps[slow] : steps[0]};
  const auto is_aligned = [&](const Sym& stride) {
    return oracle.atLeast(stride, 1) && oracle.isMultiple(stride, kVectorBytes / sizeOf(operand->dtype()));
  };
  if (!oracle.equal(steps[fast], 1) || !std::ranges::all_of(strides, is_aligned) ||
      operand->layout.alignment < kVectorBytes) {
    throw Refusal{"has an operand whose rows are not contiguous, or do not start at multiples of 16 bytes"};
  }
  if (std::ranges::any_of(sizes, [&](const Sym& size) { return oracle.atLeast(size, kLongestAxis); })) {
    throw Refusal{"has an operand with an axis of 2^30 elements or more"};
  }
}

}  // namespace nvf

// Arithmetic on indices, and the check of those that come from tensors.
#pragma once

#include "core/arithmetic.cuh"

// Blocks start in the order of their indices. This counts up from 0, or down from the last.
NVF_DEVICE int blockNumber(int first) {
  return first == 0 ? blockIndex() : first - blockIndex();
}

// Floor division of an index by a positive size. The first needs 0 <= index < 2^31.
NVF_DEVICE int quotient(int index, Divisor divisor) {
  return static_cast<int>((multiplyHigh(index, divisor.multiplier) + index) >> divisor.shift);
}
template <typename Index, typename Size>
NVF_DEVICE Index quotient(Index index, Size size) {
  return static_cast<Index>(wrapping(index) / wrapping(static_cast<Index>(size)));
}
template <typename Index, typename Size>
NVF_DEVICE Index signedQuotient(Index index, Size size) {
  return index < 0 ? ~quotient(~index, size) : quotient(index, size);
}

// An index that came from a tensor. Where `live`, one outside [0, size) is an error. Until that is raised, 0
// stands in for it.
template <typename Index>
NVF_DEVICE Index checkedIndex(Assertion& assertion, Int64 index, Index size, bool live = true) {
  const bool inside = static_cast<UInt64>(index) < static_cast<UInt64>(size);
  assertion.require(inside || !live);
  return inside ? static_cast<Index>(index) : 0;
}

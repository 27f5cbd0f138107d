// Finds the component of a ragged axis that a place belongs to.
#pragma once

#include "core/vector.cuh"

// The last component that starts at or before `place`, or 0. Unless kChunk is 0, places count chunks.
template <int kChunk, typename Index, typename T>
NVF_DEVICE int componentAt(const T* starts, Index count, Index stride, Int64 place) {
  Index last = 0;
  for (Index left = count; left > 1; left -= left / 2) {
    const Index middle = last + left / 2;
    Int64 start = load(starts + middle * stride);
    if constexpr (kChunk > 0) {
      start = static_cast<Int64>(static_cast<UInt64>(start) / kChunk) + middle;
    }
    last = start <= place ? middle : last;
  }
  return static_cast<int>(last);
}

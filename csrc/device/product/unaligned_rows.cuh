// Stores for results whose rows do not start at multiples of 16 bytes.
#pragma once

#include "core/vector.cuh"
#include "rows/collectives.cuh"

// All lanes must call it, each eight with neighbouring vectors of one row, of which
// `rest` elements are left from `target` on. Each lane stores the aligned block in which its vector starts.
template <typename T>
NVF_DEVICE void storeUnaligned(T* target, const Vector<T, 8>& vector, Int64 rest) {
  const int lane = threadIndex() % kWarp;
  bool is_whole = false;
  if constexpr (sizeof(T) == 2) {
    is_whole = shuffle(rest >= 8, lane | 7) != 0;
    Word both[8] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      both[i] = shuffle(vector.words[i], lane / 8 * 8 + (lane + 7) % 8), both[4 + i] = vector.words[i];
    }
    const int before = static_cast<int>((reinterpret_cast<UInt64>(target) - 1) % 16 + 1);  // Bytes, up to 16.
    Word block[4];
    shiftDown<16>(both, 16 - before, block);
    char* const start = reinterpret_cast<char*>(target) - before;
    if (is_whole && lane % 8 > 0) {
      storeWords<16>(start, block);
    }
    // The first lane has the end of the last one's vector, and the start of its own.
#pragma unroll
    for (int at = 0; at < 16; at += 4) {
      if (is_whole && lane % 8 == 0 && before != at + 2) {
        storeWords<4>(start + at + (at < before ? 128 : 0), block + at / 4);
      }
    }
    if (is_whole && lane % 8 == 0 && before % 4 != 0) {
      const Word halves[2] = {vector.words[0], both[3] >> 16};
      storeWords<2>(target, halves);
      storeWords<2>(target + 63, halves + 1);
    }
  }
  if (!is_whole) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i < rest) {
        store(target + i, vector[i]);
      }
    }
  }
}

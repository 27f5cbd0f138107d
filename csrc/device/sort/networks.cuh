// Sorting networks over one thread's registers. All counts are powers of two.
#pragma once

#include "core/arithmetic.cuh"

template <typename Item>
NVF_DEVICE void putInOrder(Item& first, Item& second) {
  const Item least = second < first ? second : first;
  second = second < first ? first : second;
  first = least;
}

// For items that rise and then fall.
template <int kCount, typename Item>
NVF_DEVICE void sortBitonic(Item* items) {
  if constexpr (kCount > 1) {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      putInOrder(items[i], items[i + kCount / 2]);
    }
    sortBitonic<kCount / 2>(items);
    sortBitonic<kCount / 2>(items + kCount / 2);
  }
}

// Batcher's odd-even merge of two sorted halves, which takes fewer comparisons than the bitonic one.
template <int kCount, int kStride, typename Item>
NVF_DEVICE void mergeHalves(Item* items) {
  if constexpr (kCount == 2) {
    putInOrder(items[0], items[kStride]);
  } else {
    mergeHalves<kCount / 2, 2 * kStride>(items);
    mergeHalves<kCount / 2, 2 * kStride>(items + kStride);
#pragma unroll
    for (int i = 1; i + 1 < kCount; i += 2) {
      putInOrder(items[i * kStride], items[(i + 1) * kStride]);
    }
  }
}

// Leaves the least kRanks at the front, in order.
template <int kCount, int kRanks, typename Item>
NVF_DEVICE void sortInThread(Item* items) {
  if constexpr (kCount > 1) {
    sortInThread<kCount / 2, kRanks>(items);
    sortInThread<kCount / 2, kRanks>(items + kCount / 2);
    if constexpr (kCount <= kRanks) {
      mergeHalves<kCount, 1>(items);
    } else {
#pragma unroll
      for (int i = 0; i < kRanks; ++i) {
        putInOrder(items[i], items[kCount / 2 + kRanks - 1 - i]);
      }
      sortBitonic<kRanks>(items);
    }
  }
}

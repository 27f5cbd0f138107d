// The host twin of device/scatter/atomics.cuh, for sm_90. A thread runs alone until it waits, so any sequence
// of accesses is atomic.
#pragma once

#include "core/vector.cuh"

template <typename T>
constexpr int kMostLanesAdded = kSame<T, int> || sizeof(T) == 8 ? 1
                                : kFloating<Widened<T>>         ? 16 / sizeof(T)
                                                                : 0;

template <typename T, int kLanes>
inline void addAtomically(T* target, const Vector<T, kLanes>& terms) {
  const auto old = loadVector<kLanes, kLanes * sizeof(T)>(target);
  Widened<T> sums[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    if constexpr (kFloating<Widened<T>>) {
      sums[lane] = old[lane] + terms[lane];
    } else {
      __builtin_add_overflow(old[lane], terms[lane], &sums[lane]);
    }
  }
  storeVector<kLanes, kLanes * sizeof(T)>(target, sums);
}

template <typename T>
inline UInt64 compareAndSwap(T* target, UInt64 expected, UInt64 desired) {
  UInt64 seen = 0;
  NVF_MACHINE(check_store, target, sizeof(T));
  __builtin_memcpy(&seen, target, sizeof(T));
  __builtin_memcpy(target, seen == expected ? &desired : &seen, sizeof(T));
  return seen;
}

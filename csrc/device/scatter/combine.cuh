// Stores that join their values with what is there, while other threads do the same.
#pragma once

#include "rows/reducers.cuh"
#include "scatter/atomics.cuh"

// What reducers compute in: at least 32 bits.
template <typename T>
using Accumulator = decltype(+Widened<T>());

template <template <typename> class Reducer, typename T>
NVF_DEVICE void combineBySwapping(T* target, Widened<T> value) {
  // An extreme moves one way, so a value that loses to a stale one has lost.
  constexpr bool kMayGiveUp = kSame<Reducer<int>, Max<int>> || kSame<Reducer<int>, Min<int>>;
  for (UInt64 seen = storedBits<T>(load(target));;) {
    const UInt64 desired = storedBits<T>(
        static_cast<Widened<T>>(Reducer<Accumulator<T>>::combine(fromStoredBits<T>(seen), value)));
    const UInt64 expected = seen;
    seen = kMayGiveUp && desired == expected ? expected : compareAndSwap(target, expected, desired);
    if (seen == expected) {
      return;
    }
  }
}

template <template <typename> class Reducer, int kLanes, int kAlignment, typename T>
NVF_DEVICE void combineVector(T* target, const Widened<T>* values) {
  if constexpr (kSame<Reducer<int>, Sum<int>> && kMostLanesAdded < T >> 0) {
    constexpr int kAligned = kAlignment / sizeof(T);
    constexpr int kAtOnce = kAligned < kMostLanesAdded<T> ? kAligned : kMostLanesAdded<T>;
#pragma unroll
    for (int lane = 0; lane < kLanes; lane += kAtOnce) {
      addAtomically(target + lane, pack<T, kAtOnce>(values + lane));
    }
  } else {
    const Vector<T, kLanes> rounded = pack<T, kLanes>(values);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      combineBySwapping<Reducer>(target + lane, rounded[lane]);
    }
  }
}

// A block's own table in shared memory. Making one is a barrier, and flushing must follow one.
template <template <typename> class Reducer, typename T, int kThreads>
class BlockTable {
  using Entry = Accumulator<T>;

 public:
  NVF_DEVICE BlockTable(Word* shared, int size) : entries_(reinterpret_cast<Entry*>(shared)), size_(size) {
    for (int i = threadIndex(); i < size; i += kThreads) {
      store(entries_ + i, neutral());
    }
    syncBlock();
  }

  NVF_DEVICE void combine(int place, Entry value) const {
    combineVector<Reducer, 1, sizeof(Entry)>(entries_ + place, &value);
  }

  NVF_DEVICE void flush(T* table) const {
    for (int i = threadIndex(); i < size_; i += kThreads) {
      const Entry entry = load(entries_ + i);
      if (storedBits<Entry>(entry) != storedBits<Entry>(neutral())) {
        const auto value = static_cast<Widened<T>>(entry);
        combineVector<Reducer, 1, sizeof(T)>(table + i, &value);
      }
    }
  }

 private:
  // A sum's is -0, so that adding +0 is noticed.
  static NVF_DEVICE Entry neutral() {
    return kSame<Reducer<int>, Sum<int>> ? -Entry{0} : Reducer<Entry>().value;
  }

  Entry* entries_;
  int size_;
};

// What a reduction remembers of the elements that it has seen.
//
// A reducer starts empty, takes elements through `add`, and hands over a `partial()` state. States
// `merge`, and answer through `first()` and `second()`. A state is plain data, in whole words.
#pragma once

#include "core/arithmetic.cuh"
#include "core/quick_math.cuh"

template <typename T>
NVF_DEVICE T highest() {
  if constexpr (kFloating<T>) {
    return floatFromBits(0x7f800000U);
  } else {
    return static_cast<T>(~UInt64{0} >> (65 - 8 * sizeof(T)));
  }
}
template <typename T>
NVF_DEVICE T lowest() {
  return kFloating<T> ? -highest<T>() : -highest<T>() - 1;
}

template <typename T, typename Self>
struct Fold {
  static constexpr bool kCommutes = true;  // Bit for bit.
  T value;

  NVF_DEVICE void add(T x) { value = Self::combine(value, x); }
  NVF_DEVICE Self partial() const { return static_cast<const Self&>(*this); }
  NVF_DEVICE void merge(const Self& other) { add(other.value); }
  NVF_DEVICE T first() const { return value; }
};

template <typename T>
struct Sum : Fold<T, Sum<T>> {
  NVF_DEVICE Sum() { this->value = 0; }
  static NVF_DEVICE T combine(T a, T b) {
    if constexpr (kFloating<T>) {
      return a + b;
    } else {
      return static_cast<T>(wrapping(a) + wrapping(b));
    }
  }
};

template <typename T>
struct Product : Fold<T, Product<T>> {
  NVF_DEVICE Product() { this->value = 1; }
  static NVF_DEVICE T combine(T a, T b) {
    if constexpr (kFloating<T>) {
      return a * b;
    } else {
      return static_cast<T>(wrapping(a) * wrapping(b));
    }
  }
};

template <typename T>
struct Max : Fold<T, Max<T>> {
  NVF_DEVICE Max() { this->value = lowest<T>(); }
  static NVF_DEVICE T combine(T a, T b) { return maximum(a, b); }
};

template <typename T>
struct Min : Fold<T, Min<T>> {
  NVF_DEVICE Min() { this->value = highest<T>(); }
  static NVF_DEVICE T combine(T a, T b) { return minimum(a, b); }
};

// The extreme value and its position. NaN beats every number, and the earliest of equals wins.
template <typename T, typename Index, bool kLargest>
struct Extreme {
  static constexpr bool kCommutes = true;
  T value = kLargest ? lowest<T>() : highest<T>();
  Index position = highest<Index>();

  NVF_DEVICE void add(T x, Index at) {
    // Without short circuits, which would become branches.
    const bool no_worse = (kLargest ? x >= value : x <= value) | (x != x);
    const bool no_better = (kLargest ? x <= value : x >= value) | (value != value);
    const bool wins = no_worse & (!no_better | (at < position));
    value = wins ? x : value;
    position = wins ? at : position;
  }
  NVF_DEVICE Extreme partial() const { return *this; }
  NVF_DEVICE void merge(const Extreme& other) { add(other.value, other.position); }
  NVF_DEVICE T first() const { return value; }
  NVF_DEVICE Int64 second() const { return position; }
};
template <typename T, typename Index>
using ArgMax = Extreme<T, Index, true>;
template <typename T, typename Index>
using ArgMin = Extreme<T, Index, false>;

// The mean, and the sum of squared deviations from it; merged by the rule of Chan et al.
template <typename T>
struct Moments {
  static constexpr bool kCommutes = false;
  T mean = 0;
  T deviations = 0;
  T count = 0;

  static NVF_DEVICE T share(T part, T whole) {
    if constexpr (kSame<T, float>) {
      return part * approximateReciprocal(maximum(whole, 1.0F));
    } else {
      return part / maximum(whole, 1.0);
    }
  }
  NVF_DEVICE void merge(const Moments& other) {
    const T step = other.mean - mean;
    const T move = step * (count == 0 ? 1 : share(other.count, count + other.count));
    deviations += fma(step, move * count, other.deviations);
    mean += move;
    count += other.count;
  }
  NVF_DEVICE T first() const { return mean; }
  NVF_DEVICE T second() const { return deviations; }
};

// A thread sums deviations from the first element that it meets: as safe from cancellation as
// Welford's update over so few elements, with no division.
template <typename T>
struct Welford {
  T origin = 0;
  T sum = 0;
  T squares = 0;
  Word count = 0;

  NVF_DEVICE void add(T x) {
    origin = count > 0 ? origin : x;
    const T deviation = x - origin;
    sum += deviation;
    squares = fma(deviation, deviation, squares);
    ++count;
  }
  NVF_DEVICE Moments<T> partial() const {
    const T shift = Moments<T>::share(sum, static_cast<T>(count));
    return {origin + shift, maximum(fma(-shift, sum, squares), T{0}), static_cast<T>(count)};
  }
};

// The maximum m, and the sum of exp(x - m), in one pass.
template <typename T>
struct SoftmaxSums {
  static constexpr bool kCommutes = true;
  T largest = lowest<T>();
  T sum = 0;

  // The hardware exponential's error grows with -x, where the terms no longer count.
  static NVF_DEVICE T weight(T x) {
    if constexpr (kSame<T, float>) {
      return approximateExp2(x * kLog2E);
    } else {
      return exp(x);
    }
  }
  // Raises the maximum to at least `x`. Returns what to subtract: never -inf, which would turn
  // a masked stretch of a live row into NaN.
  NVF_DEVICE T raise(T x) {
    const T raised = maximum(largest, x);
    const T origin = raised == lowest<T>() ? 0 : raised;
    sum *= weight(largest - origin);
    largest = raised;
    return origin;
  }
  // Of x and the maximum so far, the larger weighs 1, so one exponential does.
  NVF_DEVICE void add(T x) {
    const T smaller = x == lowest<T>() ? 0 : weight(-fabs(x - largest));
    sum = x > largest ? fma(sum, smaller, T{1}) : sum + smaller;
    largest = maximum(largest, x);
  }
  NVF_DEVICE SoftmaxSums partial() const { return *this; }
  NVF_DEVICE void merge(SoftmaxSums other) {
    other.raise(largest);
    raise(other.largest);
    sum += other.sum;
  }
  NVF_DEVICE T first() const { return largest; }
  // NaN if the maximum is infinite, as x - m then is.
  NVF_DEVICE T second() const { return largest * 0 + sum; }
};

// Adds a thread's vector, whose lanes belong to one row.
template <typename Reducer, typename T, int kLanes>
NVF_DEVICE void addLanes(Reducer& reducer, const T (&values)[kLanes]) {
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    reducer.add(values[lane]);
  }
}

// A vector is summed on its own first, which shortens the chain of roundings.
template <typename T, int kLanes>
NVF_DEVICE void addLanes(Sum<T>& reducer, const T (&values)[kLanes]) {
  T sum = values[0];
#pragma unroll
  for (int lane = 1; lane < kLanes; ++lane) {
    sum = Sum<T>::combine(sum, values[lane]);
  }
  reducer.add(sum);
}

// Rescales once for the whole vector.
template <typename T, int kLanes>
NVF_DEVICE void addLanes(SoftmaxSums<T>& reducer, const T (&values)[kLanes]) {
  Max<T> largest;
  addLanes(largest, values);
  const T origin = reducer.raise(largest.first());
  T sum = reducer.weight(values[0] - origin);
#pragma unroll
  for (int lane = 1; lane < kLanes; ++lane) {
    sum += reducer.weight(values[lane] - origin);
  }
  reducer.sum += sum;
}

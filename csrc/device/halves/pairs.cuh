// Arithmetic on packed 16-bit floats, two at a time. It rounds as the same ops on single values do.
#pragma once

#include "core/vector.cuh"

template <typename T>
constexpr Word kPairOfOnes = kSame<T, Half> ? 0x3c003c00U : 0x3f803f80U;
constexpr Word kPairOfSigns = 0x80008000U;

template <typename T, int kLanes, typename Operation>
NVF_DEVICE Vector<T, kLanes> byPairs(Vector<T, kLanes> a, const Vector<T, kLanes>& b, Operation operation) {
#pragma unroll
  for (int i = 0; i < kLanes / 2; ++i) {
    a.words[i] = operation(a.words[i], b.words[i]);
  }
  return a;
}

template <typename T, int kLanes>
NVF_DEVICE Vector<T, kLanes> operator+(const Vector<T, kLanes>& a, const Vector<T, kLanes>& b) {
  return byPairs(a, b, [](Word x, Word y) { return multiplyAddPairs<T>(y, kPairOfOnes<T>, x); });
}
template <typename T, int kLanes>
NVF_DEVICE Vector<T, kLanes> operator-(const Vector<T, kLanes>& a, const Vector<T, kLanes>& b) {
  return byPairs(a, b,
                 [](Word x, Word y) { return multiplyAddPairs<T>(y, kPairOfOnes<T> | kPairOfSigns, x); });
}
// Adding -0 keeps the sign of a zero.
template <typename T, int kLanes>
NVF_DEVICE Vector<T, kLanes> operator*(const Vector<T, kLanes>& a, const Vector<T, kLanes>& b) {
  return byPairs(a, b, [](Word x, Word y) { return multiplyAddPairs<T>(x, y, kPairOfSigns); });
}

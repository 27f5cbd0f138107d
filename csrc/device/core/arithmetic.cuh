// Scalar functions whose ATen meaning differs from C's.
#pragma once

#include "core/primitives.cuh"

template <typename T>
NVF_DEVICE T maximum(T a, T b) {
  return a != a || a > b ? a : b;
}
template <typename T>
NVF_DEVICE T minimum(T a, T b) {
  return a != a || a < b ? a : b;
}
// As for floats, -0 is less than +0.
NVF_DEVICE double maximum(double a, double b) {
  return a != a || a > b || (a == b && signbit(b)) ? a : b;
}
NVF_DEVICE double minimum(double a, double b) {
  return a != a || a < b || (a == b && signbit(a)) ? a : b;
}

// Integer arithmetic wraps, which C promises only of unsigned types.
template <typename T>
NVF_DEVICE auto wrapping(T value) {
  if constexpr (sizeof(T) == 8) {
    return static_cast<UInt64>(value);
  } else {
    return static_cast<Word>(value);
  }
}

// Lanes that a predicate has switched off divide by zero, so that must not trap.
template <typename T>
NVF_DEVICE T truncDivide(T a, T b) {
  if constexpr (kFloating<T>) {
    return trunc(a / b);
  } else if (b == 0 || static_cast<Int64>(b) == -1) {
    return static_cast<T>(wrapping(a) * wrapping(b));
  } else {
    return static_cast<T>(a / b);
  }
}

// Has the sign of a.
template <typename T>
NVF_DEVICE T truncRemainder(T a, T b) {
  if constexpr (kFloating<T>) {
    return fmod(a, b);
  } else {
    return b == 0 || static_cast<Int64>(b) == -1 ? T{0} : static_cast<T>(a % b);
  }
}

// Has the sign of b.
template <typename T>
NVF_DEVICE T floorRemainder(T a, T b) {
  const T rest = truncRemainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? static_cast<T>(rest + b) : rest;
}

template <typename T>
NVF_DEVICE T floorDivide(T a, T b) {
  const T rest = truncRemainder(a, b);
  const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
  if constexpr (kFloating<T>) {
    // floor(a / b) is off by one where the quotient rounds up to an integer.
    const T quotient = rint((a - rest) / b) - T(rounded_up);
    return b == 0 ? a / b : quotient == 0 ? copysign(T{0}, a / b) : quotient;
  } else {
    return static_cast<T>(truncDivide(a, b) - rounded_up);
  }
}

template <typename T>
NVF_DEVICE T integerPower(T base, T exponent) {
  if (exponent < 0 && base != 1 && static_cast<Int64>(base) != -1) {
    return 0;
  }
  auto result = wrapping(T{1});
  auto square = wrapping(base);
  for (auto bits = wrapping(exponent); bits != 0; bits >>= 1, square *= square) {
    result *= (bits & 1) != 0 ? square : 1;
  }
  return static_cast<T>(result);
}

template <typename T>
NVF_DEVICE T shiftLeft(T a, T bits) {
  return wrapping(bits) < 8 * sizeof(T) ? static_cast<T>(wrapping(a) << bits) : T{0};
}
template <typename T>
NVF_DEVICE T shiftRight(T a, T bits) {
  return static_cast<T>(wrapping(bits) < 8 * sizeof(T) ? a >> bits : -(a < 0));
}

template <typename T>
NVF_DEVICE T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}
// The division's own steps, without its branch. A quarter of the divisor has a reciprocal that is not
// flushed, and fmin drops the NaN of an infinite one.
NVF_DEVICE float sigmoid(float x) {
  const float quarter = fma(0.25F, exp(-x), 0.25F);
  const float guess = approximateReciprocal(quarter);
  return 0.25F * fma(guess, fmin(fma(-quarter, guess, 1.0F), 1.0F), guess);
}

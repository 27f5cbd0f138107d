// Conversions between float and float8 that give ATen's bits.
#pragma once

#include "core/primitives.cuh"

// For a value that does not overflow.
template <typename T>
NVF_DEVICE Word roundToFloat8(float value) {
#ifdef NVF_CONVERTS_FLOAT8
  return saturateToFloat8<T>(value);
#else
  constexpr int kMantissaBits = kSame<T, Float8E4M3> ? 3 : 2;
  constexpr Word kBias = kSame<T, Float8E4M3> ? 7 : 15;
  constexpr int kDropped = 23 - kMantissaBits;
  const Word sign = bitsOf(value) >> 24 & 0x80;
  const Word magnitude = bitsOf(value) & 0x7fffffff;
  if (magnitude < (128 - kBias) << 23) {
    return sign | static_cast<Word>(rint(fabs(value) * (1 << (kBias - 1 + kMantissaBits))));
  }
  const Word rebiased = magnitude - ((127 - kBias) << 23);
  return sign | (rebiased + (1U << (kDropped - 1)) - 1 + (rebiased >> kDropped & 1)) >> kDropped;
#endif
}

template <typename T>
NVF_DEVICE T toFloat8(float value) {
  const Word nan = bitsOf(value) >> 24 | 0x7f;
  if constexpr (kSame<T, Float8E4M3>) {
    return static_cast<T>(fabs(value) <= 464 ? roundToFloat8<T>(value) : nan);
  } else if constexpr (kSame<T, Float8E5M2>) {
    return static_cast<T>(fabs(value) < 61440 ? roundToFloat8<T>(value) : value != value ? nan : nan & 0xfc);
  } else {
    // An exponent alone. A tie rounds up, unless the value is subnormal.
    const Word magnitude = bitsOf(value) & 0x7fffffff;
    return static_cast<T>(magnitude >= 0x7f800000 ? 0xff
                          : magnitude == 0x400000 ? 0
                                                  : (magnitude + 0x400000) >> 23);
  }
}

// The first two are a half's bits, moved.
NVF_DEVICE float fromFloat8(Float8E4M3 value) {
  const Word sign = static_cast<Word>(value) & 0x80;
  const Word magnitude = static_cast<Word>(value) & 0x7f;
  return magnitude == 0x7f ? floatFromBits(sign << 24 | 0x7ff00000)
                           : unpackHalf(sign << 8 | magnitude << 7) * 256;
}
NVF_DEVICE float fromFloat8(Float8E5M2 value) {
  return unpackHalf(static_cast<Word>(value) << 8);
}
NVF_DEVICE float fromFloat8(Float8E8M0 value) {
  const Word exponent = static_cast<Word>(value);
  return floatFromBits(exponent == 0 ? 0x400000 : exponent == 0xff ? 0x7f800001 : exponent << 23);
}

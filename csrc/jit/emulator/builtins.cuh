// The functions that CUDA gives every kernel. Parsing <cmath> would take longer than compiling one.
#pragma once

extern "C" void* memcpy(void* target, const void* source, decltype(sizeof(0)) bytes) noexcept;

#define NVF_UNARY(name)                    \
  extern "C" double name(double) noexcept; \
  inline float name(float x) {             \
    return __builtin_##name##f(x);         \
  }
#define NVF_BINARY(name)                           \
  extern "C" double name(double, double) noexcept; \
  inline float name(float x, float y) {            \
    return __builtin_##name##f(x, y);              \
  }

// clang-format off
NVF_UNARY(exp) NVF_UNARY(exp2) NVF_UNARY(expm1) NVF_UNARY(log) NVF_UNARY(log2) NVF_UNARY(log10)
NVF_UNARY(log1p) NVF_UNARY(sqrt) NVF_UNARY(sin) NVF_UNARY(cos) NVF_UNARY(tan) NVF_UNARY(asin)
NVF_UNARY(acos) NVF_UNARY(atan) NVF_UNARY(sinh) NVF_UNARY(cosh) NVF_UNARY(tanh) NVF_UNARY(asinh)
NVF_UNARY(acosh) NVF_UNARY(atanh) NVF_UNARY(erf) NVF_UNARY(erfc) NVF_UNARY(lgamma) NVF_UNARY(fabs)
NVF_UNARY(floor) NVF_UNARY(ceil) NVF_UNARY(trunc) NVF_UNARY(rint)
NVF_BINARY(atan2) NVF_BINARY(pow) NVF_BINARY(hypot) NVF_BINARY(fmod) NVF_BINARY(fmin) NVF_BINARY(copysign)
#undef NVF_UNARY
#undef NVF_BINARY

extern "C" double fma(double, double, double) noexcept;
// clang-format on
inline float fma(float x, float y, float z) {
  return __builtin_fmaf(x, y, z);
}

inline bool signbit(double x) {
  return __builtin_signbit(x) != 0;
}
inline bool signbit(float x) {
  return __builtin_signbit(x) != 0;
}

// Not `extern "C"`: only recent C libraries have one.
inline double rsqrt(double x) {
  return 1 / sqrt(x);
}
inline float rsqrt(float x) {
  return static_cast<float>(rsqrt(static_cast<double>(x)));
}

// Newton's method. In the tails, where erf is flat and has lost its digits, on the logarithm of erfc.
inline double erfinv(double y) {
  const double tail = 1 - fabs(y);
  if (!(tail > 0)) {
    return tail == 0 ? y * __builtin_inf() : __builtin_nan("");
  }
  double x = tail > 0.5 ? 0 : sqrt(-log(tail));
  for (int step = 0; step < 8; ++step) {
    const double slope = 1.1283791670955126 * exp(-x * x);
    x += (tail > 0.5 ? fabs(y) - erf(x) : log(erfc(x) / tail) * erfc(x)) / slope;
  }
  return copysign(x, y);
}
inline float erfinv(float y) {
  return static_cast<float>(erfinv(static_cast<double>(y)));
}

// Functions that err by less than 1e-4, for results that are then rounded to 16 bits.
#pragma once

#include "core/primitives.cuh"

constexpr float kLog2E = 1.44269504F;

// The hardware's functions flush what is below 2^-126 to zero, and bfloat16 goes down to 2^-133. So these two
// reach small results by a multiplication.
NVF_DEVICE float quickExp(float x) {
  const float root = approximateExp2(x * (kLog2E / 2));
  return root * root;
}
NVF_DEVICE float quickSigmoid(float x) {
  return 0.25F * approximateReciprocal(fma(0.25F, approximateExp2(x * -kLog2E), 0.25F));
}
// The hardware's tanh is not used: its error ruins 1 + tanh(x), which is GELU's tail.
NVF_DEVICE float quickTanh(float x) {
  const float away_from_zero =
      fma(-2.0F, approximateReciprocal(1.0F + approximateExp2(x * (2 * kLog2E))), 1.0F);
  return fabs(x) < 0x1p-7F ? x : away_from_zero;
}
// The hardware's logarithm errs by up to 2^-22, which is too much beside a result near zero.
NVF_DEVICE float quickLogOf(float x, float x_less_one) {
  return fabs(x_less_one) < 0x1p-7F ? x_less_one * fma(-0.5F, x_less_one, 1.0F)
                                    : approximateLog2(x) * (1 / kLog2E);
}
NVF_DEVICE float quickLog(float x) {
  return quickLogOf(x, x - 1);
}
NVF_DEVICE float quickLog1p(float x) {
  return quickLogOf(x + 1, x);
}
// Abramowitz and Stegun, formula 7.1.26.
NVF_DEVICE float quickErf(float x) {
  const float t = approximateReciprocal(fma(0.3275911F, fabs(x), 1.0F));
  float series = fma(1.061405429F, t, -1.453152027F);
  series = fma(fma(fma(series, t, 1.421413741F), t, -0.284496736F), t, 0.254829592F);
  const float away_from_zero = fma(-series * t, approximateExp2(x * x * -kLog2E), 1.0F);
  return fabs(x) < 0x1p-6F ? x * 1.12837917F : copysign(away_from_zero, x);
}
// The share of the normal distribution below x. The polynomial is fitted to the logarithm of its tail up
// to 7. Beyond, where less than 2e-12 is left, it falls too fast.
NVF_DEVICE float quickNormalShare(float x) {
  const float z = fabs(x);
  float series = fma(fma(fma(-1.58819757e-6F, z, 5.61529606e-5F), z, -8.83212242e-4F), z, 8.30320762e-3F);
  series = fma(fma(fma(fma(series, z, -5.35013024e-2F), z, -0.458964327F), z, -1.1510357F), z, -1.00001398F);
  const float tail = approximateExp2(series);
  return x > 0 ? 1 - tail : tail;
}

template <int kQuarterTurns>
NVF_RARELY_CALLED float preciseWave(float x) {
  return kQuarterTurns == 0 ? sin(x) : cos(x);
}
// sin(x + kQuarterTurns * pi / 2), as a polynomial in the distance from the nearest zero.
template <int kQuarterTurns>
NVF_DEVICE float quickWave(float x) {
  if (fabs(x) > 0x1p15F) {  // Two floats no longer hold enough of pi.
    return preciseWave<kQuarterTurns>(x);
  }
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  constexpr float kInversePi = 0.318309886F;
  const float rounded =
      kQuarterTurns == 0 ? fma(x, kInversePi, kRounder) : fma(x, kInversePi, 0.5F) + kRounder;
  const float half_turns = kQuarterTurns == 0 ? rounded - kRounder : rounded - kRounder - 0.5F;
  // Both parts of pi are subtracted, which keeps the sign of a zero.
  const float rest = fma(half_turns, -1.50995799e-7F, fma(half_turns, -3.14159250F, x));
  const float square = rest * rest;
  const float series = fma(fma(fma(-1.8492e-4F, square, 8.31237e-3F), square, -0.16665681F), square, 1.0F);
  return floatFromBits(bitsOf(rest * series) ^ bitsOf(rounded) << 31);
}
NVF_DEVICE float quickSin(float x) {
  return quickWave<0>(x);
}
NVF_DEVICE float quickCos(float x) {
  return quickWave<1>(x);
}

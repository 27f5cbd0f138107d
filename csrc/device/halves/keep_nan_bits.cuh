// For kernels in which a 16-bit float may hold bits of another type.
#pragma once

#include "core/vector.cuh"

template <>
inline constexpr bool kKeepsNaNBits<Half> = true;
template <>
inline constexpr bool kKeepsNaNBits<BFloat16> = true;

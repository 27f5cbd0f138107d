// The host twin of device/mma/warpgroups.cuh.
#pragma once

#include "core/primitives.cuh"

template <typename T>
constexpr auto kFormatOf = kSame<T, BFloat16>     ? nvf::emulator::Format::BFloat16
                           : kSame<T, Half>       ? nvf::emulator::Format::Half
                           : kSame<T, Float8E4M3> ? nvf::emulator::Format::Float8E4M3
                                                  : nvf::emulator::Format::Float8E5M2;

template <typename T, int kColumns, bool kAdds, bool kLeftDown = false, bool kRightDown = false,
          typename Right = T>
inline void startProduct(float* sums, UInt64 left, UInt64 right) {
  nvf::emulator::GroupProduct product{sums,    kColumns, kFormatOf<T>, kFormatOf<Right>, kAdds,
                                      nullptr, left,     right,        kLeftDown,        kRightDown};
  NVF_MACHINE(start_product, &product);
}
template <typename T, int kColumns>
inline void startWeighing(float* sums, const Word* left, UInt64 right) {
  nvf::emulator::GroupProduct product{sums, kColumns, kFormatOf<T>, kFormatOf<T>, true,
                                      left, 0,        right,        false,        true};
  NVF_MACHINE(start_product, &product);
}

inline void publishToProducts() {}
inline void beginProducts() {}
inline void commitProducts() {}
inline void waitForProducts() {
  NVF_MACHINE(wait_for_products);
}

inline void storeTiles(void* row, const Word (&tiles)[4]) {
  NVF_MACHINE(store_tiles, row, tiles);
}

template <int kRegisters, int kBefore>
inline void resizeRegisters() {
  static_assert(kRegisters % 8 == 0 && kRegisters >= 24 && kRegisters <= 256);
}
inline void pinInPlace(float*) {}

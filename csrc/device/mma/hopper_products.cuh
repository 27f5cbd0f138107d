// Products of tiles on Hopper's warpgroups. portable_products.cuh says what each function means.
#pragma once

#include "mma/shared_tile.cuh"
#include "mma/warpgroups.cuh"

template <typename T>
struct TileProducts {
  static NVF_DEVICE void publish() { publishToProducts(); }
  static NVF_DEVICE void begin() { beginProducts(); }
  static NVF_DEVICE void end() { commitProducts(); }
  static NVF_DEVICE void wait() { waitForProducts(); }

  template <int kCount>
  static NVF_DEVICE void pin(float (&sums)[kCount]) {
    pinInPlace(sums);
  }

  template <int kDepth, typename Left, typename Right>
  static NVF_DEVICE void multiply(float* products, Left left, Right right) {
    const Word of_left = sharedAddress(left.start) + static_cast<Word>(threadIndex()) / 128 * 64 * 128;
    const auto along = [](auto tile, int k) { return k / 64 * tile.kPanelBytes + k % 64 * 2; };
    startProduct<T, Right::kRows, false>(products, describeTile(of_left, 0, 16),
                                         describeTile(sharedAddress(right.start), 0, 16));
#pragma unroll
    for (int k = 16; k < kDepth; k += 16) {
      startProduct<T, Right::kRows, true>(products, describeTile(of_left, along(left, k), 16),
                                          describeTile(sharedAddress(right.start), along(right, k), 16));
    }
  }

  template <typename Values, int kFirst = 0>
  static NVF_DEVICE void weigh(float* sums, const Vector<T, Values::kRows / 2>& weights, Values values) {
    constexpr int kLeft = Values::kColumns - kFirst;
    constexpr int kPiece = kLeft >= 128 ? 128 : kLeft >= 64 ? 64 : 32;
#pragma unroll
    for (int k = 0; k < Values::kRows; k += 16) {
      startWeighing<T, kPiece>(
          sums + kFirst / 2, weights.words + k / 4,
          describeTile(sharedAddress(values.start), kFirst / 64 * Values::kPanelBytes + k * 128,
                       Values::kPanelBytes));
    }
    if constexpr (kLeft > kPiece) {
      weigh<Values, kFirst + kPiece>(sums, weights, values);
    }
  }
};

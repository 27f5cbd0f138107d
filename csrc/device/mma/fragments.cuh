// Products of operands that threads load straight into registers.
//
// A sum does not care about the order of its terms. So a lane may pass any run of neighbours along the depth,
// as it lies in memory, if it passes the same run of the other operand. The four lanes of a *group* share a
// row or a column, and a lane's *quarter* says which part of the depth it holds.
#pragma once

#include "core/vector.cuh"
#include "mma/tensor_cores.cuh"
#include "rows/collectives.cuh"
#include "rows/reducers.cuh"

NVF_DEVICE int groupOfLane() {
  return threadIndex() % kWarp / 4;
}
NVF_DEVICE int quarterOfLane() {
  return threadIndex() % 4;
}

template <typename T, int kCount, int kLanes>
NVF_DEVICE void insertRun(Vector<T, kCount>& whole, int first, const Vector<T, kLanes>& part) {
  constexpr int kSize = sizeof(T);
#pragma unroll
  for (int i = 0; i < part.kWords; ++i) {
    whole.words[first * kSize / 4 + i] |= part.words[i] << (first * kSize % 4 * 8);
  }
}

// One lane of a vector, as it lies in memory.
template <typename T, int kLanes>
NVF_DEVICE Vector<T, 1> laneOf(const Vector<T, kLanes>& vector, int lane) {
  return {{sizeof(T) == 4 ? vector.words[lane] : vector.words[lane / 2] >> lane % 2 * 16 & 0xffff}};
}

// The sums of a warp: kRows rows by 8 kOutputs columns. Each group passes kOutputs of the columns.
template <typename T, int kRows, int kOutputs>
struct WarpSums {
  static constexpr int kOwnRows = (kRows + 7) / 8;
  float sums[(kOwnRows + 1) / 2][kOutputs][4] = {};

  static NVF_DEVICE int ownRow(int i) { return groupOfLane() + 8 * i; }

  template <int kDepth>
  NVF_DEVICE void add(const Vector<T, kDepth> (&left)[kOwnRows], const Vector<T, kDepth> (&right)[kOutputs]) {
#pragma unroll
    for (int word = 0; word < kDepth / 2; word += 2) {
#pragma unroll
      for (int row = 0; row < kOwnRows; row += 2) {
        const auto below = [&](int at) {
          return row + 1 < kOwnRows ? left[(row + 1) % kOwnRows].words[at] : 0;
        };
#pragma unroll
        for (int output = 0; output < kOutputs; ++output) {
          multiplyTiles<T>(sums[row / 2][output],
                           {left[row].words[word], below(word), left[row].words[word + 1], below(word + 1)},
                           {right[output].words[word], right[output].words[word + 1]});
        }
      }
    }
  }

  // The sum for own row `i`, and for an output of group 2 * quarter + `side`.
  NVF_DEVICE float& at(int i, int output, int side) {
    return sums[i / 2][output][i % 2 * 2 + side];
  }

  // Calls `visit(row, output, group, sum)` once in the warp for each sum.
  template <typename Visit>
  NVF_DEVICE void forEach(Visit visit) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int sum = 0; sum < 2 * kOutputs; ++sum) {
        if (ownRow(i) < kRows) {
          visit(ownRow(i), sum / 2, 2 * quarterOfLane() + sum % 2, at(i, sum / 2, sum % 2));
        }
      }
    }
  }
};

// Tensor cores would drop bits of float32, so each lane multiplies its runs with all rows.
template <int kRows, int kOutputs>
struct WarpSums<float, kRows, kOutputs> {
  static constexpr int kOwnRows = kRows;
  Sum<float> sums[kRows][kOutputs];

  static NVF_DEVICE int ownRow(int i) { return i; }

  template <int kDepth>
  NVF_DEVICE void add(const Vector<float, kDepth> (&left)[kRows],
                      const Vector<float, kDepth> (&right)[kOutputs]) {
#pragma unroll
    for (int i = 0; i < kRows * kOutputs; ++i) {
      float& sum = sums[i / kOutputs][i % kOutputs].value;
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        sum = fma(left[i / kOutputs][k], right[i % kOutputs][k], sum);
      }
    }
  }

  template <typename Visit>
  NVF_DEVICE void forEach(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRows * kOutputs; ++i) {
      Sum<float>& sum = sums[i / kOutputs][i % kOutputs];
      mergeInWarp<1, 4>(sum);
      if (quarterOfLane() == 0) {
        visit(i / kOutputs, i % kOutputs, groupOfLane(), sum.value);
      }
    }
  }
};

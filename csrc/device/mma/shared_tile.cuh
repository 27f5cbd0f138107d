// A matrix in shared memory, laid out as tensor cores read it.
#pragma once

#include "core/vector.cuh"

// Panels of 128 bytes a row, one after the other. A row's vectors are swizzled by its number, so that a
// column of 8 vectors covers all banks. `start` is a multiple of 1024 bytes.
template <typename T, int kRowCount, int kColumnCount>
struct SharedTile {
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = (kColumnCount + 31) / 32 * 32;  // Those added are zeros.
  static constexpr int kLanes = 16 / sizeof(T);
  static constexpr int kPanelColumns = 8 * kLanes;
  static constexpr int kPanelBytes = kRows * 128;
  static constexpr int kBytes = (kColumns + kPanelColumns - 1) / kPanelColumns * kPanelBytes;

  char* start;

  NVF_DEVICE T* at(int row, int column) const {
    const Word vector = static_cast<Word>(column) / kLanes;
    char* const place = start + vector / 8 * kPanelBytes + row * 128 + ((vector ^ row) & 7) * 16;
    return reinterpret_cast<T*>(place) + (column & (kLanes - 1));
  }

  // The block's threads share the calls of `copy(row, vector, inside, target)`.
  template <int kThreads>
  NVF_DEVICE void fill(int rows, auto copy) const {
    constexpr int kAcross = kColumns % kPanelColumns == 0 ? 8 : 4;
    constexpr int kDown = kThreads / kAcross;
    const Word thread = threadIndex();
    if (kDown > kRows && thread / kAcross >= kRows) {
      return;
    }
#pragma unroll
    for (int down = 0; down < kRows; down += kDown) {
#pragma unroll
      for (int across = 0; across < kColumns / kLanes; across += kAcross) {
        const int row = static_cast<int>(thread / kAcross),
                  vector = across + static_cast<int>(thread % kAcross);
        copy(down + row, vector, down + row < rows && vector * kLanes < kColumnCount,
             at(row, vector * kLanes) + down * kPanelColumns);
      }
    }
  }
};

// For wgmma: from bit 0 the address, from 16 the step to the next panel, from 32 the step to the next 8 rows,
// all in units of 16 bytes. Bit 62 selects the swizzle of SharedTile.
NVF_DEVICE UInt64 describeTile(Word address, int offset, int panel_bytes) {
  const Word low = (address & 0x3ffff) / 16 + (offset / 16 + (panel_bytes / 16 << 16));
  return UInt64{1} << 62 | UInt64{1024 / 16} << 32 | low;
}

// The orders in which the clusters of a tiled product visit its tiles. Each role of a block walks on its own,
// and all meet the same tiles. A cluster's blocks take neighbouring parts of a tile.
#pragma once

#include "core/arithmetic.cuh"
#include "core/vector.cuh"

constexpr int kAnyDepth = 1 << 30;

struct Tile {
  int batch, right_batch;
  int first_row, end_row;
  int first_column;
  int first_k = 0, end_k = kAnyDepth;

  NVF_DEVICE int endOf(int depth) const { return minimum(end_k, depth); }
};

// Those of a whole cluster, in elements.
struct TileSize {
  int rows, columns;
};

NVF_DEVICE int tilesOver(int extent, int size) {
  return static_cast<int>((static_cast<Word>(extent) + size - 1) / size);
}

// Bands of rows are swept from left to right, so that the tiles that run together share their operands in L2.
template <TileSize kSize>
NVF_DEVICE void placeInBands(Tile& tile, Word number, Word down, Word across) {
  constexpr Word kBand = 2048 / kSize.rows;
  const Word top = number / (kBand * across) * kBand, rest = number - top * across;
  const Word height = minimum(down - top, kBand);
  tile.first_row += static_cast<int>(top + rest % height) * kSize.rows;
  tile.first_column = static_cast<int>(rest / height) * kSize.columns;
}

// Batches of products of one size.
template <TileSize kSize>
struct EvenWalk {
  static constexpr bool kClipsDepth = false;
  int batches, rows, columns;

  NVF_DEVICE bool find(Word number, Tile& tile) const {
    const Word down = tilesOver(rows, kSize.rows), across = tilesOver(columns, kSize.columns);
    const int batch = static_cast<int>(number / (down * across));
    tile = {batch, batch, 0, rows, 0};
    placeInBands<kSize>(tile, number % (down * across), down, across);
    return batch < batches;
  }
};

// Where group `group` ends, within [start, extent] whatever the offsets hold.
NVF_DEVICE int endOfGroup(const int* ends, int group, int start, int extent) {
  return maximum(start, minimum(load(ends + group), extent));
}

// Each group of rows has a right operand of its own. The rows after the last group get sums of zero.
template <TileSize kSize>
struct RowGroupWalk {
  static constexpr bool kClipsDepth = false;
  int groups, rows, columns;
  const int* ends;
  int group = -1, start = 0, end = 0;
  Word first_number = 0;

  // Numbers must rise.
  NVF_DEVICE bool find(Word number, Tile& tile) {
    const Word across = tilesOver(columns, kSize.columns);
    while (number >= first_number + tilesOver(end - start, kSize.rows) * across) {
      if (++group > groups) {
        return false;
      }
      first_number += tilesOver(end - start, kSize.rows) * across;
      start = end;
      end = group < groups ? endOfGroup(ends, group, start, rows) : rows;
    }
    tile = {0, group, start, end, 0, 0, group < groups ? kAnyDepth : 0};
    placeInBands<kSize>(tile, number - first_number, tilesOver(end - start, kSize.rows), across);
    return true;
  }
};

// Each group of the depth gives a batch of the result, as for the gradient of the above's right operands.
template <TileSize kSize>
struct DepthGroupWalk {
  static constexpr bool kClipsDepth = true;
  int groups, rows, columns;
  const int* ends;

  NVF_DEVICE bool find(Word number, Tile& tile) const {
    if (!EvenWalk<kSize>{groups, rows, columns}.find(number, tile)) {
      return false;
    }
    tile.first_k = tile.batch == 0 ? 0 : endOfGroup(ends, tile.batch - 1, 0, kAnyDepth);
    tile.end_k = endOfGroup(ends, tile.batch, tile.first_k, kAnyDepth);
    return true;
  }
};

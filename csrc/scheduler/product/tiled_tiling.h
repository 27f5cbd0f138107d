// The sizes of a tiled product's tiles, and what they cost.
#pragma once

#include "scheduler/device_properties.h"
#include "scheduler/product/tile_epilogue.h"

namespace nvf {

struct TiledTiling {
  static constexpr int64_t kRows = 128;
  static constexpr int64_t kDepthBytes = 128;  // Of a stage.
  static constexpr int64_t kThreads = 640;

  int64_t width;  // Of each factor.
  int64_t factors;
  int64_t stages;
  int64_t blocks;  // Of a cluster. They take rows below each other, and share the right operands.
  // The depth goes down the operand's columns in memory, not along its rows.
  bool left_down;
  bool right_down;
  bool has_addend;
  bool has_scales;
  bool promotes;       // Each stage's sums are added to the rest outside the tensor cores.
  int64_t rows_ahead;  // By how many of its rows a thread of the epilogue loads early.
  int64_t multiplying_registers;
  int64_t finishing_registers;
  int64_t column_words;  // Of the states of the reductions along each column.

  int64_t sharedBytes() const;
  // With groups of rows, the most that there can be.
  Sym clusterTiles(const TileEpilogue& epilogue) const;
  Sym clusters(const TileEpilogue& epilogue, const DeviceProperties& device) const {
    return min(clusterTiles(epilogue), device.multiprocessors / blocks);
  }
  // Of each reduction's results.
  Sym partials(const TileEpilogue& epilogue) const;
};

// Those that fit the device.
std::vector<TiledTiling> tiledTilings(const TileEpilogue& epilogue, bool left_down, bool right_down,
                                      const DeviceProperties& device);

// `bytes` is what the kernel cannot avoid moving.
double estimateMicroseconds(const TiledTiling& tiling, const TileEpilogue& epilogue, double bytes,
                            const DeviceProperties& device, const SizeOracle& oracle);

}  // namespace nvf

// How the threads of device/product/skinny_product.cuh divide a product, and what that costs.
#pragma once

#include "scheduler/plan.h"
#include "scheduler/product/epilogues.h"
#include "symbolic/size_oracle.h"

namespace nvf {

// What all epilogues of a kernel share.
struct SkinnyLaunch {
  int64_t rows;  // Of a tile.
  int64_t warps;
  int64_t warps_across;  // The others split the depth.
  int64_t blocks;        // Of a cluster. They split the depth too.
  int64_t left_lanes;
  int64_t resident_blocks;  // On a multiprocessor.

  int64_t parts() const { return warps / warps_across; }
};

// The weights that a thread holds at a time, for one epilogue.
struct SkinnyPatch {
  int64_t leaves;
  int64_t width;      // Columns for each leaf.
  int64_t depth;      // Neighbours along the depth.
  int64_t steps;      // Patches whose loads are in flight together: a round.
  int64_t lanes;      // Of a load.
  bool lanes_across;  // They go along the columns.
  bool exact;         // No tile or round passes an end.
  double bytes_per_weight;
};

struct SkinnyTiling {
  SkinnyLaunch launch;
  std::vector<SkinnyPatch> patches;  // By epilogue.

  int64_t tileColumns(size_t epilogue) const { return launch.warps_across * 8 * patches[epilogue].width; }
  int64_t roundDepth(size_t epilogue) const {
    return launch.parts() * launch.blocks * patches[epilogue].steps * 4 * patches[epilogue].depth;
  }
  Sym clustersOf(size_t epilogue, const Shape& left, const Sym& columns) const {
    return left[0] * ceilDiv(left[1], launch.rows) * ceilDiv(columns, tileColumns(epilogue));
  }
  // Where warps and blocks leave their sums for each other.
  int64_t sharedBytes() const;
};

struct SkinnyProblem {
  const TensorView& left;
  const std::vector<Epilogue>& epilogues;
  const DeviceProperties& device;
  SizeOracle& oracle;
  Leaning leaning;

  // At the present sizes.
  int64_t clustersOf(const SkinnyTiling& tiling, size_t epilogue) const;
  int64_t blocksOf(const SkinnyTiling& tiling) const;
};

// `prepares_left`: each block computes the whole left operand first, so fewer blocks are better.
SkinnyTiling tileSkinny(const SkinnyProblem& problem, bool prepares_left);

// Without the launch, or computing the left operand.
double estimateMicroseconds(const SkinnyProblem& problem, const SkinnyTiling& tiling, bool prepares_left);

}  // namespace nvf

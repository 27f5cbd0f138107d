// What follows from some products of one left operand, and which weights that needs.
//
// No thread reads another's sums. Each element of a product that a result needs is a leaf with an accumulator
// and a column of weights of its own. So a gate and an up-projection meet in one thread, from one matrix or
// from two.
#pragma once

#include "scheduler/product/result_places.h"

namespace nvf {

struct Epilogue {
  ElementGraph results;       // [batches, rows, columns].
  ElementGraph weights;       // [batches, depth, columns].
  std::vector<NodeId> terms;  // Of `weights`, one for each leaf of `results`.

  const Sym& columns() const { return results.extents[kColumnAxis]; }
};

// One for each group of the region's outputs, all of which must follow from its products. `shape` is that of
// their left operand.
std::vector<Epilogue> epiloguesOf(const Region& region, const Shape& shape);

}  // namespace nvf

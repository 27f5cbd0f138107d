// The one account of a kernel's shared memory. Planning checks its total, and lowering takes its offsets.
#pragma once

#include <map>

#include "scheduler/rows/tiling.h"

namespace nvf {

constexpr int64_t kWordBytes = 4;

// Of what a thread hands over for a reduction. `wide`: indices have 64 bits.
int64_t stateWords(const ElementGraph& graph, const Reduction& reduction, bool wide);

// Where an element lies in a tile. The rows that neighbouring threads read are skewed by a vector, to spread
// them over the banks.
Sym placeInTile(const Tiling& tiling, DataType dtype, const Sym& row, const Sym& column);

// Offsets are in bytes.
struct SharedMemory {
  // Where a pass's warps leave their states for each other.
  struct Table {
    int64_t offset;
    int64_t words;
  };

  SharedMemory(const ElementGraph& graph, const Tiling& tiling, bool wide, int64_t start = 0);
  // For the second kernel, which merges the partial results of the reductions of `level`.
  SharedMemory(const ElementGraph& graph, const Tiling& finishing, Level level, bool wide);

  std::map<NodeId, int64_t> staged;
  std::map<int, int64_t> staged_stores;
  std::map<int, Table> tables;  // By pass.
  int64_t scratch = 0;          // From here to the end, users give the memory back behind a barrier.
  int64_t bytes = 0;

 private:
  int64_t take(int64_t wanted);
  void mergeAcross(const Tiling& tiling, const Spread& along, int64_t words);
};

}  // namespace nvf

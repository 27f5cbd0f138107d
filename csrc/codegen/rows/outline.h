// The outline of a kernel of rows, of which each family uses some parts:
//
//   for each round of rows
//     fetch the row, if it is resident
//     for each pass
//       for each round of columns: fetch, then for each step and lane compute, reduce and store
//       the same for the elements that peeling left over
//       merge the reductions across threads
//     store what belongs to the row
//   store the columns' results, or their partial results
#pragma once

#include "codegen/rows/reduction_emitter.h"

namespace nvf {

// Where an outline meets the rest of its kernel.
struct OutlineEnds {
  const WorkspaceLayout* workspace = nullptr;  // For partial results.
  // For an outline that fills a skeleton's hole.
  std::function<Value(Emission&, const Node& leaf)> read_leaf;
  std::function<void(Emission&, const Value& term)> take_term;
  bool peers_have_started = false;  // The cluster has met before.
  std::string stores_if;            // Where several blocks compute the same rows.
};

Statement lowerOutline(KernelContext& kernel, const ElementGraph& graph, const Tiling& tiling,
                       const SharedMemory& shared, const OutlineEnds& ends);

// A kernel that is nothing but such code.
Kernel assemble(const std::string& name, KernelContext& context, const Tiling& tiling, const Sym& blocks,
                const SharedMemory& shared, Statement body);

}  // namespace nvf

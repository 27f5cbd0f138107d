// The second kernel of a split reduction, and the partial results that it reads.
#pragma once

#include <map>

#include "codegen/elements/indexer.h"
#include "scheduler/rows/tiling.h"

namespace nvf {

// For each reduction that is split, [partial][word of the state][element].
struct WorkspaceLayout {
  WorkspaceLayout(const ElementGraph& graph, Level level, std::vector<int> axes, Sym partials, bool wide);

  Sym bytes() const;

  Level level;            // Of the reductions that are split.
  std::vector<int> axes;  // The elements' axes.
  Sym partials;
  std::map<int, Sym> starts;  // In words, by reduction.
  Sym words;
};

Kernel lowerFinishing(const std::string& name, KernelContext context, const ElementGraph& graph,
                      const Tiling& tiling, const WorkspaceLayout& workspace);

}  // namespace nvf

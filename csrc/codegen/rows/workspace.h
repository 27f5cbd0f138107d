// Where the partial results of split reductions lie.
#pragma once

#include <map>

#include "scheduler/elements/element_graph.h"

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

}  // namespace nvf

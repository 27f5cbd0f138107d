#include "codegen/rows/workspace.h"

#include "scheduler/rows/shared_memory.h"

namespace nvf {

WorkspaceLayout::WorkspaceLayout(const ElementGraph& graph, Level level, std::vector<int> axes, Sym partials,
                                 bool wide)
    : level(level), axes(std::move(axes)), partials(std::move(partials)) {
  for (int reduction = 0; reduction < std::ssize(graph.reductions); ++reduction) {
    if (graph.reductions[reduction].level == level) {
      starts[reduction] = words;
      words += this->partials * stateWords(graph, graph.reductions[reduction], wide) *
               graph.count(axisBits(this->axes));
    }
  }
}

Sym WorkspaceLayout::bytes() const {
  return words * kWordBytes;
}

}  // namespace nvf

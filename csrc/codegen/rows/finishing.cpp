#include "codegen/rows/finishing.h"

#include "codegen/rows/outline.h"

namespace nvf {

Kernel lowerFinishing(const std::string& name, KernelContext context, const ElementGraph& graph,
                      const Tiling& tiling, const WorkspaceLayout& workspace) {
  for (const Store* store : graph.storesOf(workspace.level)) {
    context.signature.output(store->tensor);
  }
  const SharedMemory shared(graph, tiling, workspace.level, context.wide);
  Emission out(context, graph, tiling, shared);
  out.bind(tiling.rows, out.row);
  ReductionEmitter(out).mergePartials(workspace);
  out.elements.store(graph.storesOf(workspace.level), out.allZero({out.column.thread}));
  return assemble(name, context, tiling, blocksOf(tiling, graph), shared, std::move(out.code).finish());
}

}  // namespace nvf

// A kernel of rows: an outline for each of its spaces, and perhaps a second kernel that finishes a reduction.
#include "codegen/kind.h"
#include "codegen/rows/outline.h"
#include "errors.h"
#include "scheduler/rows/rows_plan.h"

namespace nvf {
namespace {

Kernel assemble(const std::string& name, KernelContext& context, const Tiling& tiling, const Sym& blocks,
                const SharedMemory& shared, Statement body) {
  if (shared.bytes > shared.scratch) {
    body.body.insert(
        body.body.begin(),
        {Statement::Kind::Line, concat("Word* const scratch = ", sharedAt("Word", shared.scratch), ";")});
  }
  return assemble({.name = name,
                   .blocks = blocks,
                   .threads = tiling.threads(),
                   .shared_bytes = shared.bytes,
                   .blocks_per_cluster = tiling.blocksPerCluster(),
                   .reversible = !tiling.splitsRows() && !tiling.rows.blocks},
                  context, tiling.blocks_per_multiprocessor, body);
}

// Each space takes the next range of blocks. Where there are several, none has shared memory.
Kernel lowerSpaces(const std::string& name, KernelContext context, const RowsPlan& plan,
                   const WorkspaceLayout* workspace) {
  for (const ElementGraph& space : plan.spaces) {
    for (const Store& store : space.stores) {
      if (workspace == nullptr || store.level != workspace->level) {
        context.signature.output(store.tensor);
      }
    }
  }
  const SharedMemory shared(plan.spaces.front(), plan.tilings.front(), context.wide);
  std::vector<BlockRange> ranges;
  ranges.reserve(plan.spaces.size());
  for (size_t i = 0; i < plan.spaces.size(); ++i) {
    ranges.push_back(
        {blocksOf(plan.tilings[i], plan.spaces[i]),
         lowerOutline(context, plan.spaces[i], plan.tilings[i], shared, {.workspace = workspace})});
  }
  BlockRange all = inTurn(std::move(ranges), context);
  return assemble(name, context, plan.tilings.front(), all.blocks, shared, std::move(all.body));
}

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

}  // namespace

template <>
LoweredKernels lowerKind(const RowsPlan& plan, const std::string& name, KernelContext& context) {
  if (!plan.finishing) {
    return {{lowerSpaces(name, context, plan, nullptr)}};
  }
  const WorkspaceLayout workspace(plan.spaces.front(), plan.tilings.front(), context.wide);
  return {{lowerSpaces(name, context, plan, &workspace),
           lowerFinishing(name + "_finish", context, plan.spaces.front(), *plan.finishing, workspace)},
          workspace.bytes()};
}

}  // namespace nvf

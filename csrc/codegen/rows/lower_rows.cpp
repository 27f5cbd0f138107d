// A kernel of rows: an outline for each of its spaces, and perhaps a second kernel that finishes a reduction.
#include "codegen/kind.h"
#include "codegen/rows/finishing.h"
#include "codegen/rows/outline.h"
#include "errors.h"
#include "scheduler/rows/rows_plan.h"

namespace nvf {
namespace {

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

WorkspaceLayout workspaceOf(const RowsPlan& plan, bool wide) {
  const ElementGraph& graph = plan.spaces.front();
  const Tiling& tiling = plan.tilings.front();
  return {graph, tiling.splitsRows() ? Level::Row : Level::Column, plan.finishing->rows.axes,
          blocksOf(tiling.splitsRows() ? tiling.columns : tiling.rows, graph), wide};
}

}  // namespace

template <>
LoweredKernels lowerKind(const RowsPlan& plan, const std::string& name, KernelContext& context) {
  if (!plan.finishing) {
    return {{lowerSpaces(name, context, plan, nullptr)}};
  }
  const WorkspaceLayout workspace = workspaceOf(plan, context.wide);
  return {{lowerSpaces(name, context, plan, &workspace),
           lowerFinishing(name + "_finish", context, plan.spaces.front(), *plan.finishing, workspace)},
          workspace.bytes()};
}

}  // namespace nvf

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
  Statement body;
  Sym blocks;
  for (size_t i = 0; i < plan.spaces.size(); ++i) {
    const Sym own = blocksOf(plan.tilings[i], plan.spaces[i]);
    Statement code = lowerOutline(context, plan.spaces[i], plan.tilings[i], shared, {.workspace = workspace});
    blocks += own;
    if (i + 1 == plan.spaces.size()) {
      body.body.push_back(std::move(code));
      continue;
    }
    const std::string count = own.isConstant() ? own.toString() : context.signature.size(own);
    body.body.push_back({.kind = Statement::Kind::If,
                         .text = "block < " + count,
                         .body = {std::move(code), {Statement::Kind::Line, "return;"}}});
    body.body.push_back({Statement::Kind::Line, concat("block -= ", count, ";")});
  }
  return assemble(name, context, plan.tilings.front(), blocks, shared, std::move(body));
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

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
#include "codegen/kind.h"
#include "codegen/rows/reduction_emitter.h"
#include "codegen/rows/staging.h"
#include "errors.h"
#include "scheduler/rows/rows_plan.h"

namespace nvf {
namespace {

class SpaceLowering {
 public:
  SpaceLowering(KernelContext& kernel, const ElementGraph& graph, const Tiling& tiling,
                const SharedMemory& shared, const WorkspaceLayout* workspace)
      : out_(kernel, graph, tiling, shared), graph_(graph), tiling_(tiling), workspace_(workspace) {}

  Statement run() && {
    reductions_.announceBlock();
    reductions_.declare(reductions_.select(Level::Column));
    const Sym rounds = graph_.windows ? roundsOfWindow() : roundsOf(tiling_.rows, graph_);
    staging_.beginRows();
    if (tiling_.rows.blocks) {
      reductions_.awaitPeers();
    }
    out_.row.round = out_.indexer.openLoop("row_round", rounds, tiling_.rows_in_flight);
    out_.bind(tiling_.rows, out_.row);
    lowerRow(rounds != 1);
    out_.code.close();
    staging_.endRows();
    if (graph_.hasReductions(Level::Column)) {
      out_.openStepLoop();
      reductions_.mergeColumns();
      if (graph_.windows) {
        out_.elements.store(graph_.storesOf(Level::Column), out_.allZero({out_.row.thread}));
      } else {
        reductions_.storeColumnPartials(*workspace_);
      }
      out_.code.close();
    }
    return std::move(out_.code).finish();
  }

 private:
  // The sections of a row.
  static constexpr int kVectors = 0;
  static constexpr int kEdges = 1;

  Sym roundsOfWindow() {
    const Windows& windows = *graph_.windows;
    const Sym length = ElementGraph::loadedIndex(windows.length, graph_.extents[windows.position] + 1);
    out_.elements.loadIndicesOf(length);
    return ceilDiv(length, tiling_.rows.threads);
  }

  void lowerRow(bool has_next) {
    out_.elements.beginSection(axesOf(tiling_.columns), kVectors);
    staging_.beginRow(has_next);
    for (int pass = 0; pass < graph_.passes(); ++pass) {
      staging_.beginPass(pass);
      reductions_.declare(reductions_.select(Level::Row, pass));
      out_.elements.beginSection(axesOf(tiling_.columns), kVectors);
      staging_.forEachStep(pass, [&] { lowerElements(pass, pass == 0); });
      if (tiling_.columns.head) {
        lowerEdges(pass);
      }
      if (pass == 0 && !tiling_.rows.blocks) {
        reductions_.awaitPeers();
      }
      reductions_.mergeRows(pass);
    }

    out_.indexer.setLanes(tiling_.rows.lanes);
    if (tiling_.splitsRows()) {
      reductions_.storeRowPartials(*workspace_);
    } else if (const auto stores = graph_.storesOf(Level::Row); !stores.empty()) {
      out_.elements.store(stores, out_.allZero({out_.column.thread, out_.column.block}));
    }
    out_.indexer.setLanes(tiling_.lanes());
  }

  void lowerEdges(int pass) {
    const Spread& columns = tiling_.columns;
    out_.elements.beginSection(axesOf(columns), kEdges);
    staging_.setActive(false);
    out_.indexer.setLanes(1);
    const Sym step = out_.indexer.openLoop("step", ceilDiv(Sym(2 * columns.lanes), columns.threads), 1);
    out_.bindEdge(columns, step * columns.threads + out_.column.thread, out_.column.block);
    // Only a few threads have an edge element, so the others skip the arithmetic too.
    out_.code.open({.kind = Statement::Kind::If, .text = out_.code.predicates(out_.code.depth()).back()});
    lowerElements(pass, false);
    out_.code.close();
    out_.code.close();
    out_.indexer.setLanes(tiling_.lanes());
    staging_.setActive(true);
  }

  void lowerElements(int pass, bool keep_values) {
    out_.elements.store(graph_.storesOf(Level::Element, pass), "", [&] {
      if (keep_values) {
        staging_.keepValues();
      }
      reductions_.addElements(reductions_.select(Level::Row, pass));
      reductions_.addElements(reductions_.select(Level::Column, pass));
    });
    reductions_.addVectors();
  }

  Emission out_;
  const ElementGraph& graph_;
  const Tiling& tiling_;
  const WorkspaceLayout* workspace_;
  Staging staging_{out_};
  ReductionEmitter reductions_{out_};
};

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
    Statement code = SpaceLowering(context, plan.spaces[i], plan.tilings[i], shared, workspace).run();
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

#include "codegen/rows/outline.h"

#include "codegen/kind.h"
#include "codegen/rows/staged_stores.h"
#include "codegen/rows/staging.h"
#include "errors.h"

namespace nvf {
namespace {

class Outline {
 public:
  Outline(KernelContext& kernel, const ElementGraph& graph, const Tiling& tiling, const SharedMemory& shared,
          const OutlineEnds& ends)
      : out_(kernel, graph, tiling, shared), graph_(graph), tiling_(tiling), ends_(ends) {}

  Statement run() && {
    divertStagedStores(out_);
    if (!ends_.peers_have_started) {
      reductions_.announceBlock();
    }
    if (ends_.workspace != nullptr && (ends_.workspace->level == Level::Column || tiling_.rows_fastest)) {
      // compileToCubin reads this line.
      out_.code.line("// All its blocks should run at once, so 96 bytes may spill.");
    }
    reductions_.declare(reductions_.select(Level::Column));
    const Sym rounds = graph_.windows ? roundsOfWindow() : roundsOf(tiling_.rows, graph_);
    staging_.beginRows();
    if (tiling_.rows.blocks && !ends_.peers_have_started) {
      reductions_.awaitPeers();
    }
    out_.row.round = out_.indexer.openLoop("row_round", rounds, tiling_.rows_in_flight);
    out_.bind(tiling_.rows, out_.row);
    provideLeaves();
    lowerRow(rounds != 1);
    out_.code.close();
    staging_.endRows();
    flushStagedStores(out_);
    if (graph_.hasReductions(Level::Column)) {
      out_.openStepLoop();
      reductions_.mergeColumns();
      if (graph_.windows) {
        out_.elements.store(graph_.storesOf(Level::Column), out_.allZero({out_.row.thread}));
      } else {
        reductions_.storeColumnPartials(*ends_.workspace);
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

  // Inside the row's scope, since a row past the end has only garbage.
  void provideLeaves() {
    for (const NodeId leaf : graph_.leaves()) {
      out_.elements.redirect(leaf, [this, leaf, row = out_.code.depth()] {
        const Value value = ends_.read_leaf(out_, graph_.nodes[leaf]);
        return Value{value.text, std::max(value.depth, row)};
      });
    }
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
      if (pass == 0 && !tiling_.rows.blocks && !ends_.peers_have_started) {
        reductions_.awaitPeers();
      }
      reductions_.mergeRows(pass);
    }

    out_.indexer.setLanes(tiling_.rows.lanes);
    if (tiling_.splitsRows()) {
      reductions_.storeRowPartials(*ends_.workspace);
    } else if (const auto stores = graph_.storesOf(Level::Row); !stores.empty()) {
      std::vector<std::string> conditions{out_.allZero({out_.column.thread, out_.column.block}),
                                          ends_.stores_if};
      std::erase(conditions, "");
      out_.elements.store(stores, join(conditions, " && "));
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
    // A skeleton may count on each leaf being read once.
    if (out_.indexer.lanes() > 1 && graph_.leaves().empty()) {
      out_.elements.packPairs(graph_.workOf(pass));
    }
    out_.elements.store(graph_.storesOf(Level::Element, pass), ends_.stores_if, [&] {
      if (keep_values) {
        staging_.keepValues();
      }
      if (graph_.term && graph_.nodes[*graph_.term].pass == pass) {
        ends_.take_term(out_, out_.elements.value(*graph_.term));
      }
      reductions_.addElements(reductions_.select(Level::Row, pass));
      reductions_.addElements(reductions_.select(Level::Column, pass));
    });
    reductions_.addVectors();
  }

  Emission out_;
  const ElementGraph& graph_;
  const Tiling& tiling_;
  const OutlineEnds& ends_;
  Staging staging_{out_};
  ReductionEmitter reductions_{out_};
};

}  // namespace

Statement lowerOutline(KernelContext& kernel, const ElementGraph& graph, const Tiling& tiling,
                       const SharedMemory& shared, const OutlineEnds& ends) {
  return Outline(kernel, graph, tiling, shared, ends).run();
}

Kernel assemble(const std::string& name, KernelContext& context, const Tiling& tiling, const Sym& blocks,
                const SharedMemory& shared, Statement body) {
  if (shared.bytes > shared.scratch) {
    body.body.insert(body.body.begin(),
                     line(concat("Word* const scratch = ", sharedAt("Word", shared.scratch), ";")));
  }
  return assemble({.name = name,
                   .blocks = blocks,
                   .threads = tiling.threads(),
                   .shared_bytes = shared.bytes,
                   .blocks_per_cluster = tiling.blocksPerCluster(),
                   .reversible = !tiling.splitsRows() && !tiling.rows.blocks},
                  context, tiling.blocks_per_multiprocessor, body);
}

}  // namespace nvf

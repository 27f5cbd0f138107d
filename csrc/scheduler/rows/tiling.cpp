#include "scheduler/rows/tiling.h"

#include <algorithm>
#include <array>
#include <ostream>

#include "errors.h"

namespace nvf {
namespace {

Sym tilesOf(const Spread& spread, const ElementGraph& graph) {
  const Sym tiles =
      ceilDiv(floorDiv(graph.count(axesOf(spread)), spread.lanes), spread.threads * spread.steps);
  return spread.head ? max(tiles, 1) : tiles;  // A run that is shorter than a vector still has its ends.
}

std::ostream& operator<<(std::ostream& out, const Spread& spread) {
  out << "axes [" << join(spread.axes) << "], " << spread.lanes << " lanes, " << spread.threads
      << " threads, " << spread.steps << " steps";
  return out << (spread.blocks ? concat(", ", *spread.blocks, " blocks") : "")
             << (spread.head ? ", peeled" : "");
}

}  // namespace

Sym blocksOf(const Spread& spread, const ElementGraph& graph) {
  return spread.blocks ? *spread.blocks : tilesOf(spread, graph);
}

Sym blocksOf(const Tiling& tiling, const ElementGraph& graph) {
  return graph.count(axisBits(tiling.groups)) * blocksOf(tiling.rows, graph) *
         blocksOf(tiling.columns, graph);
}

Sym roundsOf(const Spread& spread, const ElementGraph& graph) {
  return spread.blocks ? ceilDiv(tilesOf(spread, graph), *spread.blocks) : 1;
}

std::vector<NodeId> streamedLoads(const ElementGraph& graph, const Tiling& tiling) {
  const AxisSet rows = axesOf(tiling.rows);
  const AxisSet columns = axesOf(tiling.columns);
  const auto known_early = [&](NodeId index) {
    return graph.nodes[index].pass == 0 && (graph.nodes[index].axes & columns) == 0 && !tiling.rows_fastest;
  };
  std::vector<NodeId> loads;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const bool varies = (node.axes & columns) != 0 &&
                        (rows == 0 ? (node.axes & columns) == columns : (node.axes & rows) != 0);
    if (node.kind == Node::Kind::Load && varies &&
        std::ranges::all_of(graph.loadedIndicesOf(node), known_early)) {
      loads.push_back(id);
    }
  }
  return loads;
}

std::ostream& operator<<(std::ostream& out, const Tiling& tiling) {
  static constexpr std::array kResidences{"", "; turned in tiles", "; held in registers",
                                          "; held in shared memory", "; copied ahead to shared memory"};
  return out << (tiling.groups.empty() ? "" : concat("groups: axes [", join(tiling.groups), "]; "))
             << "rows: " << tiling.rows << (tiling.rows_fastest ? ", fastest" : "")
             << "; columns: " << tiling.columns << (tiling.clustered ? ", one cluster" : "")
             << kResidences.at(static_cast<size_t>(tiling.residence))
             << (tiling.table_elements > 0 ? "; combined in shared memory" : "")
             << (tiling.blocks_per_multiprocessor > 0
                     ? concat("; registers for ", tiling.blocks_per_multiprocessor, " blocks")
                     : "");
}

}  // namespace nvf

// The parameters of a kernel of rows. Every family fills in the same ones, and is a choice among them.
#pragma once

#include <algorithm>
#include <iosfwd>
#include <optional>
#include <vector>

#include "scheduler/elements/element_graph.h"

namespace nvf {

// How a group of axes, merged into one, is dealt out. From the inside: lanes make a vector, threads
// take neighbouring vectors, each thread takes `steps` of them at once, blocks take those tiles in
// turn, and a serial loop covers the rest.
struct Spread {
  std::vector<int> axes;  // Of the space, outermost first.
  int64_t lanes = 1;
  int64_t threads = 1;
  int64_t steps = 1;
  std::optional<Sym> blocks;  // None: as many as it takes, with no serial loop.
  // Elements before the first aligned vector, a function of the row. With it, vectors start there,
  // and both ends are done one element at a time.
  std::optional<Sym> head;
};

// How a thread's loads reach its arithmetic, and where a row waits between the passes over it.
enum class Residence {
  Reread,  // Nowhere: each pass loads it again.
  Tiles,   // The same, but accesses that lie across the rows are turned in shared memory.
  Registers,
  SharedMemory,
  SharedAhead,  // The same, while the block's next rows are copied in beside it.
};

struct Tiling {
  Spread rows;
  Spread columns;
  std::vector<int> groups;  // The graph's. Each has blocks of its own.
  // Whether rows, not columns, are fastest in memory, and so among lanes, threads and blocks.
  bool rows_fastest = false;
  // A row's blocks form a cluster. Otherwise they leave partial results to a second kernel.
  bool clustered = false;
  Residence residence = Residence::Reread;
  // How far a loop over rows is unrolled. If not at all, later rows are prefetched instead.
  int rows_in_flight = 1;
  // Values of the first pass that wait in registers too, since computing them again would cost more.
  std::vector<NodeId> kept;
  // The loads that go through shared memory, or that a skeleton fetches first.
  std::vector<NodeId> staged;
  // By number. They are turned in tiles, or else combined in a table of up to `table_elements` first.
  std::vector<int> staged_stores;
  int64_t table_elements = 0;
  int64_t transposed_lanes = 1;
  // The least that the compiler must leave registers for; 0 leaves it to the compiler.
  int64_t blocks_per_multiprocessor = 0;

  int64_t threads() const { return rows.threads * columns.threads; }
  int64_t lanes() const { return rows.lanes * columns.lanes; }
  const Spread& fast() const { return rows_fastest ? rows : columns; }
  const Spread& slow() const { return rows_fastest ? columns : rows; }
  int64_t blocksPerCluster() const { return clustered ? columns.blocks->constantTerm() : 1; }
  bool givesEachLaneAResult(Level level) const { return rows_fastest != (level == Level::Column); }
  bool isResident() const { return residence >= Residence::Registers; }
  bool isStashed() const { return residence >= Residence::SharedMemory; }
  bool turns(NodeId load) const {
    return residence == Residence::Tiles && std::ranges::count(staged, load) > 0;
  }
  bool stagesStore(int number) const { return std::ranges::count(staged_stores, number) > 0; }
  int64_t tileHeight() const { return rows.threads * rows.lanes; }
  int64_t tileWidth() const { return columns.threads * columns.steps; }
  bool splitsRows() const { return !clustered && columns.blocks && *columns.blocks != 1; }
};

inline AxisSet axesOf(const Spread& spread) {
  return axisBits(spread.axes);
}
// How many blocks, and how many rounds of the serial loop, a spread takes.
Sym blocksOf(const Spread& spread, const ElementGraph& graph);
Sym roundsOf(const Spread& spread, const ElementGraph& graph);

// Of the whole space: those of both spreads, for each group.
Sym blocksOf(const Tiling& tiling, const ElementGraph& graph);

// The loads that a thread issues for all its steps before it computes, and keeps if rows are resident:
// those that differ for each element, at addresses that are known by then.
std::vector<NodeId> streamedLoads(const ElementGraph& graph, const Tiling& tiling);

std::ostream& operator<<(std::ostream& out, const Tiling& tiling);

}  // namespace nvf

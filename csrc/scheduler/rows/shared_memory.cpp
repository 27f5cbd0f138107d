#include "scheduler/rows/shared_memory.h"

#include "scheduler/rows/problem.h"

namespace nvf {

int64_t stateWords(const ElementGraph& graph, const Reduction& reduction, bool wide) {
  const int64_t words = sizeOf(graph.nodes[reduction.input].dtype) / kWordBytes;
  if (Reduce::givesPosition(reduction.kind) && wide) {
    return 4;
  }
  return words * (reduction.kind == Reduce::Kind::Welford ? 3 : Reduce::givesPair(reduction.kind) ? 2 : 1);
}

Sym placeInTile(const Tiling& tiling, DataType dtype, const Sym& row, const Sym& column) {
  return row * tiling.tileWidth() + floorDiv(row, tiling.rows.lanes) * (kVectorBytes / sizeOf(dtype)) +
         column;
}

SharedMemory::SharedMemory(const ElementGraph& graph, const Tiling& tiling, bool wide, int64_t start) {
  take(start);
  const int64_t stash = tiling.lanes() * tiling.threads() * tiling.columns.steps *
                        (tiling.residence == Residence::SharedAhead ? 2 : 1);
  const auto tile = [&](DataType dtype) {
    return placeInTile(tiling, dtype, tiling.tileHeight(), 0).constantTerm();
  };
  for (const NodeId load : tiling.staged) {
    const DataType dtype = graph.nodes[load].dtype;
    staged[load] = take(sizeOf(dtype) * (tiling.isStashed() ? stash : tile(dtype)));
  }
  for (const int store : tiling.staged_stores) {
    const DataType dtype = graph.stores[store].tensor->dtype();
    staged_stores[store] = take(tiling.residence == Residence::Tiles
                                    ? sizeOf(dtype) * tile(dtype)
                                    : std::max(sizeOf(dtype), kWordBytes) * tiling.table_elements);
  }

  std::map<int, int64_t> words_of_pass;
  for (const Reduction& reduction : graph.reductions) {
    if (reduction.level == Level::Row && !tiling.rows_fastest &&
        tiling.columns.threads * tiling.blocksPerCluster() > kWarpSize) {
      words_of_pass[graph.nodes[reduction.input].pass] +=
          stateWords(graph, reduction, wide) * (tiling.threads() / kWarpSize) * tiling.blocksPerCluster();
    }
  }
  // Successive rows take turns at two tables, which saves a barrier between them.
  const int64_t turns = roundsOf(tiling.rows, graph).range().max > 1 ? 2 : 1;
  for (const auto& [pass, words] : words_of_pass) {
    tables[pass] = {take(words * kWordBytes * turns), words};
  }

  for (const Reduction& reduction : graph.reductions) {
    if (tiling.givesEachLaneAResult(reduction.level)) {
      mergeAcross(tiling, reduction.level == Level::Column ? tiling.rows : tiling.columns,
                  stateWords(graph, reduction, wide));
    }
  }
}

SharedMemory::SharedMemory(const ElementGraph& graph, const Tiling& finishing, Level level, bool wide) {
  for (const Reduction& reduction : graph.reductions) {
    mergeAcross(finishing, finishing.columns,
                reduction.level == level ? stateWords(graph, reduction, wide) : 0);
  }
}

int64_t SharedMemory::take(int64_t wanted) {
  bytes += ceilDiv(wanted, kVectorBytes) * kVectorBytes;
  return std::exchange(scratch, bytes);
}

// As mergeAcrossThreads needs it.
void SharedMemory::mergeAcross(const Tiling& tiling, const Spread& along, int64_t words) {
  const int64_t stride = tiling.threads() / along.threads;
  const int64_t writers = along.threads > 1 ? tiling.threads() / std::max(stride, kWarpSize) * stride : 0;
  bytes = std::max(bytes, scratch + writers * tiling.lanes() * words * kWordBytes);
}

}  // namespace nvf

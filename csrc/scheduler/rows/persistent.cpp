// Several passes over each row, which waits between them. Short rows are held in registers. Longer ones go to
// shared memory, in shares small enough that a multiprocessor holds several: one block then loads while
// another computes.
#include <algorithm>
#include <set>

#include "scheduler/rows/families.h"

namespace nvf {
namespace {

// How many blocks of a cluster share a row.
int64_t blocksForRow(const Problem& problem, int64_t row_bytes) {
  constexpr int64_t kSmallestShare = 8192;
  const DeviceProperties& device = problem.device;
  const bool few_rows =
      !problem.oracle.mayReach(problem.graph.count(problem.graph.rows()), device.multiprocessors);
  const int64_t share = roundDownToPowerOfTwo(device.shared_bytes_per_block / 3);
  const int64_t blocks = ceilDiv(row_bytes, few_rows ? std::min(share, kSmallestShare) : share);
  return std::min(problem.spread(roundUpToPowerOfTwo(blocks)), device.blocks_per_cluster);
}

// The costly values that the first pass computes and a later one uses.
std::vector<NodeId> worthKeeping(const ElementGraph& graph) {
  constexpr double kFewestInstructions = 20;
  const std::vector<bool> in_first_pass = graph.needed(graph.workOf(0));
  std::set<NodeId> reused;
  for (const Node& node : graph.nodes) {
    if (node.pass > 0 && node.kind != Node::Kind::Reduced) {
      reused.insert(node.operands.begin(), node.operands.end());
    }
  }
  std::vector<NodeId> kept;
  std::ranges::copy_if(reused, std::back_inserter(kept), [&](NodeId id) {
    const std::vector<bool> behind = graph.needed({id});
    double instructions = 0;
    for (size_t other = 0; other < behind.size(); ++other) {
      instructions += behind[other] && (graph.nodes[other].axes & graph.columns) != 0
                          ? instructionsOf(graph.nodes[other])
                          : 0;
    }
    return in_first_pass[id] && instructions >= kFewestInstructions;
  });
  kept.resize(std::min<size_t>(kept.size(), 2));
  return kept;
}

// Holds each row on chip, in a cluster if need be; failing that, or if its length drifts, reads it again
// for each pass.
Tiling residentRows(const Problem& problem) {
  constexpr int64_t kMostHeldBytes = 144;  // Of a thread, which has 256 in registers.
  const DeviceProperties& device = problem.device;
  Tiling tiling = reductionAxes(problem);
  Spread& columns = tiling.columns;
  const int64_t vector_bytes = problem.streamedBytes(tiling) * columns.lanes;
  const int64_t steps =
      problem.steps(std::clamp<int64_t>(64 / std::max(vector_bytes, kVectorBytes / 2), 2, 16));
  const int64_t most_threads = problem.threads(512);
  if (problem.drifts(columns)) {
    coverRow(columns, problem.expectedVectors(columns, most_threads * steps), steps, most_threads);
    columns.blocks = 1;
    fillBlock(tiling, problem, 128);
    limitRegisters(tiling, problem, 64);
    return tiling;
  }
  // Leaves room for the reductions' own use of shared memory.
  const int64_t shared_vectors =
      device.shared_bytes_per_block * 7 / 8 / vector_bytes / most_threads * most_threads;
  const int64_t vectors = problem.vectorBound(
      columns, std::max(device.blocks_per_cluster * shared_vectors, most_threads * steps) + 1);

  if (vectors <= most_threads * steps) {
    tiling.residence = Residence::Registers;
    // Narrow stores need neighbouring threads to fill sectors.
    coverRow(columns, vectors,
             columns.lanes <= 2 && vectors <= kWarpSize ? std::min<int64_t>(steps, 4) : steps, most_threads);
    // One step more, if two such blocks would leave a quarter of the registers idle, or a row as many slots.
    Spread deeper = columns;
    coverRow(deeper, vectors, steps + 1, most_threads);
    if ((3 * columns.threads > 2 * most_threads && 4 * columns.threads <= 3 * most_threads) ||
        (4 * deeper.threads * deeper.steps <= 3 * columns.threads * columns.steps &&
         deeper.steps * vector_bytes <= kMostHeldBytes)) {
      columns = deeper;
    }
    columns.blocks = 1;
    tiling.kept = worthKeeping(problem.graph);
    fillBlock(tiling, problem, columns.steps * vector_bytes < kVectorBytes ? 256 : 128);
    limitRegisters(tiling, problem, 64);
    return tiling;
  }
  const int64_t blocks = blocksForRow(problem, vectors * vector_bytes);
  const int64_t share = ceilDiv(vectors, blocks);
  columns.blocks = blocks;
  tiling.clustered = blocks > 1;
  if (share <= shared_vectors) {
    // The fewer blocks fit on a multiprocessor, the more threads each needs to keep it busy.
    const bool large = share * vector_bytes * 2 > device.shared_bytes_per_block;
    tiling.residence = Residence::SharedMemory;
    tiling.staged = problem.vectorLoads(tiling);
    // A cluster's merges cost each thread as much as several steps.
    columns.threads =
        large ? most_threads : problem.threads(tiling.clustered && share <= 10 * 256 ? 128 : 256);
    columns.steps = ceilDiv(share, columns.threads);
    limitRegisters(tiling, problem, 64);
  } else {
    columns.threads = most_threads;
    columns.steps = steps;
  }
  return tiling;
}

}  // namespace

// Contiguous rows: softmax and the row norms.
std::optional<Tiling> tileInnerPersistent(const Problem& problem) {
  const std::vector<int> columns = problem.axesAmong(problem.graph.columns);
  const bool innermost = std::equal(columns.rbegin(), columns.rend(), problem.axes.rbegin());
  return innermost ? std::optional(residentRows(problem)) : std::nullopt;
}

// Rows that are spread through memory: batch norm, and softmax over an outer axis.
std::optional<Tiling> tileOuterPersistent(const Problem& problem) {
  if (problem.columnsAreFastest()) {
    return residentRows(problem);  // A row is many contiguous runs.
  }
  Tiling tiling = reductionAxes(problem);
  const int64_t vector_bytes = problem.streamedBytes(tiling) * tiling.lanes();
  const int64_t steps = problem.steps(std::clamp<int64_t>(128 / vector_bytes, 1, 16));
  const int64_t room = problem.device.shared_bytes_per_block * 7 / 16;  // For two blocks and their merges.
  const int64_t side_by_side = threadsAcrossRows(problem, tiling);
  const int64_t in_registers = problem.threads(256) / side_by_side * steps;
  const int64_t in_shared = copiesInBackground(problem, tiling) ? room / (vector_bytes * side_by_side) : 0;
  const int64_t depth = problem.expectedVectors(tiling.columns, std::max(in_registers, in_shared) + 1);
  if (problem.drifts(tiling.columns) || depth > std::max(in_registers, in_shared)) {
    coverSpreadRows(tiling, problem, depth, steps, problem.threads(256));
    tiling.columns.steps = std::min(tiling.columns.steps, steps);
  } else if (depth <= in_registers) {
    coverSpreadRows(tiling, problem, depth, steps, problem.threads(256));
    tiling.residence = Residence::Registers;
  } else {
    coverSpreadRows(tiling, problem, depth, 1, problem.threads(256));
    tiling.residence = Residence::SharedMemory;
    tiling.staged = problem.vectorLoads(tiling);
  }
  return tiling;
}

}  // namespace nvf

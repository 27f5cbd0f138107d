// Reductions along rows and along columns in one read: a norm's backward with its weight gradients.
// A fixed number of blocks, or of clusters, loop over the rows. Each thread keeps the partial results of its
// own columns in registers, and a second kernel merges those of all blocks.
#include <algorithm>

#include "scheduler/rows/families.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {
namespace {

// Times are an H100's, for a layer norm's backward on 64M bfloat16 elements in rows of the given length.
constexpr int64_t kRegistersPerThread = 128;    // At 1024: 141 us, and 181 with 168 registers.
constexpr int64_t kRegistersForRow = 80;        // The rest are for addresses and arithmetic.
constexpr int64_t kReservedSharedBytes = 1024;  // The driver takes them for each block.

// For one step of a thread: a state for each lane of each column reduction.
int64_t stateRegisters(const Problem& problem, const Tiling& tiling) {
  int64_t bytes = 0;
  for (const Reduction& reduction : problem.graph.reductions) {
    const int64_t values = Reduce::givesPair(reduction.kind) ? 4 : 1;
    bytes +=
        reduction.level == Level::Column ? values * sizeOf(problem.graph.nodes[reduction.input].dtype) : 0;
  }
  return bytes * tiling.lanes() / 4;
}

// As many as stay on the device together, shared out among the groups.
void loopOverRows(Tiling& tiling, const Problem& problem) {
  const DeviceProperties& device = problem.device;
  const int64_t cluster = tiling.blocksPerCluster();
  tiling.blocks_per_multiprocessor =
      std::clamp<int64_t>(device.shared_bytes_per_block /
                              (SharedMemory(problem.graph, tiling, false).bytes + kReservedSharedBytes),
                          1, tiling.blocks_per_multiprocessor);
  // A cluster lies within one group of multiprocessors, so large ones leave some of each group idle. At
  // 65536: 177 us, 275 if all are counted, and 193 for three quarters.
  const int64_t multiprocessors = cluster > 2 ? device.multiprocessors * 7 / 8 : device.multiprocessors;
  const int64_t resident = multiprocessors * tiling.blocks_per_multiprocessor / cluster;
  tiling.rows.blocks = min(max(floorDiv(resident, problem.graph.count(problem.graph.groups)), 1),
                           blocksOf(tiling.rows, problem.graph));
}

// Small blocks wait less for each other, and fill the registers better. But each leaves partial results,
// which should be few beside the rows that it has read.
void chooseRowsOfBlock(Tiling& tiling, const Problem& problem, int64_t most_threads, int64_t registers) {
  constexpr int64_t kRowsForEachBlock = 160;
  const int64_t rows = problem.oracle.estimate(problem.graph.count(problem.graph.rows()));
  const auto resident_threads = [&](int64_t threads) {
    fillBlock(tiling, problem, threads);
    limitRegisters(tiling, problem, registers);
    return tiling.blocks_per_multiprocessor * tiling.threads();
  };
  int64_t chosen = tiling.clustered ? 1 : std::min<int64_t>(128, most_threads);
  const int64_t fullest = resident_threads(chosen);
  for (int64_t threads = 2 * chosen; threads <= most_threads && !tiling.clustered; threads *= 2) {
    resident_threads(chosen);
    const int64_t blocks = problem.device.multiprocessors * tiling.blocks_per_multiprocessor;
    chosen =
        rows < kRowsForEachBlock * blocks && 6 * resident_threads(threads) > 5 * fullest ? threads : chosen;
  }
  resident_threads(chosen);
}

// None if the row is too long.
std::optional<Tiling> fit(const Problem& problem, Tiling tiling, Residence residence, int64_t most_blocks) {
  const DeviceProperties& device = problem.device;
  const bool shared = residence == Residence::SharedAhead;
  const int64_t most_threads =
      std::min(device.threads_per_block,
               std::max(device.registers_per_multiprocessor / kRegistersPerThread, 2 * kWarpSize));
  const int64_t vector_bytes = problem.streamedBytes(tiling) * tiling.lanes();
  const int64_t per_step = stateRegisters(problem, tiling) + (shared ? 0 : ceilDiv(vector_bytes, 4));
  // Two rounds of rows, with room left for merging the columns' results. At 32768: 171 us, and 231 in half.
  const int64_t stash_steps = device.shared_bytes_per_block * 3 / 4 / (2 * vector_bytes * most_threads);
  const int64_t most_steps = std::min<int64_t>({kRegistersForRow / per_step, shared ? stash_steps : 16, 16});
  const int64_t capacity = most_blocks * most_threads * most_steps;
  const int64_t vectors = problem.vectorBound(tiling.columns, capacity + 1);
  if (vectors > capacity) {
    return std::nullopt;
  }

  const int64_t blocks = roundUpToPowerOfTwo(ceilDiv(vectors, most_threads * most_steps));
  const int64_t share = ceilDiv(vectors, blocks);
  // Where rows are copied ahead, more threads hide more than more steps do. At 1023, in registers, eight
  // steps take 178 us and four 241. At 13, four take 248, two 278 and eight 395.
  const int64_t steps = std::clamp<int64_t>(kRegistersForRow / per_step, 1,
                                            std::min(most_steps, problem.steps(shared ? 1 : 8)));
  coverRow(tiling.columns, share,
           std::max(share <= kWarpSize ? std::min<int64_t>(steps, 4) : steps, ceilDiv(share, most_threads)),
           most_threads);
  tiling.columns.blocks = blocks;
  tiling.clustered = blocks > 1;
  tiling.residence = residence;
  tiling.staged = shared ? problem.vectorLoads(tiling) : std::vector<NodeId>();
  chooseRowsOfBlock(
      tiling, problem, most_threads,
      std::clamp<int64_t>(tiling.columns.steps * per_step + kRegistersPerThread - kRegistersForRow, 64,
                          kRegistersPerThread));
  loopOverRows(tiling, problem);
  return tiling;
}

// As for a norm across the channels of an image. A thread adds up its lanes, and at the end its warp's.
std::optional<Tiling> fitSpreadRows(const Problem& problem, Tiling tiling) {
  constexpr int64_t kMostSteps = 12;
  const bool shared = copiesInBackground(problem, tiling);
  const int64_t vector_bytes = problem.streamedBytes(tiling) * tiling.lanes();
  const int64_t bytes_of_thread =
      shared ? problem.device.shared_bytes_per_block * 7 / 16 / problem.threads(512) : 128;
  const int64_t steps = problem.steps(std::clamp<int64_t>(bytes_of_thread / vector_bytes, 1, kMostSteps));
  const int64_t side_by_side = threadsAcrossRows(problem, tiling);
  const int64_t capacity = problem.threads(512) / side_by_side * steps;
  const int64_t depth = problem.vectorBound(tiling.columns, capacity + 1);
  if (depth > capacity) {
    return std::nullopt;
  }
  const int64_t threads = 2 * depth > capacity ? problem.threads(512) : problem.threads(256);
  coverSpreadRows(tiling, problem, depth, steps, threads);
  tiling.rows.threads = std::min(tiling.rows.threads, kWarpSize);
  tiling.residence = shared ? Residence::SharedAhead : Residence::Registers;
  tiling.staged = shared ? problem.vectorLoads(tiling) : std::vector<NodeId>();
  limitRegisters(tiling, problem, kRegistersPerThread);
  loopOverRows(tiling, problem);
  return tiling;
}

}  // namespace

std::optional<Tiling> tileInnerOuter(const Problem& problem) {
  if (!problem.graph.hasReductions(Level::Row)) {
    throw Refusal{"does not reduce along both rows and columns"};
  }
  if (!problem.axes.empty() && (problem.graph.groups & axisBit(problem.axes.back())) != 0) {
    throw Refusal{"reduces along rows and columns, neither of which is contiguous"};
  }
  const Tiling axes = reductionAxes(problem);
  std::optional<Tiling> tiling;
  if (axes.rows_fastest) {
    tiling = fitSpreadRows(problem, axes);
  } else {
    // Short rows need no copies ahead: many of them share a multiprocessor.
    if (copiesInBackground(problem, axes) &&
        problem.oracle.atLeast(problem.graph.count(problem.graph.columns), kWarpSize * axes.lanes() + 1)) {
      tiling = fit(problem, axes, Residence::SharedAhead, problem.device.blocks_per_cluster);
    }
    tiling = tiling ? tiling : fit(problem, axes, Residence::Registers, 1);
  }
  return tiling ? tiling : throw Refusal{"has more columns than a block can keep partial results for"};
}

}  // namespace nvf

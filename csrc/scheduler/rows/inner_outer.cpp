// Reductions along rows and along columns in one read: a norm's backward with its weight gradients.
// A fixed number of blocks, or of clusters, loop over the rows. Each thread keeps the partial results of its
// own columns in registers, and a second kernel merges those of all blocks.
#include <algorithm>

#include "scheduler/rows/families.h"

namespace nvf {
namespace {

// Times are an H100's, for a layer norm's backward on 64M bfloat16 elements in rows of the given length.
constexpr int64_t kRegistersPerThread = 128;  // At 1024: 141 us, and 181 with 168 registers.
constexpr int64_t kRegistersForRow = 80;      // The rest are for addresses and arithmetic.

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

// Copies to shared memory run in the background only for whole vectors at addresses that are known early.
// Short rows have no need of that: many of them share a multiprocessor.
bool worthFetchingAhead(const Problem& problem, const Tiling& tiling) {
  const ElementGraph& graph = problem.graph;
  const auto known_early = [&](NodeId load) { return graph.isAddressKnownAhead(graph.nodes[load]); };
  return tiling.lanes() > 1 && tiling.lanes() == problem.widestLanes(problem.axes.back()) &&
         problem.oracle.atLeast(graph.count(graph.columns), kWarpSize * tiling.lanes() + 1) &&
         std::ranges::all_of(streamedLoads(graph, tiling), known_early);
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
  // At 1024, three steps take 141 us and one 163. At 1023, in registers, eight take 178 and four 241. At 13,
  // four take 248, two 278 and eight 395.
  const int64_t steps = std::clamp<int64_t>(kRegistersForRow / per_step, 1,
                                            std::min(most_steps, problem.steps(shared ? 3 : 8)));
  coverRow(tiling.columns, share,
           std::max(share <= kWarpSize ? std::min<int64_t>(steps, 4) : steps, ceilDiv(share, most_threads)),
           most_threads);
  tiling.columns.blocks = blocks;
  tiling.clustered = blocks > 1;
  tiling.residence = residence;
  tiling.staged = shared ? problem.vectorLoads(tiling) : std::vector<NodeId>();
  // At 1024, blocks of 128 or 256 threads take 140 us, and of 512 145.
  fillBlock(tiling, problem, tiling.clustered ? 1 : std::min<int64_t>(256, most_threads));
  limitRegisters(tiling, problem,
                 shared ? kRegistersPerThread
                        : std::min(kRegistersPerThread,
                                   tiling.columns.steps * per_step + kRegistersPerThread - kRegistersForRow));

  // A cluster lies within one group of multiprocessors, so large ones leave some of each group idle. At
  // 65536: 177 us, 275 if all are counted, and 193 for three quarters.
  const int64_t multiprocessors = blocks > 2 ? device.multiprocessors * 7 / 8 : device.multiprocessors;
  const int64_t resident = std::max<int64_t>(multiprocessors * tiling.blocks_per_multiprocessor / blocks, 1);
  tiling.rows.blocks = min(resident, blocksOf(tiling.rows, problem.graph));
  return tiling;
}

}  // namespace

std::optional<Tiling> tileInnerOuter(const Problem& problem) {
  if (!problem.graph.hasReductions(Level::Row)) {
    throw Refusal{"does not reduce along both rows and columns"};
  }
  if (!problem.columnsAreFastest()) {
    throw Refusal{"has rows that are not contiguous"};
  }
  const Tiling axes = reductionAxes(problem);
  std::optional<Tiling> tiling;
  if (worthFetchingAhead(problem, axes)) {
    tiling = fit(problem, axes, Residence::SharedAhead, problem.device.blocks_per_cluster);
  }
  tiling = tiling ? tiling : fit(problem, axes, Residence::Registers, 1);
  return tiling ? tiling : throw Refusal{"has more columns than a block can keep partial results for"};
}

}  // namespace nvf

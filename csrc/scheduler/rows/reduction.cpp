// One pass that reduces inner, outer, mixed or all axes, with any elementwise work before and after.
// Where rows are too few to fill the device, several blocks share each, and a second kernel finishes.
#include <algorithm>

#include "scheduler/rows/families.h"

namespace nvf {
namespace {

// Shares each row among as many blocks as the device runs at once, if that leaves each enough to do.
void splitIfFew(Tiling& tiling, const Problem& problem, int64_t rounds_worth_a_kernel = 8) {
  const int64_t blocks_wanted = problem.device.multiprocessors * tiling.blocks_per_multiprocessor;
  tiling.columns.blocks = 1;
  const Sym row_blocks = blocksOf(tiling.rows, problem.graph);
  const Sym rounds = roundsOf(tiling.columns, problem.graph);
  SizeOracle& oracle = problem.oracle;
  if (!oracle.mayReach(rounds, rounds_worth_a_kernel + 1)) {
    return;
  }
  if (oracle.drifts(row_blocks) ? 2 * oracle.estimate(row_blocks) <= blocks_wanted &&
                                      oracle.estimate(rounds) > rounds_worth_a_kernel
                                : !oracle.atLeast(2 * row_blocks, blocks_wanted + 1)) {
    const Sym blocks = min(floorDiv(blocks_wanted, row_blocks), ceilDiv(rounds, 2));
    tiling.columns.blocks = oracle.drifts(row_blocks) ? max(blocks, 1) : blocks;
  }
}

// Whether each element comes from an address that is itself loaded. Each such read waits long, so they
// are best spread over many threads.
bool gathersEachElement(const Problem& problem) {
  const ElementGraph& graph = problem.graph;
  return !problem.axes.empty() && std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.kind == Node::Kind::Checked && (node.axes & axisBit(problem.axes.back())) != 0 &&
           (node.axes & graph.columns) == graph.columns;
  });
}

Tiling chooseInner(Tiling tiling, const Problem& problem) {
  const bool gathers = gathersEachElement(problem);
  if (gathers) {
    tiling.columns = {.axes = tiling.columns.axes};
  }
  const int64_t steps = gathers ? 1 : stepsInFlight(problem, tiling, 64);
  const int64_t most_threads = problem.threads(gathers ? 128 : 512);
  const int64_t vectors = problem.expectedVectors(tiling.columns, most_threads * steps);
  // Several reductions cost a short row more to merge across two warps than further steps cost one.
  const bool fits_a_warp = !gathers && problem.graph.reductions.size() > 1 && steps <= 2 &&
                           vectors <= 2 * steps * kWarpSize && vectors > steps * kWarpSize;
  coverRow(tiling.columns, vectors, fits_a_warp ? 2 * steps : steps, most_threads);
  fillBlock(tiling, problem, 128);
  limitRegisters(tiling, problem, 64);
  splitIfFew(tiling, problem, gathers ? 2 : 8);
  return tiling;
}

// For one element. The table's costs are not those of the quick functions.
double preciseInstructions(const ElementGraph& graph) {
  double instructions = 0;
  for (const Node& node : graph.nodes) {
    instructions += (node.axes & graph.columns) != 0 && !node.quick ? instructionsOf(node) : 0;
  }
  return instructions;
}

// All that a thread loads anew for each step down its columns: gathers too, and what its lanes share.
int64_t bytesOfStep(const Tiling& tiling, const Problem& problem) {
  constexpr int64_t kRegisterBytes = 4;
  const ElementGraph& graph = problem.graph;
  const AxisSet lane_axis = axisBit(problem.axes.back());
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    if (node.kind == Node::Kind::Load && (node.axes & graph.columns) != 0) {
      bytes +=
          std::max(sizeOf(node.dtype) * ((node.axes & lane_axis) != 0 ? tiling.lanes() : 1), kRegisterBytes);
    }
  }
  return bytes;
}

// The same tile in vectors of half the width. A thread then has half as many sums to keep and to merge.
void halveLanes(Tiling& tiling) {
  tiling.rows.lanes /= 2;
  tiling.rows.threads *= 2;
  tiling.columns.threads /= 2;
  tiling.columns.steps *= 2;
}

Tiling chooseOuter(Tiling tiling, const Problem& problem) {
  constexpr int64_t kRegisters = 80;
  constexpr int64_t kMoreRegisters = 128;
  // More would spill. A kernel that spills gets more registers, and its blocks no longer all run at once.
  constexpr int64_t kMostBytesInFlight = 192;
  constexpr double kMostForLongSteps = 60;  // Instructions. More hide the loads, and need the registers.
  const int64_t threads = problem.threads(256);
  // With so many operands, wide vectors would leave a thread one step.
  if (tiling.rows.lanes == 8 && problem.streamedBytes(tiling) > 8) {
    tiling.rows.lanes = 4;
  }
  const int64_t step_bytes = bytesOfStep(tiling, problem);
  const int64_t steps = std::min(
      stepsInFlight(problem, tiling, preciseInstructions(problem.graph) > kMostForLongSteps ? 64 : 128),
      problem.steps(roundDownToPowerOfTwo(
          std::max<int64_t>(kMostBytesInFlight / std::max<int64_t>(step_bytes, 1), 2))));
  // Short columns belong to one thread each. Long ones get the threads that are left when a block's
  // rows fill whole cache lines.
  const int64_t depth = problem.expectedVectors(tiling.columns, threads * steps);
  const int64_t row_threads = roundUpToPowerOfTwo(
      problem.expectedVectors(tiling.rows, std::min(problem.spread(64) / tiling.lanes(), threads / 2)));
  tiling.columns.threads = std::min(roundUpToPowerOfTwo(ceilDiv(depth, 2 * steps)), threads / row_threads);
  // To merge a column's threads costs as much as many elements, so they are few if rows fill the device.
  const int64_t resident = problem.device.multiprocessors * threads *
                           (problem.device.registers_per_multiprocessor / (kRegisters * threads));
  const int64_t vectors =
      problem.oracle.estimate(problem.graph.count(axesOf(tiling.rows))) / tiling.rows.lanes;
  while (tiling.columns.threads > 1 && depth < 8 * steps * tiling.columns.threads &&
         vectors * tiling.columns.threads / 2 >= resident * 9 / 10) {
    tiling.columns.threads /= 2;
  }
  tiling.columns.steps = std::min(steps, ceilDiv(depth, tiling.columns.threads));
  tiling.rows.threads = threads / tiling.columns.threads;
  const bool loads_much = 2 * step_bytes > kMostBytesInFlight;
  limitRegisters(tiling, problem, loads_much ? kMoreRegisters : kRegisters);
  splitIfFew(tiling, problem);
  if (tiling.splitsRows()) {
    if (tiling.rows.lanes == 8 && tiling.columns.threads > 1 && !loads_much) {
      halveLanes(tiling);
    }
  } else if (2 * threads <= problem.device.threads_per_block &&
             ceilDiv(vectors, tiling.rows.threads) <= problem.device.multiprocessors &&
             depth > 2 * tiling.columns.threads * tiling.columns.steps) {
    // Each block has a multiprocessor to itself.
    tiling.columns.threads *= 2;
    limitRegisters(tiling, problem, kMoreRegisters);
  }
  return tiling;
}

// For operands that disagree on whether rows or columns are contiguous.
std::optional<Tiling> chooseTiled(const Problem& problem) {
  const std::vector<int> rows = problem.axesAmong(problem.graph.rows());
  const std::vector<int> columns = problem.axesAmong(problem.graph.columns);
  const auto follows_rows = [&](const Access& access) {
    return problem.isMajor(access) && access.strides[rows.back()] == 1 &&
           std::abs(access.strides[columns.back()]) > 1;
  };
  if (rows.empty() || columns.empty() || std::ranges::none_of(problem.accesses, follows_rows)) {
    return std::nullopt;
  }
  std::optional<Tiling> tiling = turningTiles(problem, rows, columns, 128);
  if (tiling) {
    limitRegisters(*tiling, problem, 96);
    splitIfFew(*tiling, problem);
  }
  return tiling;
}

}  // namespace

std::optional<Tiling> tileReduction(const Problem& problem) {
  if (std::optional<Tiling> tiled = chooseTiled(problem)) {
    return tiled;
  }
  const Tiling tiling = reductionAxes(problem);
  return tiling.rows_fastest ? chooseOuter(tiling, problem) : chooseInner(tiling, problem);
}

Tiling finishingTiling(const Problem& problem, const std::vector<int>& kept, const Sym& partials) {
  Tiling tiling{.rows = {.axes = kept}, .columns = {.blocks = 1}, .rows_fastest = true};
  const int64_t threads = std::min<int64_t>(512, problem.device.threads_per_block);
  const int64_t for_one_result = roundUpToPowerOfTwo(ceilDiv(std::min(partials.range().max, threads), 4));
  // Small blocks spread few results over the device. For many they would start too slowly.
  const bool are_many = problem.oracle.estimate(problem.graph.count(axisBits(kept))) >=
                        threads * problem.device.multiprocessors;
  const int64_t row_threads = are_many ? std::max<int64_t>(threads / for_one_result, 8)
                                       : roundUpToPowerOfTwo(problem.expectedVectors(tiling.rows, 8));
  tiling.columns.threads = std::clamp(for_one_result, ceilDiv(kWarpSize, row_threads), threads / row_threads);
  tiling.rows.threads = row_threads;
  return tiling;
}

}  // namespace nvf

#include "scheduler/product/skinny_tiling.h"

#include <cmath>
#include <numeric>

#include "scheduler/rows/problem.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {
namespace {

constexpr int64_t kLoadsInFlight = 8;
constexpr int64_t kMostLeftElements = 128;  // That a thread holds in a round.
constexpr int64_t kMostSums = 4096;  // Of a tile. Joining more takes longer than reading their weights.

int64_t lanesDividing(const Sym& extent, int64_t lanes, SizeOracle& oracle) {
  // Each narrower width that is asked about would be one more runtime for dynamic sizes.
  return extent.isConstant()                ? std::gcd(extent.constantTerm(), lanes)
         : oracle.isMultiple(extent, lanes) ? lanes
                                            : 1;
}

int64_t rowsOfTile(const TensorView& left, SizeOracle& oracle) {
  const Sym& rows = left.shape()[1];
  const int64_t most = isHalf(left.dtype()) ? 64 : 8;
  if (rows.isConstant()) {
    return ceilDiv(rows.constantTerm(), ceilDiv(rows.constantTerm(), most));
  }
  return most > 8 && oracle.atLeast(rows, 9) ? oracle.upperBoundUpTo(rows, most) : 8;
}

// The largest load decides which way vectors go, and how many weights 16 bytes are.
SkinnyPatch patchFor(const Epilogue& epilogue, const SkinnyProblem& problem, int64_t outputs) {
  const ElementGraph& graph = epilogue.weights;
  SizeOracle& oracle = problem.oracle;
  const int64_t size = sizeOf(problem.left.dtype());
  SkinnyPatch patch{.leaves = std::ssize(epilogue.terms), .bytes_per_weight = static_cast<double>(size)};
  if (const std::vector<Access> loads = accessesOf(graph, oracle); !loads.empty()) {
    const Access& largest = *std::ranges::max_element(loads, {}, &Access::bytes);
    const auto bytes_along = [&](int axis) {
      constexpr int64_t kProbe = 8;
      const auto offset_at = [&](int64_t place) {
        return oracle.estimate(
            withAxesAt(largest.offset, ~AxisSet{0}, [&](int each) { return each == axis ? place : 0; }));
      };
      const int64_t moved = std::abs(offset_at(kProbe) - offset_at(0)) * largest.elementBytes();
      return moved == 0 ? INFINITY : static_cast<double>(moved) / kProbe;
    };
    patch.lanes_across = bytes_along(kColumnAxis) < bytes_along(kRowAxis);
    constexpr double kSectorBytes = 32;
    patch.bytes_per_weight = std::min({bytes_along(kColumnAxis), bytes_along(kRowAxis), kSectorBytes});
  }
  const int64_t widest = roundDownToPowerOfTwo(std::llround(kVectorBytes / patch.bytes_per_weight));
  if (patch.lanes_across) {
    const int64_t most = outputs > 2 ? outputs : 8;
    patch.width = std::clamp<int64_t>(widest / roundUpToPowerOfTwo(ceilDiv(patch.leaves, 2)), 2, most);
    patch.depth = 4;
    patch.lanes = lanesDividing(epilogue.columns(), patch.width, oracle);
  } else {
    patch.width = roundDownToPowerOfTwo(outputs / patch.leaves);
    patch.depth = std::clamp<int64_t>(widest, kVectorBytes / size, 4 * kVectorBytes / size);
    patch.lanes = lanesDividing(graph.extents[kRowAxis], patch.depth, oracle);
  }
  return patch;
}

double bytesOfStep(const SkinnyPatch& patch) {
  return static_cast<double>(patch.leaves * patch.width * patch.depth) * patch.bytes_per_weight;
}

// Tiles start narrow, with all of a block's warps along the depth.
void spreadWarps(SkinnyTiling& tiling, const SkinnyProblem& problem, bool prepares_left) {
  const DeviceProperties& device = problem.device;
  SkinnyLaunch& launch = tiling.launch;
  int64_t warp_columns = 1;
  int64_t step_depth = 1;
  for (const SkinnyPatch& patch : tiling.patches) {
    warp_columns = std::max(warp_columns, 8 * patch.leaves * patch.width);
    step_depth = std::max(step_depth, 4 * patch.depth);
  }
  const auto steps_of_warp = [&] {
    return problem.oracle.estimate(problem.left.shape()[2]) / (launch.parts() * launch.blocks * step_depth);
  };
  const int64_t most_blocks =
      std::min(DeviceProperties::kPortableClusterBlocks, roundDownToPowerOfTwo(device.blocks_per_cluster));
  const int64_t enough_blocks = Leaning::shifted(device.multiprocessors * 9 / 10, problem.leaning.spread);
  const int64_t most_bytes = device.shared_bytes_per_block / 3;

  // Each block reads the left operand again, which should be a small part of what it reads.
  const auto should_widen = [&] {
    const int64_t blocks = problem.blocksOf(tiling);
    const bool left_is_dear =
        warp_columns * launch.warps_across < std::min(4 * launch.rows, kMostSums / launch.rows);
    const bool can_spare_blocks = blocks * (prepares_left ? 1 : most_blocks) >= 2 * enough_blocks;
    return steps_of_warp() == 0 || tiling.sharedBytes() > most_bytes || (left_is_dear && can_spare_blocks) ||
           (prepares_left && blocks >= 16 * enough_blocks);
  };
  while (launch.parts() > 1 && should_widen()) {
    launch.warps_across *= 2;
  }
  while (launch.blocks < most_blocks && problem.blocksOf(tiling) < enough_blocks && steps_of_warp() >= 4) {
    launch.blocks *= 2;
  }
  // One small block on each multiprocessor would not keep enough loads in flight.
  if (problem.blocksOf(tiling) <= device.multiprocessors && steps_of_warp() >= 8 &&
      2 * launch.warps * kWarpSize <= device.threads_per_block && 2 * tiling.sharedBytes() <= most_bytes) {
    launch.warps *= 2;
  }
}

// Once the launch is settled.
void chooseRounds(SkinnyTiling& tiling, size_t epilogue, const SkinnyProblem& problem) {
  SkinnyPatch& patch = tiling.patches[epilogue];
  const Sym& depth = problem.left.shape()[2];
  patch.steps = 1;
  const int64_t steps = ceilDiv(problem.oracle.estimate(depth), tiling.roundDepth(epilogue));
  const int64_t loads =
      Leaning::shifted(kLoadsInFlight, problem.leaning.steps - (tiling.launch.resident_blocks > 2 ? 1 : 0));
  const int64_t for_weights = std::llround(static_cast<double>(loads * kVectorBytes) / bytesOfStep(patch));
  const int64_t for_left = kMostLeftElements / patch.depth / ceilDiv(tiling.launch.rows, 8);
  const int64_t rounds = ceilDiv(steps, std::clamp<int64_t>(std::min(for_weights, for_left), 1, loads));
  patch.steps = ceilDiv(steps, rounds);
  patch.exact = exactQuotient(depth, tiling.roundDepth(epilogue)) &&
                exactQuotient(problem.epilogues[epilogue].columns(), tiling.tileColumns(epilogue));
}

}  // namespace

int64_t SkinnyTiling::sharedBytes() const {
  int64_t words = 0;
  for (size_t i = 0; i < patches.size(); ++i) {
    const int64_t inbox = launch.blocks > 1 ? launch.rows * tileColumns(i) : 0;
    words =
        std::max(words, patches[i].leaves * (launch.parts() * launch.rows * (tileColumns(i) + 8) + inbox));
  }
  return words * kWordBytes;
}

int64_t SkinnyProblem::clustersOf(const SkinnyTiling& tiling, size_t epilogue) const {
  return oracle.estimate(tiling.clustersOf(epilogue, left.shape(), epilogues[epilogue].columns()));
}

int64_t SkinnyProblem::blocksOf(const SkinnyTiling& tiling) const {
  int64_t clusters = 0;
  for (size_t i = 0; i < epilogues.size(); ++i) {
    clusters += clustersOf(tiling, i);
  }
  return clusters * tiling.launch.blocks;
}

SkinnyTiling tileSkinny(const SkinnyProblem& problem, bool prepares_left) {
  SkinnyTiling tiling{{.rows = rowsOfTile(problem.left, problem.oracle),
                       .warps = std::min<int64_t>(8, problem.device.threads_per_block / kWarpSize),
                       .warps_across = 1,
                       .blocks = 1,
                       .left_lanes = kVectorBytes / sizeOf(problem.left.dtype())}};
  SkinnyLaunch& launch = tiling.launch;
  for (const Epilogue& epilogue : problem.epilogues) {
    // With more rows, each of their fragments should serve more columns.
    tiling.patches.push_back(patchFor(epilogue, problem, launch.rows <= 8 ? 2 : 4));
    launch.left_lanes = std::min(launch.left_lanes, tiling.patches.back().depth);
  }
  launch.left_lanes = lanesDividing(problem.left.shape()[2], launch.left_lanes, problem.oracle);
  spreadWarps(tiling, problem, prepares_left);
  // Narrow weights take instructions to unpack, and other warps must keep memory busy meanwhile.
  const bool unpacks = tiling.patches[0].bytes_per_weight < 2 && launch.rows <= 8 && !prepares_left;
  const bool has_many_blocks = problem.blocksOf(tiling) >= 4 * problem.device.multiprocessors;
  launch.resident_blocks = launch.warps > 8 ? 1 : unpacks && has_many_blocks ? 4 : 2;
  for (size_t i = 0; i < problem.epilogues.size(); ++i) {
    chooseRounds(tiling, i, problem);
  }
  return tiling;
}

double estimateMicroseconds(const SkinnyProblem& problem, const SkinnyTiling& tiling, bool prepares_left) {
  constexpr double kRoundMicroseconds = 0.6;
  constexpr double kFinishingRowMicroseconds = 0.07;
  constexpr double kSpeedOfL2 = 1.6;  // Against that of memory.
  const SkinnyLaunch& launch = tiling.launch;
  const DeviceProperties& device = problem.device;
  const auto depth = static_cast<double>(problem.oracle.estimate(problem.left.shape()[2]));
  const auto rows = static_cast<double>(launch.rows);
  double through_l2 = 0;
  double instructions = 0;
  double rounds = 0;
  for (size_t i = 0; i < problem.epilogues.size(); ++i) {
    const SkinnyPatch& patch = tiling.patches[i];
    const auto clusters = static_cast<double>(problem.clustersOf(tiling, i));
    const double places = clusters * static_cast<double>(tiling.tileColumns(i)) * depth;
    const auto leaves = static_cast<double>(patch.leaves);
    through_l2 += places * leaves * patch.bytes_per_weight;
    through_l2 +=
        prepares_left ? 0 : clusters * depth * rows * static_cast<double>(sizeOf(problem.left.dtype()));
    double each = leaves * (isHalf(problem.left.dtype()) ? rows / 12 : 1.5 * rows);
    for (const Node& node : problem.epilogues[i].weights.nodes) {
      const bool is_load = node.kind == Node::Kind::Load;
      each += is_load ? 16 / static_cast<double>(patch.lanes) : instructionsOf(node) / 2;
    }
    instructions += places * each;
    rounds = std::max(rounds, std::ceil(depth / static_cast<double>(tiling.roundDepth(i))));
  }
  std::vector<ElementGraph> spaces;
  for (const Epilogue& epilogue : problem.epilogues) {
    spaces.insert(spaces.end(), {epilogue.weights, epilogue.results});
  }
  const double bytes = std::max(
      {leastBytes(spaces, problem.oracle), through_l2 / kSpeedOfL2, instructions / kInstructionsPerByte});
  const double waves =
      std::ceil(static_cast<double>(problem.blocksOf(tiling) * launch.warps * kWarpSize) /
                (0.5 * static_cast<double>(device.multiprocessors * device.threads_per_multiprocessor)));
  // With more rows, their fragments take the registers that loads of weights would wait in.
  const double more_rows = std::max(rows - 8, 0.0);
  const double slowing = 1 + std::pow(more_rows / 64, 2);
  return slowing * std::max(bytes / device.bytes_per_microsecond, (rounds + 1) * waves * kRoundMicroseconds) +
         more_rows * kFinishingRowMicroseconds;
}

}  // namespace nvf

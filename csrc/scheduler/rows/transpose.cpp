// Elementwise work whose operands disagree on the fastest axis. Blocks take tiles, and the
// operands that lie the other way are turned in shared memory.
#include <algorithm>
#include <numeric>

#include "scheduler/rows/families.h"

namespace nvf {
namespace {

// As between an image's pixels. Tiles of so few colours would be read without vectors.
constexpr int64_t kLongestDirectStride = 4;

// Whether it is large, contiguous along `axis` and strided along `other`, and can be turned. A store can be
// only where a block has one tile.
bool liesAlong(const Problem& problem, const Access& access, int axis, int other) {
  const ElementGraph& graph = problem.graph;
  const bool can_turn = access.load ? graph.loadedIndicesOf(graph.nodes[*access.load]).empty()
                                    : graph.reductions.empty() && !access.tensor->definition()->is<Scatter>();
  return can_turn && problem.isMajor(access) && access.strides[axis] == 1 &&
         std::abs(access.strides[other]) > kLongestDirectStride;
}

}  // namespace

// Rows are the axes inside the one along which a large access is contiguous, and columns the rest.
std::optional<Tiling> tileTranspose(const Problem& problem) {
  const std::vector<int>& axes = problem.axes;
  for (const Access& access : problem.accesses) {
    const auto other =
        std::ranges::find_if(axes, [&](int axis) { return liesAlong(problem, access, axis, axes.back()); });
    if (other != axes.end()) {
      return turningTiles(problem, {other + 1, axes.end()}, {axes.begin(), other + 1}, 256);
    }
  }
  return std::nullopt;
}

std::optional<Tiling> turningTiles(const Problem& problem, std::vector<int> rows, std::vector<int> columns,
                                   int64_t most_threads) {
  constexpr int64_t kShortestSide = 16;
  Tiling tiling{.rows = {.axes = std::move(rows)},
                .columns = {.axes = std::move(columns)},
                .rows_fastest = true,
                .residence = Residence::Tiles};
  int64_t widest = 0;
  for (const Access& access : problem.accesses) {
    if (liesAlong(problem, access, tiling.columns.axes.back(), tiling.rows.axes.back())) {
      access.load ? tiling.staged.push_back(*access.load) : tiling.staged_stores.push_back(access.store);
      widest = std::max(widest, access.elementBytes());
    }
  }
  const auto exceeds = [&](const Spread& spread, int64_t length) {
    return problem.oracle.mayReach(problem.graph.count(axesOf(spread)), length + 1);
  };
  // With few rows, a warp's loads fill their sectors anyway.
  if (widest == 0 || !exceeds(tiling.rows, kShortestSide)) {
    return std::nullopt;
  }
  const int64_t side = widest > 4 || problem.device.threads_per_block < 256 ? 32 : 64;
  int64_t width = side;
  if (!exceeds(tiling.columns, kShortestSide)) {
    if (!problem.graph.reductions.empty() || !exceeds(tiling.columns, kLongestDirectStride)) {
      return std::nullopt;
    }
    width = exceeds(tiling.columns, kShortestSide / 2) ? kShortestSide : kShortestSide / 2;
  }

  Spread turned = tiling.columns;
  problem.vectorize(tiling.rows, false);
  problem.vectorize(turned, false);
  tiling.transposed_lanes = turned.lanes;
  const int64_t threads =
      std::min({problem.threads(most_threads), side * side / std::max(tiling.rows.lanes, turned.lanes)});
  tiling.rows.threads = std::min(side * side / width / tiling.rows.lanes, threads);
  tiling.columns.threads = threads / tiling.rows.threads;
  tiling.columns.steps = width / tiling.columns.threads;
  const int64_t bytes = (std::ssize(tiling.staged) + std::ssize(tiling.staged_stores)) *
                        (tiling.tileHeight() * width * widest + tiling.rows.threads * kVectorBytes);
  // A reduction needs shared memory of its own too.
  return bytes <= problem.device.shared_bytes_per_block * 3 / 4 ? std::optional(tiling) : std::nullopt;
}

}  // namespace nvf

// Elementwise work whose operands disagree on the fastest axis. Blocks take square tiles, and the
// operands that lie the other way are turned in shared memory.
#include <algorithm>
#include <numeric>

#include "scheduler/rows/families.h"

namespace nvf {
namespace {

// Whether it is large, contiguous along `axis` and strided along `other`, and can be turned. A store can be
// only where a block has one tile.
bool liesAlong(const Problem& problem, const Access& access, int axis, int other) {
  // As between an image's pixels. Tiles of so few colours would be read without vectors.
  constexpr int64_t kLongestDirectStride = 4;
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
      return squareTiles(problem, {other + 1, axes.end()}, {axes.begin(), other + 1}, 256);
    }
  }
  return std::nullopt;
}

std::optional<Tiling> squareTiles(const Problem& problem, std::vector<int> rows, std::vector<int> columns,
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
  const int64_t side = widest > 4 || problem.device.threads_per_block < 256 ? 32 : 64;
  const int64_t bytes =
      (std::ssize(tiling.staged) + std::ssize(tiling.staged_stores)) * side * (side * widest + kVectorBytes);
  const auto fills_tiles = [&](const Spread& spread) {
    return problem.oracle.mayReach(problem.graph.count(axesOf(spread)), kShortestSide + 1);
  };
  // A reduction needs shared memory of its own too.
  if (bytes == 0 || bytes > problem.device.shared_bytes_per_block * 3 / 4 || !fills_tiles(tiling.rows) ||
      !fills_tiles(tiling.columns)) {
    return std::nullopt;
  }

  Spread turned = tiling.columns;
  problem.vectorize(tiling.rows, false);
  problem.vectorize(turned, false);
  tiling.transposed_lanes = turned.lanes;
  const int64_t threads =
      std::min({problem.threads(most_threads), side * side / std::max(tiling.rows.lanes, turned.lanes)});
  tiling.rows.threads = side / tiling.rows.lanes;
  tiling.columns.threads = threads / tiling.rows.threads;
  tiling.columns.steps = side / tiling.columns.threads;
  return tiling;
}

}  // namespace nvf

#include "scheduler/rows/problem.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace nvf {

Problem::Problem(const ElementGraph& graph, const DeviceProperties& device, SizeOracle& oracle,
                 Leaning leaning)
    : graph(graph), device(device), oracle(oracle), leaning(leaning), accesses(accessesOf(graph, oracle)) {
  const auto rank = [&](const Access& access) {
    const bool elementwise_store = graph.reductions.empty() && !access.load;
    return std::pair(elementwise_store, access.bytes);
  };
  std::ranges::stable_sort(accesses, std::greater(), rank);
  sortAxes();
}

// The first access that tells two axes apart orders them.
void Problem::sortAxes() {
  const auto compare = [&](int a, int b) {
    for (const Access& access : accesses) {
      const int64_t first = std::abs(access.strides[a]);
      const int64_t second = std::abs(access.strides[b]);
      if (first != 0 && second != 0 && first != second) {
        return first <=> second;
      }
    }
    return std::strong_ordering::equal;
  };
  for (int axis = 0; axis < std::ssize(graph.extents); ++axis) {
    if (graph.extents[axis] != 1) {
      axes.insert(std::ranges::find_if(axes, [&](int other) { return std::is_lt(compare(other, axis)); }),
                  axis);
    }
  }
}

std::vector<int> Problem::axesAmong(AxisSet set) const {
  std::vector<int> among = axes;
  std::erase_if(among, [&](int axis) { return (set & axisBit(axis)) == 0; });
  return among;
}

size_t Problem::collapsibleAxes(const Sym& value, const std::vector<int>& group) const {
  size_t count = std::min<size_t>(group.size(), 1);
  for (; count < group.size(); ++count) {
    const int inner = group[group.size() - count];
    const Sym& outer = graph.coordinates[group[group.size() - count - 1]];
    const Sym merged = graph.coordinates[inner] + outer * graph.extents[inner];
    if (value.substitute(outer, 0).substitute(graph.coordinates[inner], merged) != value) {
      break;
    }
  }
  return count;
}

int64_t Problem::gathersAlong(AxisSet set) const {
  const auto moves = [&](NodeId index) { return (graph.nodes[index].axes & set) != 0; };
  return std::ranges::count_if(graph.nodes, [&](const Node& node) {
    return node.kind == Node::Kind::Load && std::ranges::any_of(graph.loadedIndicesOf(node), moves);
  });
}

bool Problem::isBoundByStore(int axis) const {
  const auto is_small = [&](const Access& access) {
    return !access.load || 2 * access.bytes <= accesses.front().bytes;
  };
  return graph.reductions.empty() && !graph.stores.empty() && accesses.front().strides[axis] == 1 &&
         std::ranges::all_of(accesses, is_small);
}

int64_t Problem::widestLanes(int axis) const {
  // A lane keeps registers for each of its gathers.
  const int64_t most_lanes = gathersByLane(axis, 4) >= 16 ? 1 : gathersByLane(axis, 8) >= 4 ? 4 : 8;
  int64_t narrowest = kVectorBytes;
  int64_t widest = 1;
  for (const Access& access : accesses) {
    if (isMajor(access) && access.strides[axis] == 1) {
      narrowest = std::min(narrowest, access.elementBytes());
      widest = std::max(widest, access.elementBytes());
    }
  }
  // Lanes that all read the same elements share those loads.
  const auto is_still = [&](const Access& access) { return !isMajor(access) || access.strides[axis] == 0; };
  narrowest = std::ranges::all_of(accesses, is_still) ? 4 : narrowest;
  // A store of two vectors fills half of each sector with either, which shows if the loads are smaller.
  narrowest = isBoundByStore(axis) ? accesses.front().elementBytes() : narrowest;
  return Leaning::shifted(std::min({most_lanes, kVectorBytes / narrowest, 2 * kVectorBytes / widest}),
                          leaning.lanes);
}

void Problem::vectorize(Spread& spread, bool may_peel) const {
  if (spread.axes.empty()) {
    return;
  }
  spread.lanes = widestLanes(spread.axes.back());
  if (spread.lanes == 1) {
    return;
  }
  // Vectors follow a store if one is large, since unaligned loads cost less than unaligned stores.
  const auto contiguous = [&](const Access& access) {
    return isMajor(access) && access.strides[spread.axes.back()] == 1;
  };
  auto leader = std::ranges::find_if(
      accesses, [&](const Access& access) { return contiguous(access) && !access.load; });
  leader = leader != accesses.end() ? leader : std::ranges::find_if(accesses, contiguous);
  if (leader == accesses.end()) {
    spread.lanes = std::gcd(graph.extents[spread.axes.back()].constant().value_or(1), spread.lanes);
    return;
  }

  const size_t run_axes = collapsibleAxes(leader->offset, spread.axes);
  const Sym run = graph.count(axesOf({.axes = {spread.axes.end() - run_axes, spread.axes.end()}}));
  const Sym row_start = withAxesAt(leader->offset, axesOf(spread), [](int) { return 0; });
  const bool peelable =
      may_peel && run_axes == spread.axes.size() && leader->tensor->layout.alignment == kVectorBytes;
  const bool whole_vectors = oracle.isMultiple(run, spread.lanes);
  if (whole_vectors && (!peelable || oracle.isMultiple(row_start, spread.lanes))) {
    return;
  }
  // The ends cost each pass over a row again.
  const int64_t fewest_vectors = graph.passes() == 1 && !graph.reductions.empty() ? 8 : 16;
  if (peelable && oracle.mayReach(run, fewest_vectors * spread.lanes + 1)) {
    spread.head = mod(-row_start, spread.lanes);
  } else if (!whole_vectors) {
    // Each narrower width that is asked about would be one more runtime for dynamic sizes.
    spread.lanes = run.isConstant() ? std::gcd(run.constantTerm(), spread.lanes) : 1;
  }
}

std::vector<NodeId> Problem::vectorLoads(const Tiling& tiling) const {
  // What all lanes share is one element, not a vector. They share nothing if a vector may leave its run.
  const Spread& fast = tiling.fast();
  const auto is_shared = [&](const Node& load) {
    return fast.lanes > 1 && (load.axes & axisBit(fast.axes.back())) == 0 && !fast.head &&
           oracle.isMultiple(graph.extents[fast.axes.back()], fast.lanes);
  };
  std::vector<NodeId> loads = streamedLoads(graph, tiling);
  std::erase_if(loads, [&](NodeId load) { return is_shared(graph.nodes[load]); });
  return loads;
}

int64_t Problem::streamedBytes(const Tiling& tiling) const {
  int64_t bytes = 0;
  for (const NodeId load : vectorLoads(tiling)) {
    bytes += sizeOf(graph.nodes[load].dtype);
  }
  return std::max<int64_t>(bytes, 1);
}

int64_t Problem::vectorBound(const Spread& spread, int64_t limit) const {
  return std::max<int64_t>(
      oracle.upperBoundUpTo(graph.count(axesOf(spread)), limit * spread.lanes) / spread.lanes, 1);
}

int64_t Problem::expectedVectors(const Spread& spread, int64_t limit) const {
  constexpr int64_t kFewestElements = 512;  // At fewer the launch takes longer than the work.
  if (!drifts(spread)) {
    return vectorBound(spread, limit);
  }
  const int64_t elements = std::max(oracle.estimate(graph.count(axesOf(spread))), kFewestElements);
  return std::min(roundUpToPowerOfTwo(elements) / spread.lanes, limit);
}

}  // namespace nvf

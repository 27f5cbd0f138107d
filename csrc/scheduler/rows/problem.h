// An element graph as the schedulers see it: its memory accesses, and its axes in memory order.
#pragma once

#include <bit>
#include <vector>

#include "scheduler/plan.h"
#include "scheduler/rows/tiling.h"

namespace nvf {

constexpr int64_t kWarpSize = 32;

class Problem {
 public:
  Problem(const ElementGraph& graph, const DeviceProperties& device, SizeOracle& oracle,
          Leaning leaning = {});

  const ElementGraph& graph;
  const DeviceProperties& device;
  SizeOracle& oracle;
  const Leaning leaning;

  // The largest first; among equals, an elementwise kernel's stores and a reduction's loads.
  std::vector<Access> accesses;
  // Outermost first, without those of extent 1.
  std::vector<int> axes;

  // A family's usual choices, as the leaning and the device have them.
  int64_t threads(int64_t usual) const {
    return std::min(Leaning::shifted(usual, leaning.threads), device.threads_per_block);
  }
  int64_t steps(int64_t usual) const { return Leaning::shifted(usual, leaning.steps); }
  int64_t registers(int64_t usual) const { return Leaning::shifted(usual, leaning.registers); }
  int64_t spread(int64_t usual) const { return Leaning::shifted(usual, leaning.spread); }

  std::vector<int> axesAmong(AxisSet set) const;
  bool columnsAreFastest() const { return axes.empty() || (graph.columns & axisBit(axes.back())) != 0; }
  // Whether it moves enough of the kernel's bytes to matter.
  bool isMajor(const Access& access) const { return access.bytes * 16 >= accesses.front().bytes; }
  // How many of the innermost of `group` act as one axis in `value`.
  size_t collapsibleAxes(const Sym& value, const std::vector<int>& group) const;

  // How many loads go through an index that moves along one of these axes.
  int64_t gathersAlong(AxisSet set) const;
  // Those that each lane of a vector along `axis` makes for itself. All do, if it may leave its run.
  int64_t gathersByLane(int axis, int64_t lanes) const {
    return gathersAlong(oracle.estimate(graph.extents[axis]) % lanes == 0 ? axisBit(axis) : axisBits(axes));
  }
  // The most lanes worth having along `axis`.
  int64_t widestLanes(int axis) const;
  // Sets the lanes of the fastest spread, and its head if it must and may be peeled.
  void vectorize(Spread& spread, bool may_peel) const;
  // The streamedLoads that differ between lanes.
  std::vector<NodeId> vectorLoads(const Tiling& tiling) const;
  // What those move for one element, at least 1.
  int64_t streamedBytes(const Tiling& tiling) const;
  // A bound on the spread's count of vectors: exact for static sizes, else a size class.
  int64_t vectorBound(const Spread& spread, int64_t limit) const;
  // The same for a kernel that loops over any count. One that drifts gets no guard.
  int64_t expectedVectors(const Spread& spread, int64_t limit) const;
  bool drifts(const Spread& spread) const { return oracle.drifts(graph.count(axesOf(spread))); }

 private:
  void sortAxes();
  // Whether it is elementwise, and its largest store lies along `axis` and moves twice as much as any load.
  bool isBoundByStore(int axis) const;
};

inline int64_t ceilDiv(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}
inline int64_t roundUpToPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}
inline int64_t roundDownToPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}

}  // namespace nvf

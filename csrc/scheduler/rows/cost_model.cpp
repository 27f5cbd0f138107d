// How long a tiling takes, well enough to tell which of two ways to cut a graph is better.
#include "scheduler/rows/families.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "scheduler/elements/puller.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {
namespace {

constexpr double kMemoryLatencyMicroseconds = 0.7;
constexpr double kCachedShare = 0.15;       // What reading a byte again from a cache costs.
constexpr double kSlowdownIfEvicted = 1.2;  // Blocks that go over such long rows twice use memory poorly.
constexpr double kShareThatSaturatesMemory = 0.65;  // Of the multiprocessors.

// A strided access moves whole sectors, though caches win some of that back.
double wasteOf(const Access& access, const Tiling& tiling) {
  if (tiling.fast().axes.empty() ||
      (access.load ? tiling.turns(*access.load) : tiling.stagesStore(access.store))) {
    return 1;
  }
  return static_cast<double>(
      std::clamp<int64_t>(std::abs(access.strides[tiling.fast().axes.back()]), 1, access.load ? 4 : 8));
}

double bytesMoved(const Problem& problem, const Tiling& tiling, const std::vector<int>& passes_using) {
  struct Reads {
    double total = 0;
    double largest = 0;
  };
  std::map<const TensorView*, Reads> reads;
  double bytes = 0;
  for (const Access& access : problem.accesses) {
    const bool is_reread = access.load && !tiling.isResident();
    const double moved =
        access.bytes * wasteOf(access, tiling) * (is_reread ? std::max(passes_using[*access.load], 1) : 1);
    if (access.load) {
      reads[access.tensor].total += moved;
      reads[access.tensor].largest = std::max(reads[access.tensor].largest, moved);
    } else {
      bytes += moved;
    }
  }
  // A later pass finds its rows in L2 only if those of all running blocks fit.
  double distinct = 0;
  for (const auto& [tensor, read] : reads) {
    distinct += std::min(read.total, bytesOf(*tensor, problem.oracle));
  }
  const DeviceProperties& device = problem.device;
  const int64_t running = device.multiprocessors * device.threads_per_multiprocessor / 2 / tiling.threads();
  const auto blocks = static_cast<double>(problem.oracle.estimate(blocksOf(tiling, problem.graph)));
  const bool is_evicted = !tiling.isResident() && problem.graph.passes() > 1 &&
                          distinct * std::min(static_cast<double>(running) / blocks, 1.0) >
                              static_cast<double>(device.cache_bytes);
  for (const auto& [tensor, read] : reads) {
    const double fresh = std::min(read.total, std::max(bytesOf(*tensor, problem.oracle), read.largest));
    bytes += fresh + (read.total - fresh) * (is_evicted ? 1 : kCachedShare);
  }
  return is_evicted ? kSlowdownIfEvicted * bytes : bytes;
}

// The columns' partial results are written and read.
double workspaceBytes(const Problem& problem, const Tiling& tiling) {
  const ElementGraph& graph = problem.graph;
  const int64_t sums =
      graph.windows ? 0 : std::ranges::count(graph.reductions, Level::Column, &Reduction::level);
  return sums == 0 ? 0
                   : static_cast<double>(problem.oracle.estimate(*tiling.rows.blocks *
                                                                 graph.count(graph.columns | graph.groups)) *
                                         sums * 2 * kWordBytes);
}

// Atomics on one cache line take turns, and lines share the slices of L2.
double atomicsMicroseconds(const Problem& problem, const Tiling& tiling) {
  constexpr double kLineBytes = 128;
  constexpr double kMostLinesAtOnce = 64;
  constexpr double kTurnMicroseconds = 0.001;
  double total = 0;
  for (const Access& access : problem.accesses) {
    if (!access.load && problem.graph.stores[access.store].combination() &&
        !tiling.stagesStore(access.store)) {
      const Store& store = problem.graph.stores[access.store];
      const auto values = static_cast<double>(problem.oracle.estimate(storedElements(store.tensor)->numel()));
      const bool in_vectors = !tiling.fast().axes.empty() && access.strides[tiling.fast().axes.back()] == 1;
      total += values / static_cast<double>(in_vectors ? 2 * tiling.lanes() : 1) * kTurnMicroseconds /
               std::clamp(bytesOf(*store.tensor, problem.oracle) / kLineBytes, 1.0, kMostLinesAtOnce);
    }
  }
  return total;
}

}  // namespace

double estimateMicroseconds(const Problem& problem, const Tiling& tiling) {
  const ElementGraph& graph = problem.graph;
  const auto estimate = [&](const Sym& value) { return static_cast<double>(problem.oracle.estimate(value)); };
  std::vector<int> passes_using(graph.nodes.size());
  for (int pass = 0; pass < graph.passes(); ++pass) {
    const std::vector<bool> used = graph.needed(graph.workOf(pass));
    std::ranges::transform(passes_using, used, passes_using.begin(), std::plus());
  }
  // What is the same for a whole row is computed once by each thread, and for all lanes once for each vector.
  const AxisSet lane_axis = tiling.fast().axes.empty() ? 0 : axisBit(tiling.fast().axes.back());
  const double per_thread =
      estimate(roundsOf(tiling.columns, graph) * tiling.columns.steps * tiling.columns.lanes);
  double instructions = 0;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const bool once_a_window = graph.windows && (node.axes & axisBit(graph.windows->position)) == 0;
    const double share = once_a_window ? 1.0 / tiling.lanes() / estimate(roundsOf(tiling.rows, graph))
                         : (node.axes & axesOf(tiling.columns)) == 0 ? 1.0 / per_thread
                         : (node.axes & lane_axis) == 0              ? 1.0 / tiling.lanes()
                                                                     : 1;
    instructions += instructionsOf(node) * share * passes_using[id];
  }

  const double blocks = estimate(blocksOf(tiling, graph));
  const double busy = std::min(blocks / static_cast<double>(problem.device.multiprocessors), 1.0);
  const double bandwidth = problem.device.bytes_per_microsecond;
  const double memory = (bytesMoved(problem, tiling, passes_using) + workspaceBytes(problem, tiling)) /
                        (bandwidth * std::min(busy / kShareThatSaturatesMemory, 1.0));
  const double compute = instructions * estimate(graph.points()) / (kInstructionsPerByte * bandwidth * busy);
  const double round_trips = estimate(roundsOf(tiling.rows, graph) * roundsOf(tiling.columns, graph)) *
                             (tiling.isResident() ? 1 : graph.passes());
  return std::max({memory, compute, round_trips * kMemoryLatencyMicroseconds,
                   atomicsMicroseconds(problem, tiling)}) +
         0.1 * std::min(memory, compute);
}

}  // namespace nvf

// Elementwise work, with any slice, pad, cat, reshape, gather, scatter or random value in it.
#include <algorithm>
#include <numeric>

#include "scheduler/rows/families.h"

namespace nvf {
namespace {

// How many of the innermost axes act as one for every address and condition.
size_t commonRun(const Problem& problem) {
  size_t count = problem.axes.size();
  const auto limit = [&](const Sym& value) {
    count = std::min(count, problem.collapsibleAxes(value, problem.axes));
  };
  for (const Access& access : problem.accesses) {
    limit(access.offset);
  }
  for (const Node& node : problem.graph.nodes) {
    std::ranges::for_each(node.condition.clauses(), limit);
  }
  return count;
}

// Whether the runs along `inner` are whole vectors, and start at one in the largest output.
bool rowsAreAligned(const Problem& problem, const std::vector<int>& inner, int64_t lanes) {
  const Access& store = problem.accesses.front();
  Sym start = store.offset;
  for (const int axis : inner) {
    start = start.substitute(problem.graph.coordinates[axis], 0);
  }
  return problem.oracle.isMultiple(problem.graph.count(axesOf({.axes = inner})), lanes) &&
         (store.strides[inner.back()] != 1 || problem.oracle.isMultiple(start, lanes));
}

// For one element, of the small tensors that are read a vector at a time, such as a norm's statistics.
int64_t parameterBytes(const Problem& problem) {
  int64_t bytes = 0;
  for (const Access& access : problem.accesses) {
    const bool shared = access.load && problem.graph.isAddressKnownAhead(problem.graph.nodes[*access.load]);
    bytes += shared && !problem.isMajor(access) && access.strides[problem.axes.back()] == 1
                 ? access.elementBytes()
                 : 0;
  }
  return bytes;
}

// In one run of the parameters, if those are many bytes.
std::optional<int64_t> vectorsOfParameters(const Problem& problem) {
  if (problem.axes.empty() || parameterBytes(problem) < 8) {
    return std::nullopt;
  }
  const std::optional<int64_t> run = problem.graph.extents[problem.axes.back()].constant();
  const int64_t lanes = problem.widestLanes(problem.axes.back());
  return run && *run % lanes == 0 ? std::optional(*run / lanes) : std::nullopt;
}

// Many gathers keep a thread's loads in flight by themselves. Repeated, they fill its registers.
int64_t mostSteps(const Problem& problem, const Tiling& tiling, int64_t usual = 4) {
  if (problem.gathersAlong(axisBits(problem.axes)) >= 16) {
    return problem.steps(1);
  }
  return problem.steps(problem.gathersByLane(problem.axes.back(), tiling.lanes()) >= 4 ? 2 : usual);
}

// Operands that are broadcast along some axes, but too large for L1, could cost L2 more than the rest costs
// memory. A thread's steps then go along those axes, so that it reads such operands once for all.
std::optional<Tiling> stepAlongRepeats(const Problem& problem, int64_t threads) {
  constexpr int64_t kFewestRepeats = 8;
  constexpr int64_t kFewestBytes = 8;  // For one element.
  const int fastest = problem.axes.back();
  AxisSet repeats = axisBits(problem.axes);
  int64_t bytes = 0;
  double all_bytes = 0;
  for (const Access& access : problem.accesses) {
    // Not by its strides, which are 0 along a loaded index too.
    const AxisSet moves_along = problem.graph.axesOf(access.offset);
    if (access.load && access.strides[fastest] == 1 && !problem.axesAmong(~moves_along).empty() &&
        access.bytes > static_cast<double>(problem.device.shared_bytes_per_block)) {
      repeats &= ~moves_along;
      bytes += access.elementBytes();
      all_bytes += access.bytes;
    }
  }
  // The compiler would repeat a function with branches, such as a sine, in each step.
  const auto is_repeated_call = [&](const Node& node) {
    return (node.axes & axisBit(fastest)) != 0 && (node.axes & repeats) == 0 && instructionsOf(node) >= 20;
  };
  if (bytes < kFewestBytes || std::ranges::any_of(problem.graph.nodes, is_repeated_call) ||
      problem.oracle.estimate(problem.graph.count(repeats)) < kFewestRepeats) {
    return std::nullopt;
  }
  Tiling tiling{.rows = {.axes = problem.axesAmong(~repeats), .threads = threads},
                .columns = {.axes = problem.axesAmong(repeats)},
                .rows_fastest = true};
  problem.vectorize(tiling.rows, false);
  // The blocks of the next steps come too late to find large operands in L2.
  const int64_t steps = 4 * all_bytes > static_cast<double>(problem.device.cache_bytes) ? 8 : 4;
  tiling.columns.steps = std::min(stepsInFlight(problem, tiling, 128), mostSteps(problem, tiling, steps));
  limitRegisters(tiling, problem, 96);
  return tiling.lanes() == problem.widestLanes(fastest) && tiling.columns.steps > 1 ? std::optional(tiling)
                                                                                    : std::nullopt;
}

}  // namespace

// A thread reads its parameters once for all its steps, if a block spans whole runs of them.
int64_t pointWiseThreads(const Problem& problem) {
  constexpr int64_t kMostThreads = 320;
  const int64_t usual = problem.threads(128);
  const std::optional<int64_t> vectors = vectorsOfParameters(problem);
  const int64_t whole = vectors ? std::lcm(*vectors, kWarpSize) : usual;
  return whole <= problem.threads(kMostThreads) ? std::max(usual / whole, int64_t{1}) * whole : usual;
}

Tiling tilePointWise(const Problem& problem, int64_t threads) {
  Tiling tiling{.columns = {.axes = problem.axes, .threads = threads}};
  if (problem.axes.empty()) {
    return tiling;
  }
  const int64_t resident_threads = problem.device.multiprocessors * problem.device.threads_per_multiprocessor;
  // Searches gain nothing from vectors, and without them no total needs a kernel of its own.
  if (std::ranges::count(problem.graph.nodes, Node::Kind::Searched, &Node::kind) > 0) {
    tiling.columns.steps = problem.oracle.estimate(problem.graph.points()) > resident_threads ? 4 : 1;
    return tiling;
  }

  if (const std::optional<Tiling> along_repeats = stepAlongRepeats(problem, threads)) {
    return *along_repeats;
  }

  // The space is one flat run, unless vectors would straddle long rows, or miss their alignment. Then each
  // row is peeled by itself, and what belongs to a row is read once for a whole vector.
  const auto inner = problem.axes.end() - commonRun(problem);
  const Sym run = problem.graph.count(axesOf({.axes = {inner, problem.axes.end()}}));
  const int64_t lanes = problem.widestLanes(problem.axes.back());
  const bool by_rows = inner != problem.axes.begin() &&
                       !rowsAreAligned(problem, {inner, problem.axes.end()}, lanes) &&
                       problem.oracle.mayReach(run, kWarpSize * lanes + 1);
  if (by_rows) {
    tiling.rows.axes.assign(problem.axes.begin(), inner);
    tiling.columns.axes.assign(inner, problem.axes.end());
  }
  problem.vectorize(tiling.columns, true);

  // Several loads in flight for each thread, once there are threads enough to fill the device.
  // More of them also share the parameters that a thread reads.
  if (problem.oracle.estimate(problem.graph.points()) >= 2 * resident_threads * tiling.lanes()) {
    const std::optional<int64_t> period = vectorsOfParameters(problem);
    const int64_t bytes_in_flight = period && threads % *period == 0 ? 64 : 32;
    tiling.columns.steps =
        std::min(stepsInFlight(problem, tiling, bytes_in_flight), mostSteps(problem, tiling));
  }
  if (by_rows) {
    // One step more is better than a second, nearly idle block.
    const int64_t most_steps = tiling.columns.steps + 1;
    const int64_t vectors = problem.expectedVectors(tiling.columns, threads * most_steps + 1);
    if (vectors <= threads * most_steps) {
      const int64_t enough = std::max(roundUpToPowerOfTwo(ceilDiv(vectors, most_steps)), kWarpSize);
      tiling.columns.threads = threads % enough == 0 ? enough : threads;
      tiling.columns.steps = ceilDiv(vectors, tiling.columns.threads);
    }
    tiling.rows.threads = threads / tiling.columns.threads;
  }
  limitRegisters(tiling, problem, 64);
  return tiling;
}

}  // namespace nvf

// What every kind of kernel tells the segmenter.
#pragma once

#include <algorithm>
#include <concepts>
#include <ostream>

#include "scheduler/device_properties.h"
#include "scheduler/elements/costs.h"
#include "scheduler/elements/region.h"

namespace nvf {

struct Plan {
  const char* scheduler;  // As reports name it.
  std::vector<ElementGraph> spaces;
  double microseconds = 0;   // With its launches.
  int64_t shared_bytes = 0;  // Exact, for 32-bit indices.
  // Its launch overlaps the kernel before it. The compiler then may not move loads as freely.
  bool starts_early = false;

  // What ATen would take for an op of this kind with its operands in memory, where that may be the faster
  // way.
  static std::optional<double> libraryMicroseconds(const Expr&, const DeviceProperties&, const SizeOracle&) {
    return std::nullopt;
  }
};

// For tuning: how far a kind departs from its own choices, each in powers of two. It heeds those that mean
// something to it.
struct Leaning {
  int lanes = 0;      // Of a vector.
  int steps = 0;      // Loads that a thread has in flight.
  int threads = 0;    // Of a block.
  int registers = 0;  // Of a thread.
  int spread = 0;     // Blocks that share one result, or results that share one block.

  static int64_t shifted(int64_t usual, int by) {
    return by >= 0 ? usual << by : std::max<int64_t>(usual >> -by, 1);
  }
};

template <typename Kind>
concept KernelKind = std::derived_from<Kind, Plan> &&
    requires(const Region& region, const DeviceProperties& device, SizeOracle& oracle, std::ostream& out,
             Kind plan) {
  // Whether the region has an op that only this kind computes.
  { Kind::matches(region) } -> std::same_as<bool>;
  // Best first. Throws a Refusal if there is none.
  { Kind::candidates(region, device, oracle) } -> std::same_as<std::vector<Kind>>;
  out << plan;
};

// A kind whose candidates also take a Leaning.
template <typename Kind>
concept LeaningKind = requires(const Region& region, const DeviceProperties& device, SizeOracle& oracle) {
  Kind::candidates(region, device, oracle, Leaning());
};

}  // namespace nvf

// How the threads of a block, or of a cluster, sort one row.
#pragma once

#include <optional>

#include "ir/nodes.h"
#include "scheduler/device_properties.h"
#include "symbolic/size_oracle.h"

namespace nvf {

constexpr int64_t kLongestForNetwork = 4096;

struct SortMethod {
  bool by_radix;       // Else by a network.
  int64_t item_bytes;  // Of a key with its position.
  int64_t items;       // For each thread.
  int64_t threads;
  int64_t blocks = 1;
  int64_t ranks = 0;  // A network orders only so many of the first: a power of two.

  int64_t capacity() const { return blocks * threads * items; }
  // What a row takes of each block's shared memory, as the skeletons lay it out.
  int64_t sharedBytes() const;
  double instructionsPerItem(DataType key) const;
};

// None if no cluster holds a row.
std::optional<SortMethod> methodFor(const Expr& sort, const DeviceProperties& device, SizeOracle& oracle);

}  // namespace nvf

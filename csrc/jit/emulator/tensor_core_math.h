// What a warp's tensor-core instructions give each of its lanes.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "jit/emulator/interface.h"

namespace nvf::emulator {

// mma.m16n8k16.
void multiplyFragments(std::span<void* const> lanes);

struct TileRows {
  unsigned* tiles;
  const void* row;
};
// ldmatrix.x4.
void loadTileRows(std::span<void* const> lanes, bool transposes);

struct StoredRows {
  const unsigned* tiles;
  void* row;
};
// stmatrix.x4.
void storeTileRows(std::span<void* const> lanes);

// The wgmma instructions that a warp has started. Until it waits for them their sums hold poison, and their
// operands in shared memory must stay as they are. Both functions throw Fault.
class ProductsInFlight {
 public:
  // `warp` is the place in its group.
  void start(std::span<void* const> lanes, int warp, std::span<const char> shared);
  void land(std::span<const char> shared);
  bool empty() const { return sums_.empty(); }

 private:
  uint16_t read(std::span<const char> shared, uint64_t descriptor, size_t line, size_t k, bool down);

  std::map<float*, std::vector<float>> sums_;
  std::vector<std::pair<size_t, uint16_t>> reads_;
};

}  // namespace nvf::emulator

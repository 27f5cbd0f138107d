#include "scheduler/sort/sort_method.h"

#include <cmath>

#include "scheduler/rows/problem.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {
namespace {

// They take at most half of 64 registers.
int64_t itemsPerThread(int64_t item_bytes) {
  return std::min<int64_t>(32 * kWordBytes / item_bytes, 16);
}

SortMethod network(int64_t key_bytes, int64_t length) {
  const int64_t item_bytes = std::max(2 * key_bytes, kWordBytes);
  const int64_t items = std::min(itemsPerThread(item_bytes), roundUpToPowerOfTwo(length));
  return {false, item_bytes, items, roundUpToPowerOfTwo(length) / items};
}

SortMethod radix(int64_t key_bytes, int64_t length, int64_t rows, const DeviceProperties& device) {
  constexpr int64_t kMostThreadsOfTwoBlocks =
      512;  // On one multiprocessor, so that one works while one waits.
  constexpr int64_t kFewestThreadsWorthHalving = 256;
  const int64_t item_bytes = 2 * std::max(key_bytes, kWordBytes);
  SortMethod method{true, item_bytes, itemsPerThread(item_bytes)};
  for (;; method.blocks *= 2) {
    method.threads = ceilDiv(length, method.blocks * method.items * kWarpSize) * kWarpSize;
    const bool crowded = method.threads > std::min(kMostThreadsOfTwoBlocks, device.threads_per_block);
    const bool leaves_room = 2 * rows * method.blocks <= device.multiprocessors;
    if (2 * method.blocks > device.blocks_per_cluster ||
        !(crowded || (leaves_room && method.threads >= kFewestThreadsWorthHalving))) {
      return method;
    }
  }
}

}  // namespace

int64_t SortMethod::sharedBytes() const {
  if (by_radix) {
    constexpr int64_t kDigits = 256;
    const int64_t warps = threads / kWarpSize;
    return (threads * items + warps * blocks) * item_bytes + ((warps + 2) * kDigits + 1) * kWordBytes;
  }
  const int64_t held = std::min(ranks, items);
  return (threads > kWarpSize ? threads : ranks / held) * (held + 1) * item_bytes;
}

// On an H100, 4096 rows of 4096 take a network 376 us in float32 and 175 in bfloat16, and a radix sort 288
// and 186. As many float32 keys take clusters of 4 blocks 630 us, and of 16 about 1080.
double SortMethod::instructionsPerItem(DataType key) const {
  constexpr double kPerRadixSort = 140;
  constexpr double kPerDigit = 82;
  constexpr double kPerDigitAndDoubling = 65;  // Of the cluster.
  constexpr double kPerWordAndStage = 3.8;
  if (by_radix) {
    // Wide integers are mostly indices, whose upper bytes are skipped.
    const int64_t digits = sizeOf(key == DataType::Int64 ? DataType::Int32 : key);
    return kPerRadixSort +
           (kPerDigit + kPerDigitAndDoubling * std::log2(blocks)) * static_cast<double>(digits);
  }
  const double bits = std::log2(ranks);
  const double held = std::min(static_cast<double>(ranks) / static_cast<double>(items), 1.0);
  const double stages = (bits + 1) * (bits / 2 + (std::log2(capacity()) - bits) * held);
  return stages * kPerWordAndStage * static_cast<double>(item_bytes) / kWordBytes;
}

std::optional<SortMethod> methodFor(const Expr& sort, const DeviceProperties& device, SizeOracle& oracle) {
  // At 1024 the two are as fast. A lone row of 4096 takes a network 21 us, and a radix sort 26.
  constexpr int64_t kShortestForRadix = 1025;
  const auto& [axis, descending, first] = *sort.as<Sort>();
  const TensorView& keys = *sort.tensorInput();
  const int64_t length = oracle.upperBound(keys.shape()[axis]);
  const auto fits = [&](const SortMethod& method) {
    return method.threads <= device.threads_per_block &&
           method.sharedBytes() <= device.shared_bytes_per_block;
  };
  SortMethod by_network = network(sizeOf(keys.dtype()), length);
  by_network.ranks = roundUpToPowerOfTwo(oracle.upperBound(first + sort.output()->shape()[axis]));
  const int64_t rows = oracle.estimate(keys.numel()) / oracle.estimate(keys.shape()[axis]);
  const SortMethod by_radix = radix(sizeOf(keys.dtype()), length, rows, device);
  const auto cost = [&](const SortMethod& method) {
    return static_cast<double>(method.capacity()) * method.instructionsPerItem(keys.dtype());
  };
  const bool radix_pays =
      length >= kShortestForRadix && rows >= device.multiprocessors && cost(by_radix) < cost(by_network);
  if (fits(by_network) && length <= kLongestForNetwork && !radix_pays) {
    return by_network;
  }
  return fits(by_radix) ? std::optional(by_radix) : std::nullopt;
}

}  // namespace nvf

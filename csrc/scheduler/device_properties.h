// What the schedulers and the emulator need to know of a GPU. The defaults describe an H100 SXM.
#pragma once

#include <cstdint>

namespace nvf {

struct DeviceProperties {
  int architecture = 90;  // Compute capability, as in sm_90.
  int64_t multiprocessors = 132;
  int64_t threads_per_block = 1024;
  int64_t threads_per_multiprocessor = 2048;
  int64_t registers_per_multiprocessor = 65536;
  int64_t shared_bytes_per_block = 232448;
  int64_t blocks_per_cluster = 16;  // 1 where there are no clusters.
  int64_t cache_bytes = 50 << 20;   // Of L2.
  double bytes_per_microsecond = 3.0e6;
  bool overlaps_kernels = true;  // It has programmatic dependent launch, in graphs too.
  bool has_warpgroups = true;    // It has wgmma, which only sm_90 does.

  static constexpr int64_t kPortableClusterBlocks = 8;  // An H100 runs few larger clusters side by side.

  // So small that tensors of a few thousand elements reach every schedule.
  static DeviceProperties tiny() {
    return {.multiprocessors = 2,
            .threads_per_block = 64,
            .threads_per_multiprocessor = 128,
            .registers_per_multiprocessor = 8192,
            .shared_bytes_per_block = 14336,
            .blocks_per_cluster = 4,
            .bytes_per_microsecond = 2.0e3};
  }
};

}  // namespace nvf

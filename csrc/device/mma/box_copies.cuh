// Hopper's copy engine, and the barriers in shared memory on which its copies land. The emulator replaces
// this file with a host twin.
#pragma once

#include "core/primitives.cuh"

#define NVF_TENSOR_MAP const __grid_constant__ TensorMap

// A phase ends once all its arrivals have come, and all the bytes that they announced.
struct Barrier {
  UInt64 state;
};

NVF_DEVICE void createBarrier(Barrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(sharedAddress(barrier)), "r"(arrivals)
               : "memory");
}
// Between createBarrier and the synchronisation after which others use it.
NVF_DEVICE void publishBarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// What the thread did before is visible to those that have waited.
NVF_DEVICE void arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(sharedAddress(barrier)) : "memory");
}
NVF_DEVICE void arriveExpecting(Barrier* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(sharedAddress(barrier)),
               "r"(bytes)
               : "memory");
}
// At the same barrier of the cluster's block `rank`.
NVF_DEVICE void arriveAtPeer(Barrier* barrier, int rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(
                   addressAtPeer(reinterpret_cast<Word*>(barrier), rank))
               : "memory");
}

// Until the latest phase of that parity has ended. Phases count from 0, and a new barrier has ended phase -1.
NVF_DEVICE void waitForPhase(Barrier* barrier, Word parity) {
  asm volatile(
      "{ .reg .pred ended;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again; }" ::"r"(sharedAddress(barrier)),
      "r"(parity)
      : "memory");
}

// The first corner of a box, fastest axis first.
struct Corner {
  int x, y, z;
};

// Starts copying a box to `target`, as a panel of SharedTile. What lies outside the tensor reads as zero.
// With kBlocks of 2 it lands in both blocks of the cluster, and counts at the barrier of each.
template <int kBlocks>
NVF_DEVICE void copyBox(void* target, const TensorMap& map, Corner corner, Barrier* barrier) {
#define NVF_COPY "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define NVF_OPERANDS                                                                  \
  "r"(sharedAddress(target)), "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), \
      "r"(sharedAddress(barrier))
  if constexpr (kBlocks == 1) {
    asm volatile(NVF_COPY " [%0], [%1, {%2, %3, %4}], [%5];" ::NVF_OPERANDS : "memory");
  } else {
    asm volatile(NVF_COPY ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::NVF_OPERANDS,
                 "h"(static_cast<unsigned short>((1 << kBlocks) - 1))
                 : "memory");
  }
#undef NVF_OPERANDS
#undef NVF_COPY
}

NVF_DEVICE void prefetchMap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

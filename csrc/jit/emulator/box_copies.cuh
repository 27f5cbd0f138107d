// The host twin of device/mma/box_copies.cuh.
#pragma once

#include "core/primitives.cuh"

#define NVF_TENSOR_MAP const TensorMap

struct Barrier {
  UInt64 state;
};

inline void createBarrier(Barrier* barrier, int arrivals) {
  NVF_MACHINE(create_barrier, barrier, arrivals);
}
inline void publishBarriers() {}

inline void arriveExpecting(Barrier* barrier, int bytes) {
  NVF_MACHINE(arrive_at_barrier, barrier, nvf::emulator::kOwnBlock, bytes);
}
inline void arrive(Barrier* barrier) {
  arriveExpecting(barrier, 0);
}
inline void arriveAtPeer(Barrier* barrier, int rank) {
  NVF_MACHINE(arrive_at_barrier, barrier, rank, 0);
}
inline void waitForPhase(Barrier* barrier, Word parity) {
  NVF_MACHINE(wait_for_phase, barrier, parity);
}

struct Corner {
  int x, y, z;
};

template <int kBlocks>
inline void copyBox(void* target, const TensorMap& map, Corner corner, Barrier* barrier) {
  const nvf::emulator::BoxCopy copy{target, &map, corner.x, corner.y, corner.z, barrier, kBlocks};
  NVF_MACHINE(copy_box, &copy);
}

inline void prefetchMap(const TensorMap&) {}

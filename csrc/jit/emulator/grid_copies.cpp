// The part of Grid that runs the copy engine and its barriers.
#include "errors.h"
#include "jit/emulator/grid.h"

namespace nvf::emulator {

void Grid::createBarrier(const void* barrier, int arrivals) {
  memory_.check(current_->rank, barrier, sizeof(uint64_t), Memory::Space::Shared, true);
  blocks_[current_->rank].barriers.insert_or_assign(offsetInShared(barrier), Gate{PhaseBarrier(arrivals)});
}

ptrdiff_t Grid::offsetInShared(const void* local) const {
  return static_cast<const char*>(local) - memory_.shared(current_->rank);
}

Grid::Gate& Grid::gateAt(const void* barrier, int rank) {
  rank = rank == kOwnBlock ? current_->rank : rank;
  if (rank < 0 || rank >= shape_.blocks_per_cluster) {
    throw Fault(concat("uses a barrier of rank ", rank, ", which is outside the cluster"));
  }
  Block& block = blocks_[rank];
  if (rank != current_->rank && (current_->cluster_waits == 0 || block.running_threads == 0)) {
    throw Fault(concat("uses a barrier of rank ", rank, ", which may not be running"));
  }
  const auto found = block.barriers.find(offsetInShared(barrier));
  if (found == block.barriers.end()) {
    throw Fault("uses a barrier that has not been created");
  }
  return found->second;
}

void Grid::arriveAtBarrier(const void* barrier, int rank, int announced_bytes) {
  Gate& gate = gateAt(barrier, rank);
  if (gate.barrier.arrive(announced_bytes)) {
    release(gate.waiters);
  }
}

void Grid::waitForPhase(const void* barrier, unsigned parity) {
  Gate& gate = gateAt(barrier, kOwnBlock);
  while (!gate.barrier.hasEnded(parity)) {
    gate.waiters.push_back(current_);
    pauseThread("a barrier's phase");
  }
  gate.barrier.land();
}

void Grid::copyBox(const BoxCopy* copy) {
  const std::vector<char> box = readBox(
      decodeTensorMap(copy->map), {copy->x, copy->y, copy->z}, [&](const char* first, const char* last) {
        checkWaited(first);
        memory_.check(current_->rank, first, 1, Memory::Space::Global, false);
        memory_.check(current_->rank, last, 1, Memory::Space::Global, false);
      });
  const ptrdiff_t offset = offsetInShared(copy->target);
  if (offset < 0 || offset % 1024 != 0 || offset + std::ssize(box) > shape_.shared_bytes) {
    throw Fault("copies a box to a place that does not start a swizzle in shared memory");
  }
  for (int i = 0; i < copy->blocks; ++i) {
    const int rank = copy->blocks == 1 ? current_->rank : i;
    Gate& gate = gateAt(copy->barrier, rank);
    if (gate.barrier.receive(memory_.shared(rank) + offset, box)) {
      release(gate.waiters);
    }
  }
}

}  // namespace nvf::emulator

// Joins results whose terms the warps of a cluster have split among them, always in the same order.
#pragma once

#include "rows/collectives.cuh"

template <int kWarps, int kBlocks>
struct SplitSums {
  // Every thread must make one, early.
  NVF_DEVICE SplitSums() {
    if constexpr (kBlocks > 1) {
      arriveAtCluster<false>();
    }
  }

  // `part(i, result)` reads the state that the block's part i has left in shared memory. One thread of the
  // cluster then calls `finish(result, state)`. `inbox` holds kResults states, rounded up to a multiple of
  // kBlocks.
  template <int kParts, int kResults, typename Part, typename Finish>
  NVF_DEVICE void join(Word* inbox, Part part, Finish finish) const {
    using State = decltype(part(0, 0));
    constexpr int kThreads = kWarps * kWarp;
    constexpr int kShare = (kResults + kBlocks - 1) / kBlocks;
    const int rank = blockIndex() % kBlocks;
    syncBlock();
    if constexpr (kBlocks > 1) {
      waitForCluster();
    }
#pragma unroll 1
    for (int result = threadIndex(); result < kResults; result += kThreads) {
      State state = part(0, result);
#pragma unroll
      for (int i = 1; i < kParts; ++i) {
        state.merge(part(i, result));
      }
      if constexpr (kBlocks == 1) {
        finish(result, state);
      } else {
        const StateWords sent(state);
#pragma unroll
        for (int i = 0; i < sent.kCount; ++i) {
          storeToPeer(inbox + (i * kBlocks + rank) * kShare + result % kShare, result / kShare,
                      sent.words[i]);
        }
      }
    }
    if constexpr (kBlocks > 1) {
      arriveAtCluster<true>();
      waitForCluster();
#pragma unroll 1
      for (int own = threadIndex(); own < kShare && rank * kShare + own < kResults; own += kThreads) {
        State state = loadState<State>(inbox + own, kBlocks * kShare);
#pragma unroll
        for (int block = 1; block < kBlocks; ++block) {
          state.merge(loadState<State>(inbox + block * kShare + own, kBlocks * kShare));
        }
        finish(rank * kShare + own, state);
      }
    }
  }
};

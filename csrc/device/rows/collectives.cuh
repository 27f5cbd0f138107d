// Merges reduction states across threads, always in the same order, and leaves the result in each.
#pragma once

#include "core/arithmetic.cuh"

constexpr int kWarp = 32;

template <typename State>
struct StateWords {
  static constexpr int kCount = sizeof(State) / sizeof(Word);
  Word words[kCount];

  NVF_DEVICE StateWords() {}
  NVF_DEVICE explicit StateWords(const State& state) { memcpy(words, &state, sizeof(State)); }
  NVF_DEVICE State state() const {
    State result;
    memcpy(static_cast<void*>(&result), words, sizeof(State));
    return result;
  }
};

// In memory a state's words lie `pitch` apart, so that neighbouring threads touch neighbouring words.
template <typename State, typename Index>
NVF_DEVICE void storeState(Word* target, Index pitch, const State& state) {
  const StateWords<State> source(state);
#pragma unroll
  for (int i = 0; i < source.kCount; ++i) {
    storeWords<4>(target + i * pitch, source.words + i);
  }
}

// The states of neighbouring elements. `target` and `pitch` are multiples of kLanes words.
template <typename State, int kLanes, typename Index>
NVF_DEVICE void storeStates(Word* target, Index pitch, const State (&states)[kLanes]) {
  constexpr int kAtOnce = kLanes < 4 ? kLanes : 4;
#pragma unroll
  for (int i = 0; i < StateWords<State>::kCount; ++i) {
    Word words[kLanes];
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      words[lane] = StateWords<State>(states[lane]).words[i];
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; lane += kAtOnce) {
      storeWords<4 * kAtOnce>(target + i * pitch + lane, words + lane);
    }
  }
}

template <typename State, typename Index>
NVF_DEVICE State loadState(const Word* source, Index pitch, bool valid = true) {
  StateWords<State> result{State()};
  if (valid) {
#pragma unroll
    for (int i = 0; i < result.kCount; ++i) {
      loadWords<4>(source + i * pitch, result.words + i);
    }
  }
  return result.state();
}

template <typename State>
NVF_DEVICE State shuffleState(const State& state, int source) {
  StateWords<State> moved(state);
#pragma unroll
  for (int i = 0; i < moved.kCount; ++i) {
    moved.words[i] = shuffle(moved.words[i], source);
  }
  return moved.state();
}

// Among the lanes whose numbers differ only in the bits from kFrom up to kTo, both powers of two.
template <int kFrom, int kTo, typename State>
NVF_DEVICE void mergeInWarp(State& state) {
  const int lane = threadIndex() % kWarp;
  if constexpr (requires { state.raise(state.largest); } && kFrom < kTo) {
    // Agreeing on the maximum first takes one exponential, and not two for each bit.
    auto largest = state.largest;
#pragma unroll
    for (int bit = kFrom; bit < kTo; bit *= 2) {
      largest = maximum(largest, shuffleState(largest, lane ^ bit));
    }
    state.raise(largest);
#pragma unroll
    for (int bit = kFrom; bit < kTo; bit *= 2) {
      state.sum += shuffleState(state.sum, lane ^ bit);
    }
  } else {
#pragma unroll
    for (int bit = kFrom; bit < kTo; bit *= 2) {
      state.merge(shuffleState(state, lane ^ bit));
    }
  }
  if constexpr (!State::kCommutes && kFrom < kTo) {
    state = shuffleState(state, lane & ~(kTo - kFrom));
  }
}

constexpr NVF_DEVICE int lanesFor(int entries) {
  return entries <= 1 ? 1 : entries >= kWarp ? kWarp : 2 * lanesFor((entries + 1) / 2);
}

// Across each run of kThreads consecutive threads (a power of two, or whole warps), and across the
// kBlocks blocks of the cluster. `scratch` holds a state for each warp of the cluster.
template <int kThreads, int kBlocks, typename... States>
NVF_DEVICE void mergeAlongThreads(Word* scratch, States&... states) {
  static_assert(kBlocks == 1 || kThreads % kWarp == 0, "a run that spans blocks is made of whole warps");
  (mergeInWarp<1, (kThreads < kWarp ? kThreads : kWarp)>(states), ...);
  if constexpr (kThreads * kBlocks > kWarp) {
    constexpr int kWarps = kThreads / kWarp;
    constexpr int kEntries = kWarps * kBlocks;
    const int lane = threadIndex() % kWarp;
    const int entry = blockIndex() % kBlocks * kWarps + threadIndex() % kThreads / kWarp;
    Word* const table = scratch + threadIndex() / kThreads * kEntries * (StateWords<States>::kCount + ...);

    Word* column = table;
    const auto publish = [&](const auto& state) {
      const StateWords source(state);
#pragma unroll
      for (int i = 0; i < source.kCount; ++i, column += kEntries) {
        if constexpr (kBlocks > 1) {
          if (lane < kBlocks) {
            storeToPeer(column + entry, lane, source.words[i]);
          }
        } else if (lane == 0) {
          storeWords<4>(column + entry, source.words + i);
        }
      }
    };
    (publish(states), ...);
    if constexpr (kBlocks > 1) {
      arriveAtCluster<true>();
      waitForCluster();
    } else {
      syncBlock();
    }

    column = table;
    const auto collect = [&]<typename State>(State& state) {
      constexpr int kLanes = lanesFor(kEntries);
      const int first = lane % kLanes;
      state = loadState<State>(column + first, kEntries, first < kEntries);
#pragma unroll
      for (int next = kLanes; next < kEntries; next += kLanes) {
        state.merge(loadState<State>(column + first + next, kEntries, first + next < kEntries));
      }
      mergeInWarp<1, kLanes>(state);
      column += kEntries * StateWords<State>::kCount;
    };
    (collect(states), ...);
  }
}

// Across the kThreads threads that lie kStride apart (a power of two, or whole warps); each has
// kLanes states of different rows. `scratch` holds those of max(kStride, 32) / kStride times fewer threads.
template <int kThreads, int kStride, typename State, int kLanes>
NVF_DEVICE void mergeAcrossThreads(Word* scratch, State (&states)[kLanes]) {
  constexpr int kBlock = kThreads * kStride;
  constexpr int kGroup = kStride < kWarp ? kWarp : kStride;
  constexpr int kPitch = kBlock / kGroup * kStride;
  const auto slot = [&](int lane, int group) {
    return scratch + lane * StateWords<State>::kCount * kPitch + group * kStride + threadIndex() % kStride;
  };
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    mergeInWarp<kStride, kWarp>(states[lane]);
    if (kBlock > kGroup && threadIndex() % kGroup < kStride) {
      storeState(slot(lane, threadIndex() / kGroup), kPitch, states[lane]);
    }
  }
  if constexpr (kBlock > kGroup) {
    syncBlock();
    // Each result is merged by one thread, not by all that want it.
#pragma unroll 1
    for (int result = threadIndex(); result < kLanes * kStride; result += kBlock) {
      State merged = loadState<State>(slot(result / kStride, 0), kPitch);
#pragma unroll 4
      for (int group = 1; group < kBlock / kGroup; ++group) {
        merged.merge(loadState<State>(slot(result / kStride, group), kPitch));
      }
      storeState(slot(result / kStride, 0), kPitch, merged);
    }
    syncBlock();
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      states[lane] = loadState<State>(slot(lane, 0), kPitch);
    }
    syncBlock();  // The scratch memory is free again.
  }
}

// The skeleton of running totals. It owns the threads, and calls generated functions for everything else.
#pragma once

#include "rows/collectives.cuh"

// Turns the vectors of a run of kThreads threads into running totals, which go on from `carry`, and adds
// them all to it. `scratch` holds a state for each warp of the block.
template <int kThreads, typename State, typename T, int kLanes>
NVF_DEVICE void scanAlongThreads(Word* scratch, State& carry, T (&values)[kLanes]) {
  constexpr int kWidth = kThreads < kWarp ? kThreads : kWarp;
  const int lane = threadIndex() % kWarp;
  State running;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    running.add(values[i]);
    values[i] = running.first();
  }
#pragma unroll
  for (int distance = 1; distance < kWidth; distance *= 2) {
    const State earlier = shuffleState(running, (lane + kWarp - distance) % kWarp);
    running.merge(lane % kWidth >= distance ? earlier : State());
  }
  const State neighbour = shuffleState(running, (lane + kWarp - 1) % kWarp);
  const State whole_warp = shuffleState(running, lane | (kWidth - 1));
  State before = carry;
  if constexpr (kThreads > kWarp) {
    constexpr int kWords = StateWords<State>::kCount;
    const int own = threadIndex() % kThreads / kWarp;
    Word* const table = scratch + (threadIndex() / kWarp - own) * kWords;
    if (lane == 0) {
      storeState(table + own * kWords, 1, whole_warp);
    }
    syncBlock();
#pragma unroll
    for (int warp = 0; warp < kThreads / kWarp; ++warp) {
      before = warp == own ? carry : before;
      carry.merge(loadState<State>(table + warp * kWords, 1));
    }
    syncBlock();  // The scratch memory is free again.
  } else {
    carry.merge(whole_warp);
  }
  before.merge(lane % kWidth > 0 ? neighbour : State());
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    values[i] = State::combine(before.first(), values[i]);
  }
}

// A thread's share of one round along its row: kSteps vectors, kThreads apart. The lanes of a vector are
// neighbours in the row, or else belong to kLanes rows.
template <typename Index, int kThreads, int kSteps, int kLanes, bool kLanesAreRows>
struct ScanTile {
  Index rows, columns;  // The one that has the lanes counts vectors.
  Word* scratch;
  Index row = 0, first = 0;

  // Calls hole(row, column, inside, the step's vector of each of `arrays`...) for each step.
  template <typename Hole, typename... Arrays>
  NVF_DEVICE void forEachStep(const Hole& hole, Arrays&... arrays) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Index column = first + step * kThreads + threadIndex() % kThreads;
      hole(row, column, row < rows && column < columns, arrays[step]...);
    }
  }

  // A stage that is given the totals of the stages before it, has `terms` fill in a vector from them, and
  // passes all on to `next`. Threads past a row's end add garbage, but only to totals that nothing reads.
  template <typename Reducer, typename Terms, typename Next>
  struct Scanning {
    Terms terms;
    Next next;
    Reducer carries[kLanes];

    template <typename... Earlier>
    NVF_DEVICE void operator()(const ScanTile& tile, Earlier&... earlier) {
      decltype(Reducer::value) totals[kSteps][kLanes];
      tile.forEachStep(terms, earlier..., totals);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if constexpr (kLanesAreRows) {
#pragma unroll
          for (int lane = 0; lane < kLanes; ++lane) {
            carries[lane].add(totals[step][lane]);
            totals[step][lane] = carries[lane].first();
          }
        } else {
          scanAlongThreads<kThreads>(tile.scratch, carries[0], totals[step]);
        }
      }
      next(tile, earlier..., totals);
    }
  };
  template <typename Reducer, typename Terms, typename Next>
  static NVF_DEVICE Scanning<Reducer, Terms, Next> scanning(Terms terms, Next next) {
    return {terms, next};
  }

  // The last stage.
  template <typename Finish>
  static NVF_DEVICE auto finishing(Finish finish) {
    return [finish](const ScanTile& tile, auto&... totals) { tile.forEachStep(finish, totals...); };
  }

  template <typename Stage>
  NVF_DEVICE void run(Index first_row, Stage stages) {
    row = first_row + threadIndex() / kThreads;
#pragma unroll 1
    for (; first < columns; first += kSteps * kThreads) {
      stages(*this);
    }
  }
};

// The skeleton of running totals. It owns the threads, and calls generated functions for everything else.
#pragma once

#include "core/vector.cuh"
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

// A hole that has `terms` fill in a vector, and passes its running totals on to `next`, after the vectors
// that it was given. Threads past a row's end add garbage, but only to totals that nothing reads.
template <typename Reducer, int kThreads, int kLanes, bool kLanesAreRows, typename Terms, typename Next>
NVF_DEVICE auto scanning(Word* scratch, Terms terms, Next next) {
  struct {
    Reducer lanes[kLanes];
  } carries;
  return [=](auto row, auto column, bool inside, auto&... earlier) mutable {
    decltype(Reducer::value) totals[kLanes];
    terms(row, column, inside, earlier..., totals);
    if constexpr (kLanesAreRows) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        carries.lanes[lane].add(totals[lane]);
        totals[lane] = carries.lanes[lane].first();
      }
    } else {
      scanAlongThreads<kThreads>(scratch, carries.lanes[0], totals);
    }
    next(row, column, inside, earlier..., totals);
  };
}

template <typename T, int kSteps>
struct Round {
  T steps[kSteps];
};

// Goes along a row in rounds, in each of which a thread takes kSteps vectors, kThreads apart. It issues all
// the `loads` of a round before it gives their vectors to `hole`. `rows` or `columns` counts vectors.
template <int kThreads, int kSteps, typename Index, typename Hole, typename... Loads>
NVF_DEVICE void goAlongRow(Index first_row, Index rows, Index columns, Hole hole, Loads... loads) {
  const Index row = first_row + threadIndex() / kThreads;
#pragma unroll 1
  for (Index first = 0; first < columns; first += kSteps * kThreads) {
    const auto column = [&](int step) { return first + step * kThreads + threadIndex() % kThreads; };
    const auto fetch = [&](const auto& load) {
      Round<decltype(load(row, row, true)), kSteps> held;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        held.steps[step] = load(row, column(step), row < rows && column(step) < columns);
      }
      return held;
    };
    [&](const auto&... held) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        hole(row, column(step), row < rows && column(step) < columns, held.steps[step]...);
      }
    }(fetch(loads)...);
  }
}

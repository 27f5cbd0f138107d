// The skeleton of running totals. It owns the threads, and calls generated functions for everything else.
#pragma once

#include "core/vector.cuh"
#include "rows/collectives.cuh"

// Each thread's state becomes that of all the threads before it, in its run of kWidth within the warp.
// Returns the whole run's.
template <int kWidth, typename State>
NVF_DEVICE State scanInWarp(State& state) {
  const int lane = threadIndex() % kWarp;
#pragma unroll
  for (int distance = 1; distance < kWidth; distance *= 2) {
    const State earlier = shuffleState(state, (lane + kWarp - distance) % kWarp);
    state.merge(lane % kWidth >= distance ? earlier : State());
  }
  const State whole = shuffleState(state, lane | (kWidth - 1));
  const State neighbour = shuffleState(state, (lane + kWarp - 1) % kWarp);
  state = lane % kWidth > 0 ? neighbour : State();
  return whole;
}

// Each warp has a total for each step. They become the totals of all that is before them, from `carry` on.
template <int kWarps, typename State, int kSteps>
NVF_DEVICE void scanAcrossWarps(Word* table, State& carry, State (&totals)[kSteps]) {
  constexpr int kWords = StateWords<State>::kCount;
  constexpr int kEntries = kSteps * kWarps;
  const int lane = threadIndex() % kWarp;
  const int own = threadIndex() / kWarp % kWarps;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    if (lane == 0) {
      storeState(table + (step * kWarps + own) * kWords, 1, totals[step]);
    }
  }
  syncBlock();
#pragma unroll
  for (int first = 0; first < kEntries; first += kWarp) {
    State entry = loadState<State>(table + (first + lane) * kWords, 1, first + lane < kEntries);
    const State whole = scanInWarp<kWarp>(entry);
    entry.merge(carry);
    carry.merge(whole);
#pragma unroll
    for (int step = first / kWarps; step < kSteps && step * kWarps < first + kWarp; ++step) {
      const int holder = step * kWarps + own - first;
      const State before = shuffleState(entry, holder & (kWarp - 1));
      totals[step] = holder >= 0 && holder < kWarp ? before : totals[step];
    }
  }
  syncBlock();  // The table is free again.
}

// Turns the vectors of a run of kThreads threads into running totals, step after step, which go on from
// `carry`, and adds them all to it. `scratch` holds a state for each step and each warp of the block.
template <int kThreads, typename State, typename T, int kSteps, int kLanes>
NVF_DEVICE void scanAlongThreads(Word* scratch, State& carry, T (&values)[kSteps][kLanes]) {
  State in_warp[kSteps];
  State of_warp[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      in_warp[step].add(values[step][i]);
      values[step][i] = in_warp[step].first();
    }
    of_warp[step] = scanInWarp<(kThreads < kWarp ? kThreads : kWarp)>(in_warp[step]);
  }
  if constexpr (kThreads > kWarp) {
    constexpr int kWords = kThreads / kWarp * kSteps * StateWords<State>::kCount;
    scanAcrossWarps<kThreads / kWarp>(scratch + threadIndex() / kThreads * kWords, carry, of_warp);
  }
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    in_warp[step].merge(kThreads > kWarp ? of_warp[step] : carry);
    if constexpr (kThreads <= kWarp) {
      carry.merge(of_warp[step]);
    }
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      values[step][i] = State::combine(in_warp[step].first(), values[step][i]);
    }
  }
}

// A thread's vectors in one round: kSteps of them, kThreads apart.
template <int kThreads, int kRoundSteps, typename Index>
struct Round {
  static constexpr int kSteps = kRoundSteps;
  Index row;
  Index first;
  Index end;
  bool row_exists;

  // Calls a hole at each step, with that step's element of each array.
  template <typename Hole, typename... Arrays>
  NVF_DEVICE void run(const Hole& hole, Arrays&... arrays) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      hole(row, first + step * kThreads, first + step * kThreads < end && row_exists, arrays[step]...);
    }
  }
};

// A stage gets a round, and what the stages before it made of it. This one adds the running totals of
// `terms`. Threads past a row's end add garbage, but only to totals that nothing reads.
template <typename Reducer, int kThreads, int kLanes, bool kLanesAreRows, typename Terms, typename Next>
NVF_DEVICE auto scanning(Word* scratch, Terms terms, Next next) {
  struct {
    Reducer lanes[kLanesAreRows ? kLanes : 1];
  } carries;
  return [=]<typename ThisRound>(const ThisRound& round, auto&... earlier) mutable {
    decltype(Reducer::value) totals[ThisRound::kSteps][kLanes];
    round.run(terms, earlier..., totals);
    if constexpr (kLanesAreRows) {
#pragma unroll
      for (int i = 0; i < ThisRound::kSteps * kLanes; ++i) {
        carries.lanes[i % kLanes].add(totals[i / kLanes][i % kLanes]);
        totals[i / kLanes][i % kLanes] = carries.lanes[i % kLanes].first();
      }
    } else {
      scanAlongThreads<kThreads>(scratch, carries.lanes[0], totals);
    }
    next(round, earlier..., totals);
  };
}

// This one adds the vectors of `load`, so that they are on their way before any arithmetic.
template <typename Load, typename Next>
NVF_DEVICE auto fetching(Load load, Next next) {
  return [=]<typename ThisRound>(const ThisRound& round, auto&... earlier) mutable {
    decltype(load(round.row, round.first, true)) held[ThisRound::kSteps];
    round.run([&](auto row, auto column, bool inside, auto& vector) { vector = load(row, column, inside); },
              held);
    next(round, earlier..., held);
  };
}

// `rows` or `columns` counts vectors.
template <int kThreads, int kSteps, typename Index, typename Stages>
NVF_DEVICE void goAlongRow(Index first_row, Index rows, Index columns, Stages stages) {
  const Index row = first_row + threadIndex() / kThreads;
#pragma unroll 1
  for (Index first = 0; first < columns; first += kSteps * kThreads) {
    stages(Round<kThreads, kSteps, Index>{row, first + threadIndex() % kThreads, columns, row < rows});
  }
}

// The last stage.
template <typename Hole>
NVF_DEVICE auto finishing(Hole hole) {
  return [=](const auto& round, auto&... earlier) { round.run(hole, earlier...); };
}

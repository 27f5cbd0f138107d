// The skeleton of sums of runs. Each thread has one vector of a chunk, or of a run. `columns` counts vectors.
#pragma once

#include "core/vector.cuh"
#include "rows/reducers.cuh"

// Reducer is Sum or Max.
template <template <typename> class Reducer, typename T, int kLanes>
struct RunningSum {
  static constexpr int kAlignment = kLanes * sizeof(T) < 16 ? kLanes * sizeof(T) : 16;
  T lanes[kLanes];

  // Adding -0 changes nothing, not even a -0.
  NVF_DEVICE RunningSum() {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      lanes[lane] = kSame<Reducer<T>, Sum<T>> ? -T{0} : Reducer<T>().first();
    }
  }

  // Adds the vectors [first, end) that `fetch` fills in, with several in flight.
  template <typename Index, typename Fetch>
  NVF_DEVICE void add(Index first, Index end, Fetch fetch) {
    constexpr int kInFlight = 4;
#pragma unroll 1
    for (; first < end; first += kInFlight) {
      T terms[kInFlight][kLanes];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        fetch(first + i, first + i < end, terms[i]);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          lanes[lane] = first + i < end ? Reducer<T>::combine(lanes[lane], terms[i][lane]) : lanes[lane];
        }
      }
    }
  }
};

// Leaves a partial sum for each chunk whose keys are all equal.
template <template <typename> class Reducer, typename T, int kLanes, int kChunk, typename Index, typename Key,
          typename Term>
NVF_DEVICE void sumChunks(Index chunk, Index column, Index chunks, Index columns, const Key* keys,
                          Word* partials, Term term) {
  const Index first = chunk * kChunk;
  if (chunk < chunks && load(keys + first) == load(keys + first + kChunk - 1)) {
    RunningSum<Reducer, T, kLanes> sum;
    sum.add(first, first + kChunk,
            [&](Index row, bool inside, auto& terms) { term(row, column, inside, terms); });
    storeVector<kLanes, sum.kAlignment>(reinterpret_cast<T*>(partials) + (chunk * columns + column) * kLanes,
                                        sum.lanes);
  }
}

// Adds the partial sums of a run's whole chunks, then the terms on either side of them.
template <template <typename> class Reducer, typename T, int kLanes, int kChunk, typename Index,
          typename Term, typename Finish>
NVF_DEVICE void sumRuns(Index run, Index column, Index runs, Index columns, const int* starts,
                        const Word* partials, Term term, Finish finish) {
  if (run >= runs) {
    return;
  }
  using Total = RunningSum<Reducer, T, kLanes>;
  const Index start = load(starts + run);
  const Index end = load(starts + run + 1);
  const Index first_chunk = (start + kChunk - 1) / kChunk;
  const Index chunks = end / kChunk > first_chunk ? end / kChunk - first_chunk : 0;
  Total sum;
  sum.add(first_chunk, first_chunk + chunks, [&](Index chunk, bool inside, auto& terms) {
    const auto partial = loadVector<kLanes, Total::kAlignment>(
        reinterpret_cast<const T*>(partials) + (chunk * columns + column) * kLanes, inside);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      terms[lane] = partial[lane];
    }
  });
  sum.add(start, end - chunks * kChunk, [&](Index row, bool inside, auto& terms) {
    term(row < first_chunk * kChunk ? row : row + chunks * kChunk, column, inside, terms);
  });
  finish(run, column, true, sum.lanes);
}

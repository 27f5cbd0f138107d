// The epilogue of a tiled product. A warp takes a *strip*, 16 rows of rounded sums in shared memory, one
// panel of 64 columns after the other. A thread has a vector of 8 columns in each of 4 rows.
#pragma once

#include "core/vector.cuh"
#include "rows/collectives.cuh"
#include "rows/reducers.cuh"

NVF_DEVICE int laneIndex() {
  return static_cast<int>(static_cast<Word>(threadIndex()) % kWarp);
}

enum class Reduces { Nothing, Rows, Columns };

// Where kCount reductions leave their partial results, as codegen/rows/workspace.h lays them out. Each tile
// has one for each of its rows, or of its columns.
template <Reduces kWhat, typename Reducer, int kCount, typename Index>
struct Partials {
  static constexpr Reduces kReduces = kWhat;
  static constexpr int kReductions = kCount;
  using Terms = float[kCount][8];
  using Reducers = Reducer[kCount][kWhat == Reduces::Rows ? 4 : 8];
  using State = decltype(Reducer().partial());
  static constexpr int kWords = StateWords<State>::kCount;

  Word* workspace;
  Index count, elements;

  NVF_DEVICE Word* at(int reduction, Index partial, Index element) const {
    return workspace + ((reduction * count + partial) * kWords * elements + element);
  }
};
using NoPartials = Partials<Reduces::Nothing, Sum<float>, 1, int>;

// Columns are counted in vectors.
struct StripPlace {
  int batch, first_row, end_row, first_vector, end_vector;
};

// A thread loads kAhead of its rows ahead: 1, 2 or 4. Prefetching a whole tile into L2 is slower, since all
// blocks would do so at once and hold up the operands.
template <typename T, int kWidth, int kPitch, int kAhead, typename Left>
class Strip {
 public:
  NVF_DEVICE Strip(const T* sums, StripPlace place) : sums_(sums), place_(place) {}

  // The sums are there once `wait` returns. The states of columns go to `table`, and those of rows to
  // `partials`.
  NVF_DEVICE void finish(auto fetch, auto wait, const Left& partials, Word* table) const {
    const auto at = [&](auto hole, int panel, int i, auto&&... more) {
      const int own = panel * 8 + laneIndex() % 8;
      return hole(place_.batch, rowOf(i), place_.first_vector + own, hasRow(i) && hasVector(own), more...);
    };
    Slot<decltype(at(fetch, 0, 0))> slots[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      slots[i].set(at(fetch, 0, i));
    }
    wait();
    typename Left::Reducers of_rows;
#pragma unroll 1
    for (int panel = 0; panel < kPanels; ++panel) {
      const int own = panel * 8 + laneIndex() % 8;
      typename Left::Reducers of_columns;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto rest = slots[i % kAhead].function;
        slots[i % kAhead].set(at(fetch, panel + (i + kAhead) / 4, (i + kAhead) % 4));
        typename Left::Terms terms;
        at(rest, panel, i, sums_ + (laneIndex() / 8 + 4 * i) * kPitch + own * 8, terms);
        if (Left::kReduces != Reduces::Nothing && hasRow(i) && hasVector(own)) {
          add(terms, i, Left::kReduces == Reduces::Rows ? of_rows : of_columns);
        }
      }
      if constexpr (Left::kReduces == Reduces::Columns) {
        leaveColumns(table, of_columns, own);
      }
    }
    if constexpr (Left::kReduces == Reduces::Rows) {
      leaveRows(partials, of_rows);
    }
  }

  // Of one strip.
  static constexpr int kTableWords =
      Left::kReduces == Reduces::Columns ? Left::kReductions * Left::kWords * kWidth : 0;

  // For the first strip of a tile, once all kStrips have filled their tables.
  template <int kStrips>
  NVF_DEVICE void mergeColumn(int column, const Word* tables, const Left& partials) const {
    constexpr int kRows = 16 * kStrips;
#pragma unroll
    for (int reduction = 0; reduction < Left::kReductions; ++reduction) {
      if (place_.first_row < place_.end_row && hasVector(column / 8)) {
        typename Left::State state;
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          state.merge(loadState<typename Left::State>(
              tables + strip * kTableWords + reduction * Left::kWords * kWidth + column, kWidth));
        }
        const int partial = place_.batch * ((place_.end_row + kRows - 1) / kRows) + place_.first_row / kRows;
        storeState(partials.at(reduction, partial, place_.first_vector * 8 + column), partials.elements,
                   state);
      }
    }
  }

 private:
  static constexpr int kPanels = (kWidth + 63) / 64;

  // Holds a lambda, which cannot be assigned to.
  template <typename Function>
  union Slot {
    Function function;

    NVF_DEVICE Slot() {}
    NVF_DEVICE void set(const Function& next) {
      memcpy(static_cast<void*>(&function), &next, sizeof(Function));
    }
  };

  NVF_DEVICE int rowOf(int i) const {
    return place_.first_row + laneIndex() / 8 + 4 * i;
  }
  NVF_DEVICE bool hasRow(int i) const {
    return rowOf(i) < place_.end_row;
  }
  NVF_DEVICE bool hasVector(int own) const {
    return own * 8 < kWidth && place_.first_vector + own < place_.end_vector;
  }

  static NVF_DEVICE void add(const typename Left::Terms& terms, int i, typename Left::Reducers& reducers) {
#pragma unroll
    for (int reduction = 0; reduction < Left::kReductions; ++reduction) {
      if constexpr (Left::kReduces == Reduces::Rows) {
        addLanes(reducers[reduction][i], terms[reduction]);
      } else {
#pragma unroll
        for (int column = 0; column < 8; ++column) {
          reducers[reduction][column].add(terms[reduction][column]);
        }
      }
    }
  }

  NVF_DEVICE void leaveRows(const Left& partials, const typename Left::Reducers& reducers) const {
#pragma unroll
    for (int at = 0; at < 4 * Left::kReductions; ++at) {
      auto state = reducers[at / 4][at % 4].partial();
      mergeInWarp<1, 8>(state);
      if (laneIndex() % 8 == 0 && hasRow(at % 4)) {
        storeState(partials.at(at / 4, place_.first_vector / (kWidth / 8),
                               place_.batch * place_.end_row + rowOf(at % 4)),
                   partials.elements, state);
      }
    }
  }

  // The four lanes of a vector halve what each keeps as they merge, and end with two columns each.
  static NVF_DEVICE void leaveColumns(Word* table, const typename Left::Reducers& reducers, int own) {
#pragma unroll
    for (int reduction = 0; reduction < Left::kReductions; ++reduction) {
      typename Left::State eight[8], four[4], two[2];
#pragma unroll
      for (int column = 0; column < 8; ++column) {
        eight[column] = reducers[reduction][column].partial();
      }
      mergeHalves<16>(eight, four);
      mergeHalves<8>(four, two);
      if (own * 8 < kWidth) {
        storeStates(table + reduction * Left::kWords * kWidth + own * 8 + laneIndex() / 8 * 2, kWidth, two);
      }
    }
  }

  template <int kBit, typename State, int kHalf>
  static NVF_DEVICE void mergeHalves(const State (&all)[2 * kHalf], State (&kept)[kHalf]) {
    const bool is_upper = (laneIndex() & kBit) != 0;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const State lower = all[i], upper = all[kHalf + i];
      kept[i] = is_upper ? State(upper) : State(lower);
      kept[i].merge(shuffleState(is_upper ? State(lower) : State(upper), laneIndex() ^ kBit));
    }
  }

  const T* sums_;
  StripPlace place_;
};

// The skeleton for long rows: a radix sort from the lowest digit up, of a row that stays in the shared memory
// of a cluster. Each pass sorts every block's tile by one digit, then moves the runs of equal digits to their
// places in the row. Bits that all keys share cost nothing.
#pragma once

#include "rows/reducers.cuh"
#include "scan/scan.cuh"
#include "sort/digits.cuh"
#include "sort/order.cuh"

template <typename Key>
struct DifferingBits {
  static constexpr bool kCommutes = true;
  Key ones = 0;
  Key zeros = 0;

  NVF_DEVICE void add(Key key) { ones |= key, zeros |= ~key; }
  NVF_DEVICE void merge(const DifferingBits& other) { ones |= other.ones, zeros |= other.zeros; }
};

template <typename Order, int kThreads, int kItems, int kBlocks>
class RadixTile {
  using Item = typename Order::Item;
  static constexpr int kDigits = 256;
  static constexpr int kWarps = kThreads / kWarp;

 public:
  static constexpr int kSize = kThreads * kItems;

  NVF_DEVICE explicit RadixTile(Word* shared) : items_(shared) {}

  NVF_DEVICE Word* scratch() const { return moves() + kDigits; }
  NVF_DEVICE void write(int place, Item item) const { storeItem(items_ + place, kSize, item); }
  NVF_DEVICE Item read(int place) const { return loadItem<Item>(items_ + place, kSize); }

  NVF_DEVICE Item readFromRow(Word place) const {
    if constexpr (kBlocks == 1) {
      return read(place % kSize);
    } else {
      return fromWords<Item>(
          [&](int i) { return loadFromPeer(items_ + i * kSize + place % kSize, place / kSize % kBlocks); });
    }
  }

  static NVF_DEVICE void syncRow() {
    if constexpr (kBlocks == 1) {
      syncBlock();
    } else {
      arriveAtCluster<true>();
      waitForCluster();
    }
  }

  // Stable. It starts and ends with the row complete, behind a barrier.
  NVF_DEVICE void sortByDigit(int shift) const {
    const auto digit_of = [&](Item item) { return static_cast<Word>(Order::keyOf(item) >> shift) % kDigits; };
    Word thread = threadIndex();
    forget(thread);  // Or each place is computed before the first pass, and spills.
    Word* const own_counts = counts() + thread / kWarp * kDigits;
    const Word first = thread / kWarp * kWarp * kItems + thread % kWarp;
    Item items[kItems];
    Vector<Int16, kItems> earlier;  // In the warp, with the same digit.
    for (int digit = threadIndex() % kWarp; digit < kDigits; digit += kWarp) {
      store(own_counts + digit, 0);
    }
    syncBlock();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      earlier.insert(i, {{countInWarp(own_counts, digit_of(read(first + i * kWarp)))}});
      forget(earlier.words[i / 2]);
    }
    findStarts(thread);
    // Read again, since registers for them would have spilled.
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      items[i] = read(first + i * kWarp);
    }
    syncBlock();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const Word digit = digit_of(items[i]);
      write(load(starts() + digit) + load(own_counts + digit) + earlier[i], items[i]);
    }
    syncRow();

    if constexpr (kBlocks > 1) {
      findMoves(thread);
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        items[i] = read(i * kThreads + thread);
      }
      syncRow();
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        const Word place = i * kThreads + thread + load(moves() + digit_of(items[i]));
        forEachWord(items[i], [&](int at, Word word) {
          storeToPeer(items_ + at * kSize + place % kSize, place / kSize, word);
        });
      }
      syncRow();
    }
  }

 private:
  // For each warp and digit, then for each digit and the end, then for each digit.
  NVF_DEVICE Word* counts() const {
    return items_ + kSize * kWordsOf<Item>;
  }
  NVF_DEVICE Word* starts() const {
    return counts() + kWarps * kDigits;
  }
  NVF_DEVICE Word* moves() const {
    return starts() + kDigits + 1;
  }

  // Counts each lane's digit, and returns how many were counted before it.
  static NVF_DEVICE Word countInWarp(Word* counts, Word digit) {
    const Word alike = lanesWithDigit(digit);
    const int before = countOnes(alike & ((1U << threadIndex() % kWarp) - 1));
    return shuffle(before == 0 ? fetchAndAdd(counts + digit, countOnes(alike)) : 0, lowestOne(alike)) +
           before;
  }

  // Where each digit starts in the tile, and in `counts` where each warp's part starts within that. A barrier
  // must follow.
  NVF_DEVICE void findStarts(Word thread) const {
    syncBlock();
    for (Word digit = thread; digit < kDigits; digit += kThreads) {
      Word total = 0;
#pragma unroll 4
      for (int warp = 0; warp < kWarps; ++warp) {
        const Word count = load(counts() + warp * kDigits + digit);
        store(counts() + warp * kDigits + digit, total);
        total += count;
      }
      store(starts() + 1 + digit, total);
    }
    syncBlock();
    if (thread < kWarp) {
      constexpr int kEach = kDigits / kWarp;
      Word* const own = starts() + 1 + thread * kEach;
      Word ends[1][kEach];
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        ends[0][i] = load(own + i);
      }
      Sum<Word> carry;
      scanAlongThreads<kWarp>(nullptr, carry, ends);
      storeVector<kEach, sizeof(Word)>(own, ends[0]);
      store(starts(), 0);
    }
  }

  // Before an item come the other blocks' lesser digits, and the earlier blocks' equal ones.
  NVF_DEVICE void findMoves(Word thread) const {
    const int own = blockIndex() % kBlocks;
    for (Word digit = thread; digit < kDigits; digit += kThreads) {
      Word others = 0;
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        others += loadFromPeer(starts() + digit + (block < own ? 1 : 0), block);
      }
      store(moves() + digit, others - load(starts() + digit));
    }
  }

  Word* items_;
};

// Its holes are those of networkSort. In a cluster, `before` must wait for the other blocks to start.
template <typename Order, int kThreads, int kItems, int kBlocks, typename Before, typename After>
NVF_DEVICE void radixSort(Word* shared, Before before, After after) {
  using Key = typename Order::Key;
  const RadixTile<Order, kThreads, kItems, kBlocks> tile(shared);
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    tile.write(i * kThreads + threadIndex(), ~typename Order::Item{0});
  }
  syncBlock();
  DifferingBits<Key> bits;
  before([&](int /*slot*/, auto value, Word position) {
    const auto item = Order::item(value, position);
    bits.add(Order::keyOf(item));
    tile.write(position % tile.kSize, item);
  });
  mergeAlongThreads<kThreads, kBlocks>(tile.scratch(), bits);
  syncBlock();

#pragma unroll 1
  for (Key left = bits.ones & bits.zeros; left != 0; left &= ~(Key{0xff} << lowestOne(left))) {
    tile.sortByDigit(lowestOne(left));
  }
  after([&](Word rank) { return Order::value(tile.readFromRow(rank)); },
        [&](Word rank) { return Order::position(tile.readFromRow(rank)); });
  if constexpr (kBlocks > 1) {
    tile.syncRow();  // Others may still be reading this block's tile.
  }
}

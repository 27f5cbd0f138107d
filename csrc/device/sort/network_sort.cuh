// The skeleton for short rows: a bitonic network over the registers of the threads that share a row. It goes
// through shuffles within a warp, and through shared memory between warps.
#pragma once

#include "rows/collectives.cuh"
#include "sort/networks.cuh"
#include "sort/order.cuh"

// A row's part of the table, with room for kHeld items from each of kWriters threads. One more between
// threads spreads them over the banks.
template <typename Item, int kWriters, int kHeld>
struct ItemTable {
  static constexpr int kPitch = kWriters * (kHeld + 1);
  static constexpr int kWords = kPitch * kWordsOf<Item>;
  Word* words;

  NVF_DEVICE void write(int thread, const Item* items) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      storeItem(words + thread * (kHeld + 1) + i, kPitch, items[i]);
    }
  }
  NVF_DEVICE Item read(int thread, int i) const {
    return loadItem<Item>(words + thread * (kHeld + 1) + i, kPitch);
  }
};

// Compares each item with one of the thread whose number differs by `mask`: the same one, or if kMirrored
// counted from the end. Keeps the least or the greatest.
template <int kThreads, bool kMirrored, typename Item, int kWriters, int kHeld>
NVF_DEVICE void exchange(ItemTable<Item, kWriters, kHeld> table, Item* items, int mask, bool keep_least) {
  Item others[kHeld];
  if (kThreads <= kWarp || mask < kWarp) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      others[i] = fromWords<Item>([&](int word) {
        return shuffle(static_cast<Word>(items[kMirrored ? kHeld - 1 - i : i] >> 32 * word),
                       threadIndex() % kWarp ^ mask);
      });
    }
  } else {
    table.write(threadIndex() % kThreads, items);
    syncBlock();
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      others[i] = table.read(threadIndex() % kThreads ^ mask, kMirrored ? kHeld - 1 - i : i);
    }
    syncBlock();
  }
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    items[i] = (others[i] < items[i]) == keep_least ? others[i] : items[i];
  }
}

// Each run of kThreads threads sorts the first kRanks of a row. `before` gets a function that takes a slot
// below kItems, a value and its position. `after` gets two that give the value and the position of a rank.
template <typename Order, int kThreads, int kItems, int kRanks, typename Before, typename After>
NVF_DEVICE void networkSort(Word* shared, Before before, After after) {
  using Item = typename Order::Item;
  constexpr int kHeld = kRanks < kItems ? kRanks : kItems;
  constexpr int kHolders = kRanks / kHeld;  // The threads over which kRanks items lie.
  using Table = ItemTable<Item, (kThreads > kWarp ? kThreads : kHolders), kHeld>;
  const Table table{shared + threadIndex() / kThreads * Table::kWords};
  const int thread = threadIndex() % kThreads;

  Item items[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    items[i] = ~Item{0};
  }
  before([&](int slot, auto value, Word position) { items[slot] = Order::item(value, position); });

  sortInThread<kItems, kHeld>(items);
  // Each round merges pairs of sorted sequences. Once they hold kRanks items, both keep the lesser half.
#pragma unroll 1
  for (int half = 1; half < kThreads; half *= 2) {
    const int holders = half < kHolders ? half : kHolders;
    exchange<kThreads, true>(table, items, half | (holders - 1), half >= kHolders || (thread & half) == 0);
#pragma unroll 1
    for (int distance = holders / 2; distance > 0; distance /= 2) {
      exchange<kThreads, false>(table, items, distance, (thread & distance) == 0);
    }
    sortBitonic<kHeld>(items);
  }

  if (thread < kHolders) {
    table.write(thread, items);
  }
  syncBlock();
  // Idle threads may ask for any rank. NVRTC 13.0 miscompiles rank % kRanks / kHeld.
  const auto at = [&](Word rank) { return table.read(rank / kHeld % kHolders, rank % kHeld); };
  after([&](Word rank) { return Order::value(at(rank)); },
        [&](Word rank) { return Order::position(at(rank)); });
}

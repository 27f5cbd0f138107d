// A value and its position as one unsigned item, such that ascending items are a stable sort.
#pragma once

#include "core/vector.cuh"

// The upper half is the key. The lower is the position, then whether the value is -0, whose key is that of
// +0.
template <typename T, bool kDescending, int kItemBytes>
struct SortOrder {
  using Item = Either<kItemBytes == 4, Word, Either<kItemBytes == 8, UInt64, unsigned __int128>>;
  using Key = Either<sizeof(T) <= 4, Word, UInt64>;
  static constexpr int kKeyShift = 4 * sizeof(Item);
  static constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1);
  static constexpr Key kAll = kSign | (kSign - 1);
  static constexpr bool kIsFloat = kFloating<Widened<T>>;
  static constexpr Key kFlipped = (kDescending ? kAll : 0) ^ (kSame<T, bool> || kSame<T, UInt8> ? 0 : kSign);

  static NVF_DEVICE Item item(Widened<T> value, Word position) {
    Key key = static_cast<Key>(storedBits<T>(value));
    const bool negative_zero = kIsFloat && key == kSign;
    if constexpr (kIsFloat) {
      key = value != value ? kSign - 1 : negative_zero ? 0 : asSigned(key);
    }
    return Item{key ^ kFlipped} << kKeyShift | (position << 1 | Word{negative_zero});
  }

  static NVF_DEVICE Key keyOf(Item item) { return static_cast<Key>(item >> kKeyShift); }
  static NVF_DEVICE Widened<T> value(Item item) {
    const Key key = keyOf(item) ^ kFlipped;
    return fromStoredBits<T>(!kIsFloat ? key : (item & 1) != 0 ? kSign : asSigned(key));
  }
  static NVF_DEVICE Int64 position(Item item) {
    return static_cast<Either<kItemBytes == 4, unsigned short, Word>>(item) >> 1;
  }

 private:
  // Between a float's bits and a signed integer that orders alike, in either direction.
  static NVF_DEVICE Key asSigned(Key bits) { return (bits & kSign) != 0 ? bits ^ (kSign - 1) : bits; }
};

// Items travel a word at a time.
template <typename Item>
constexpr int kWordsOf = sizeof(Item) / sizeof(Word);

template <typename Item, typename Take>
NVF_DEVICE void forEachWord(Item item, Take take) {
#pragma unroll
  for (int i = 0; i < kWordsOf<Item>; ++i) {
    take(i, static_cast<Word>(item >> 32 * i));
  }
}
template <typename Item, typename Give>
NVF_DEVICE Item fromWords(Give give) {
  Item item = 0;
#pragma unroll
  for (int i = 0; i < kWordsOf<Item>; ++i) {
    item |= Item{give(i)} << 32 * i;
  }
  return item;
}

// In shared memory its words lie `pitch` apart.
template <typename Item>
NVF_DEVICE void storeItem(Word* target, int pitch, Item item) {
  forEachWord(item, [&](int i, Word word) { store(target + i * pitch, word); });
}
template <typename Item>
NVF_DEVICE Item loadItem(const Word* source, int pitch) {
  return fromWords<Item>([&](int i) { return load(source + i * pitch); });
}

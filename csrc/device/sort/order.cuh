// A value and its position as one unsigned item, such that ascending items are a stable sort.
#pragma once

#include "core/vector.cuh"

// From the top: the key, the position, and whether the value is -0, whose key must be that of +0.
template <typename T, bool kDescending>
struct SortOrder {
  using Item = Either<sizeof(T) <= 2, Word, Either<sizeof(T) == 4, UInt64, unsigned __int128>>;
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

  static NVF_DEVICE Widened<T> value(Item item) {
    const Key key = static_cast<Key>(item >> kKeyShift) ^ kFlipped;
    return fromStoredBits<T>(!kIsFloat ? key : (item & 1) != 0 ? kSign : asSigned(key));
  }
  static NVF_DEVICE Int64 position(Item item) { return static_cast<unsigned short>(item) >> 1; }

 private:
  // Between a float's bits and a signed integer that orders alike, in either direction.
  static NVF_DEVICE Key asSigned(Key bits) { return (bits & kSign) != 0 ? bits ^ (kSign - 1) : bits; }
};

// Runs of elements, packed as they lie in memory, and the ways to load and store them.
#pragma once

#include "core/primitives.cuh"

// The hardware's conversions make all NaNs one. If a kernel asks, a NaN's bits move to a float's top, and
// back.
template <typename T>
inline constexpr bool kKeepsNaNBits = false;

template <typename T>
NVF_DEVICE Word withNaNBits(Word rounded, float value) {
  const Word bits = bitsOf(value);
  const Word moved = kSame<T, Half> ? (bits >> 16 & 0xfc00) | (bits >> 13 & 0x3ff) : bits >> 16;
  // Any other NaN could become an infinity.
  return value != value && bits << (kSame<T, Half> ? 19 : 16) == 0 ? moved : rounded & 0xffff;
}

template <typename T, int kLanes>
struct Vector {
  static constexpr int kSize = sizeof(T);
  static constexpr int kBytes = kLanes * kSize;
  static constexpr int kWords = (kBytes + 3) / 4;

  Word words[kWords] = {};

  NVF_DEVICE Widened<T> operator[](int lane) const {
    const Word word = words[lane * kSize / 4];
    const Word low = word >> (lane * kSize % 4 * 8);
    if constexpr (kSize == 8) {
      const UInt64 bits = UInt64{words[2 * lane + 1]} << 32 | word;
      if constexpr (kFloating<T>) {
        return doubleFromBits(bits);
      } else {
        return static_cast<T>(bits);
      }
    } else if constexpr (kSame<T, float>) {
      return floatFromBits(word);
    } else if constexpr (kSame<T, BFloat16>) {
      return floatFromBits(lane % 2 == 0 ? word << 16 : word & 0xffff0000U);
    } else if constexpr (kSame<T, Half>) {
      if (kKeepsNaNBits<T> && (low & 0x7fff) > 0x7c00) {
        return floatFromBits((low & 0x8000) << 16 | 0x7f800000 | (low & 0x3ff) << 13);
      }
      return unpackHalf(static_cast<unsigned short>(low));
    } else if constexpr (kSame<T, bool>) {
      return (word & 0xffU << lane % 4 * 8) != 0;
    } else {
      return static_cast<T>(low);
    }
  }

  NVF_DEVICE Vector<T, 1> extract(int lane) const {
    Vector<T, 1> element;
    element.words[0] = words[lane * kSize / 4] >> (lane * kSize % 4 * 8);
    if constexpr (kSize < 4) {
      element.words[0] &= (1U << 8 * kSize) - 1;
    } else if constexpr (kSize == 8) {
      element.words[1] = words[2 * lane + 1];
    }
    return element;
  }

  // Fills a lane that is still zero.
  NVF_DEVICE void insert(int lane, const Vector<T, 1>& element) {
    words[lane * kSize / 4] |= element.words[0] << (lane * kSize % 4 * 8);
    if constexpr (kSize == 8) {
      words[2 * lane + 1] = element.words[1];
    }
  }
};

// The lanes at these places, in order. A negative place gives zero.
template <int... kPlaces, typename T, int kLanes>
NVF_DEVICE Vector<T, sizeof...(kPlaces)> pickLanes(const Vector<T, kLanes>& source) {
  Vector<T, sizeof...(kPlaces)> picked;
  int lane = 0;
  ((kPlaces >= 0 ? picked.insert(lane, source.extract(kPlaces)) : void(), ++lane), ...);
  return picked;
}

template <typename T, int kLanes>
NVF_DEVICE Vector<T, kLanes> pack(const Widened<T>* values) {
  Vector<T, kLanes> vector;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if constexpr (!kSame<T, Widened<T>>) {
      if (lane % 2 == 0) {
        const float high = lane + 1 < kLanes ? values[lane + 1] : 0.0F;
        const Word pair = kSame<T, Half> ? packHalf(values[lane], high) : packBFloat16(values[lane], high);
        vector.words[lane / 2] =
            kKeepsNaNBits<T> ? withNaNBits<T>(pair >> 16, high) << 16 | withNaNBits<T>(pair, values[lane])
                             : pair;
      }
    } else {
      UInt64 bits = 0;
      if constexpr (kFloating<T>) {
        bits = bitsOf(values[lane]);
      } else {
        bits = static_cast<UInt64>(values[lane]) & ~UInt64{0} >> (64 - 8 * sizeof(T));
      }
      Vector<T, 1> element;
      element.words[0] = static_cast<Word>(bits);
      if constexpr (sizeof(T) == 8) {
        element.words[1] = static_cast<Word>(bits >> 32);
      }
      vector.insert(lane, element);
    }
  }
  return vector;
}

// A value as it lies in memory, and back.
template <typename T>
NVF_DEVICE UInt64 storedBits(Widened<T> value) {
  const Vector<T, 1> element = pack<T, 1>(&value);
  return sizeof(T) == 8 ? UInt64{element.words[element.kWords - 1]} << 32 | element.words[0]
                        : element.words[0];
}
template <typename T>
NVF_DEVICE Widened<T> fromStoredBits(UInt64 bits) {
  Vector<T, 1> element;
  element.words[element.kWords - 1] = static_cast<Word>(bits >> 32);
  element.words[0] = static_cast<Word>(bits);
  return element[0];
}

// The nearest value that a half type holds.
template <typename T>
NVF_DEVICE float roundTo(float value) {
  if constexpr (kSame<T, BFloat16>) {
    return floatFromBits(packBFloat16(0.0F, value));
  } else {
    return pack<T, 1>(&value)[0];
  }
}

// For an integer of up to 16 bits. The instruction for those has an eighth of the speed of an addition.
NVF_DEVICE float smallToFloat(int value) {
  return floatFromBits(0x4b400000 + value) - 0x1.8p23F;
}

// The kBytes of two blocks that start `shift` bytes into the first.
template <int kBytes>
NVF_DEVICE void shiftDown(const Word (&blocks)[8], int shift, Word* words) {
  Word both[8];
  memcpy(both, blocks, sizeof(both));
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    both[i] = (shift & 8) != 0 ? both[i + 2] : both[i];
  }
#pragma unroll
  for (int i = 0; i < 5; ++i) {
    both[i] = (shift & 4) != 0 ? both[i + 1] : both[i];
  }
#pragma unroll
  for (int i = 0; i < kBytes / 4; ++i) {
    words[i] = funnelShiftRight(both[i], both[i + 1], shift % 4 * 8);
  }
}

// Reads up to 16 bytes from any address, as the two aligned blocks that hold them.
template <int kBytes>
NVF_DEVICE void loadShifted(const char* source, Word* words) {
  Word both[8];
  loadEnclosing(source, both);
  loadEnclosing(source + kBytes - 1, both + 4);
  shiftDown<kBytes>(both, static_cast<int>(reinterpret_cast<UInt64>(source) & 15), words);
}

// Consecutive elements from an address that is a multiple of kAlignment bytes; zeros if not `valid`.
template <int kLanes, int kAlignment, typename T>
NVF_DEVICE Vector<T, kLanes> loadVector(const T* source, bool valid = true) {
  using Result = Vector<T, kLanes>;
  constexpr int kChunk = Result::kBytes < 16 ? Result::kBytes : 16;
  const char* bytes = reinterpret_cast<const char*>(source);
  Result vector;
  if (!valid) {
    return vector;
  }
  if constexpr (kAlignment >= kChunk || kAlignment >= 8) {
    constexpr int kAccess = kAlignment < kChunk ? kAlignment : kChunk;
#pragma unroll
    for (int at = 0; at < Result::kBytes; at += kAccess) {
      loadWords<kAccess>(bytes + at, vector.words + at / 4);
    }
  } else if constexpr (kChunk >= 8) {
#pragma unroll
    for (int at = 0; at < Result::kBytes; at += kChunk) {
      loadShifted<kChunk>(bytes + at, vector.words + at / 4);
    }
  } else {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      vector.insert(lane, loadVector<1, sizeof(T)>(source + lane));
    }
  }
  return vector;
}

template <typename T>
NVF_DEVICE Widened<T> load(const T* source, bool valid = true) {
  return loadVector<1, sizeof(T)>(source, valid)[0];
}

// As loadVector, for whole aligned blocks of 16 bytes that the kernel reads once.
template <int kLanes, typename T>
NVF_DEVICE Vector<T, kLanes> streamVector(const T* source, bool valid = true) {
  Vector<T, kLanes> vector;
#pragma unroll
  for (int at = 0; at < vector.kWords && valid; at += 4) {
    loadOnce(reinterpret_cast<const Word*>(source) + at, vector.words + at);
  }
  return vector;
}

// As loadVector, where only lanes [first, end) may be read: at the seams of a pad or a cat. `room` is the
// elements from `source` to the tensor's end, which the blocks of a shifted read must not pass.
template <int kLanes, int kAlignment, typename T, typename Index>
NVF_DEVICE Vector<T, kLanes> loadLanes(const T* source, Index first, Index end, Index room,
                                       bool valid = true) {
  const bool whole = first <= 0 && end >= kLanes && room >= kLanes + Index(16 / sizeof(T));
  Vector<T, kLanes> vector = loadVector<kLanes, kAlignment>(source, valid && whole);
  if (valid && !whole && first < kLanes && end > 0) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      vector.insert(lane, loadVector<1, sizeof(T)>(source + lane, lane >= first && lane < end));
    }
  }
  return vector;
}

template <int kAlignment, typename T, int kLanes>
NVF_DEVICE void storePacked(T* target, const Vector<T, kLanes>& vector) {
  constexpr int kBytes = Vector<T, kLanes>::kBytes;
  constexpr int kChunk = kBytes < 16 ? kBytes : 16;
  constexpr int kAccess = kAlignment < kChunk ? kAlignment : kChunk;
#pragma unroll
  for (int at = 0; at < kBytes; at += kAccess) {
    char* place = reinterpret_cast<char*>(target) + at;
    if constexpr (kAccess >= 4) {
      storeWords<kAccess>(place, vector.words + at / 4);
    } else {
      const Word low = vector.words[at / 4] >> (at % 4 * 8);
      storeWords<kAccess>(place, &low);
    }
  }
}

template <int kLanes, int kAlignment, typename T>
NVF_DEVICE void storeVector(T* target, const Widened<T>* values) {
  storePacked<kAlignment>(target, pack<T, kLanes>(values));
}

template <typename T>
NVF_DEVICE void store(T* target, Widened<T> value) {
  storeVector<1, sizeof(T)>(target, &value);
}

// Starts copying an aligned vector, of a multiple of 16 bytes, to shared memory.
template <int kLanes, typename T>
NVF_DEVICE void copyVectorAsync(T* target, const T* source, bool valid = true) {
#pragma unroll
  for (int lane = 0; lane < kLanes; lane += 16 / sizeof(T)) {
    copyAsync(target + lane, source + lane, valid);
  }
}

// Keeps a row in registers in its packed form between two passes over it.
template <typename T, int kLanes, int kSteps>
NVF_DEVICE void keepPacked(Vector<T, kLanes> (&vectors)[kSteps]) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
#pragma unroll
    for (int word = 0; word < Vector<T, kLanes>::kWords; ++word) {
      forget(vectors[step].words[word]);
    }
  }
}

// The GPU's atomic instructions. The emulator replaces this file with a host twin.
#pragma once

#include "core/vector.cuh"

// How many elements one instruction can add to: 0 if none can.
template <typename T>
constexpr int kMostLanesAdded = kSame<T, int> || sizeof(T) == 8 ? 1
                                : !kFloating<Widened<T>>        ? 0
                                : __CUDA_ARCH__ >= 900          ? 16 / sizeof(T)
                                : kSame<T, BFloat16>            ? 0
                                                                : 4 / sizeof(T);

#define NVF_ADD_HALVES(type)                                                                                \
  if constexpr (kLanes == 8) {                                                                              \
    asm volatile("red.global.add.noftz.v4." type "x2 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(words[0]), \
                 "r"(words[1]), "r"(words[2]), "r"(words[3]));                                              \
  } else if constexpr (kLanes == 4) {                                                                       \
    asm volatile("red.global.add.noftz.v2." type "x2 [%0], {%1, %2};" ::"l"(target), "r"(words[0]),         \
                 "r"(words[1]));                                                                            \
  } else if constexpr (kLanes == 2) {                                                                       \
    asm volatile("red.global.add.noftz." type "x2 [%0], %1;" ::"l"(target), "r"(words[0]));                 \
  } else {                                                                                                  \
    asm volatile("red.global.add.noftz." type " [%0], %1;" ::"l"(target),                                   \
                 "h"(static_cast<unsigned short>(words[0])));                                               \
  }

// `target` is aligned to the vector. It may lie in shared memory only for one element of 4 or 8 bytes.
template <typename T, int kLanes>
NVF_DEVICE void addAtomically(T* target, const Vector<T, kLanes>& terms) {
  const Word* words = terms.words;
  if constexpr (kSame<T, Half>) {
    NVF_ADD_HALVES("f16")
  } else if constexpr (kSame<T, BFloat16>) {
    NVF_ADD_HALVES("bf16")
  } else if constexpr (kLanes == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(target), "f"(terms[0]), "f"(terms[1]),
                 "f"(terms[2]), "f"(terms[3]));
  } else if constexpr (kLanes == 2) {
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(target), "f"(terms[0]), "f"(terms[1]));
  } else if constexpr (kSame<T, Int64>) {
    atomicAdd(reinterpret_cast<UInt64*>(target), static_cast<UInt64>(terms[0]));
  } else {
    atomicAdd(target, terms[0]);
  }
}

// Writes `desired` if the element has the bits `expected`. Returns those that it had.
template <typename T>
NVF_DEVICE UInt64 compareAndSwap(T* target, UInt64 expected, UInt64 desired) {
  if constexpr (sizeof(T) == 8) {
    return atomicCAS(reinterpret_cast<UInt64*>(target), expected, desired);
  } else if constexpr (sizeof(T) == 4) {
    return atomicCAS(reinterpret_cast<Word*>(target), static_cast<Word>(expected),
                     static_cast<Word>(desired));
  } else {
    // Within the aligned word around it, which the allocation holds whole.
    const int place = static_cast<int>(reinterpret_cast<UInt64>(target) & 3);
    Word* const word = reinterpret_cast<Word*>(reinterpret_cast<char*>(target) - place);
    const Word mask = (sizeof(T) == 2 ? 0xffffU : 0xffU) << 8 * place;
    for (Word neighbours = *word & ~mask;;) {
      const Word seen = atomicCAS(word, neighbours | static_cast<Word>(expected) << 8 * place,
                                  neighbours | static_cast<Word>(desired) << 8 * place);
      if ((seen & ~mask) == neighbours) {
        return (seen & mask) >> 8 * place;
      }
      neighbours = seen & ~mask;
    }
  }
}

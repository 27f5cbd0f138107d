// The host twin of device/sort/digits.cuh.
#pragma once

#include "core/primitives.cuh"

inline Word lanesWithDigit(Word digit) {
  return NVF_MACHINE(match, digit & 0xff);
}

inline int countOnes(Word bits) {
  int ones = 0;
  for (; bits != 0; bits &= bits - 1) {
    ++ones;
  }
  return ones;
}
inline int lowestOne(UInt64 bits) {
  return __builtin_ctzll(bits);
}

inline Word fetchAndAdd(Word* counter, Word amount) {
  NVF_MACHINE(check_store, counter, sizeof(Word));
  return (*counter += amount) - amount;
}

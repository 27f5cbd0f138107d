// What a radix sort needs of the GPU. The emulator replaces this file with a host twin.
#pragma once

#include "core/primitives.cuh"

// One bit for each lane of the warp that has the same 8-bit digit. All 32 must call it. The instruction for
// this takes a turn for each distinct digit, so eight votes are faster.
NVF_DEVICE Word lanesWithDigit(Word digit) {
  Word lanes = ~0U;
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) {
    // From C++, the compiler tests each bit twice.
    Word votes;
    asm volatile(
        "{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1; @!set not.b32 %0, %0; }"
        : "=r"(votes)
        : "r"(digit & 1U << bit));
    lanes &= votes;
  }
  return lanes;
}

NVF_DEVICE int countOnes(Word bits) {
  return __popc(bits);
}
// The place of the lowest one, which there must be.
NVF_DEVICE int lowestOne(Word bits) {
  return __ffs(bits) - 1;
}
NVF_DEVICE int lowestOne(UInt64 bits) {
  return __ffsll(bits) - 1;
}

// In shared memory. Returns what was there.
NVF_DEVICE Word fetchAndAdd(Word* counter, Word amount) {
  return atomicAdd(counter, amount);
}

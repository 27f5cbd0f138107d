// Random values as pure functions of the generator's state, the draw's number and the element's
// index, so that any schedule, and any recomputation, gives the same bits.
#pragma once

#include "core/primitives.cuh"

struct RandomBlock {
  Word words[4];

  // Selects instead of indexing, which would put the words in local memory.
  NVF_DEVICE Word operator[](int i) const {
    return (i & 2) != 0 ? ((i & 1) != 0 ? words[3] : words[2]) : ((i & 1) != 0 ? words[1] : words[0]);
  }
};

// Reads a captured state's numbers, once for all the blocks that a thread draws.
NVF_DEVICE RandomState settled(const RandomState& state) {
  const bool captured = state.captured_seed != nullptr;
  return {captured ? *state.captured_seed : state.seed,
          state.offset + (captured ? *state.captured_offset : 0), nullptr, nullptr};
}

// Philox4x32-10 (Salmon et al., 2011), with torch's split of the counter into offset and subsequence.
NVF_DEVICE RandomBlock philox(const RandomState& state, int draw, UInt64 subsequence) {
  const UInt64 seed = settled(state).seed;
  const UInt64 offset = settled(state).offset / 4 + draw;
  Word key[2] = {static_cast<Word>(seed), static_cast<Word>(seed >> 32)};
  RandomBlock block = {{static_cast<Word>(offset), static_cast<Word>(offset >> 32),
                        static_cast<Word>(subsequence), static_cast<Word>(subsequence >> 32)}};
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const UInt64 first = UInt64{0xD2511F53U} * block.words[0];
    const UInt64 second = UInt64{0xCD9E8D57U} * block.words[2];
    block = {{static_cast<Word>(second >> 32) ^ block.words[1] ^ key[0], static_cast<Word>(second),
              static_cast<Word>(first >> 32) ^ block.words[3] ^ key[1], static_cast<Word>(first)}};
    key[0] += 0x9E3779B9U;
    key[1] += 0xBB67AE85U;
  }
  return block;
}

// Uniform on [0, 1). A block holds four floats or two doubles; `slot` picks one.
template <typename T>
NVF_DEVICE T uniform(const RandomBlock& block, int slot) {
  if constexpr (kSame<T, double>) {
    return static_cast<double>((UInt64{block[2 * slot]} << 32 | block[2 * slot + 1]) >> 11) * 0x1p-53;
  } else {
    return static_cast<float>(block[slot] >> 8) * 0x1p-24F;
  }
}

// Box and Muller's transform, on the pair of uniform values that `slot` belongs to.
template <typename T>
NVF_DEVICE T normal(const RandomBlock& block, int slot) {
  const T radius = sqrt(-2 * log(1 - uniform<T>(block, slot & ~1)));
  const T angle = static_cast<T>(6.283185307179586) * uniform<T>(block, slot | 1);
  return radius * ((slot & 1) != 0 ? sin(angle) : cos(angle));
}

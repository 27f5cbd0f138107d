// The host twin of device/core/primitives.cuh, which says what each function means.
#pragma once

#include "builtins.cuh"
#include "core/types.cuh"
#include "entry.cuh"

#define NVF_RARELY_CALLED inline
#define NVF_DEVICE inline
#define NVF_MACHINE(function, ...) \
  nvf::emulator::machine->function(nvf::emulator::machine->grid __VA_OPT__(, ) __VA_ARGS__)

inline int threadIndex() {
  return nvf::emulator::machine->thread;
}
inline int blockIndex() {
  return nvf::emulator::machine->block;
}
inline char* sharedMemory() {
  return nvf::emulator::machine->shared_memory;
}

inline void syncBlock() {
  NVF_MACHINE(sync_block);
}
inline void followEarlierKernels() {
  NVF_MACHINE(wait_for_earlier_kernels);
}
inline Word shuffle(Word word, int source) {
  return NVF_MACHINE(shuffle, word, source);
}
inline bool anyInWarp(bool holds) {
  return NVF_MACHINE(match, holds) != ~Word{0} || holds;
}
template <bool kPublish>
inline void arriveAtCluster() {
  NVF_MACHINE(arrive_at_cluster, kPublish);
}
inline void waitForCluster() {
  NVF_MACHINE(wait_for_cluster);
}
inline Word sharedAddress(const void* pointer) {
  return static_cast<Word>(static_cast<const char*>(pointer) - sharedMemory());
}
inline void storeToPeer(Word* local, int rank, Word word) {
  NVF_MACHINE(store_to_peer, local, rank, word);
}
inline Word loadFromPeer(const Word* local, int rank) {
  return NVF_MACHINE(load_from_peer, local, rank);
}

template <int kBytes>
inline void loadWords(const void* source, Word* words) {
  static_assert(kAccessSize<kBytes>);
  NVF_MACHINE(check_load, source, kBytes);
  words[0] = 0;
  __builtin_memcpy(words, source, kBytes);
}
template <int kBytes>
inline void storeWords(void* target, const Word* words) {
  static_assert(kAccessSize<kBytes>);
  NVF_MACHINE(check_store, target, kBytes);
  __builtin_memcpy(target, words, kBytes);
}
inline void loadOnce(const void* source, Word* words) {
  loadWords<16>(source, words);
}
inline void loadEnclosing(const char* byte, Word* words) {
  NVF_MACHINE(load_enclosing, byte, words);
}
inline void copyAsync(void* target, const void* source, bool valid) {
  NVF_MACHINE(copy_async, target, source, valid);
}
inline void waitForCopies() {
  NVF_MACHINE(wait_for_copies);
}
inline void prefetch(const void* byte) {
  NVF_MACHINE(prefetch, byte);
}
inline void forget(Word&) {}

// It fails at once, since here memory outlives the error.
struct Assertion {
  const char* complaint;

  void require(bool condition) const {
    if (!condition) {
      NVF_MACHINE(fail_index_check, complaint);
    }
  }
};

inline Word bitsOf(float value) {
  return __builtin_bit_cast(Word, value);
}
inline UInt64 bitsOf(double value) {
  return __builtin_bit_cast(UInt64, value);
}
inline float floatFromBits(Word bits) {
  return __builtin_bit_cast(float, bits);
}
inline double doubleFromBits(UInt64 bits) {
  return __builtin_bit_cast(double, bits);
}

namespace nvf::emulator {

constexpr Word kShortNaN = 0x7fff;

// Drops the low bits, rounding to nearest even.
inline Word roundOff(Word bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

inline Word bfloat16Bits(float value) {
  return value != value ? kShortNaN : roundOff(bitsOf(value), 16);
}

inline Word halfBits(float value) {
  const Word sign = bitsOf(value) >> 16 & 0x8000;
  const float magnitude = fabs(value);
  if (value != value) {
    return kShortNaN;
  }
  if (magnitude < 0x1p-14F) {
    return sign | static_cast<Word>(rint(magnitude * 0x1p24F));
  }
  return sign | (magnitude >= 0x1p16F ? 0x7c00 : roundOff(bitsOf(magnitude * 0x1p-112F), 13));
}

inline float flushSubnormal(float x) {
  return fabs(x) < 0x1p-126F ? copysign(0.0F, x) : x;
}

}  // namespace nvf::emulator

inline Word packBFloat16(float low, float high) {
  return nvf::emulator::bfloat16Bits(high) << 16 | nvf::emulator::bfloat16Bits(low);
}
inline Word packHalf(float low, float high) {
  return nvf::emulator::halfBits(high) << 16 | nvf::emulator::halfBits(low);
}
inline float unpackHalf(unsigned short bits) {
  const float moved = floatFromBits((bits & 0x8000U) << 16 | (bits & 0x7fffU) << 13);
  if ((bits & 0x7c00) == 0x7c00) {
    return floatFromBits((bits & 0x3ff) != 0 ? 0x7fffffffU : bitsOf(moved) | 0x7f800000U);
  }
  return moved * 0x1p112F;
}

// Rounding to float32 first changes nothing for a lone sum or a lone product, which is all that kernels ask
// for.
template <typename T>
inline Word multiplyAddPairs(Word a, Word b, Word c) {
  const auto result = [&](int shift) {
    const auto value = [&](Word word) {
      return kSame<T, Half> ? unpackHalf(static_cast<unsigned short>(word >> shift))
                            : floatFromBits(word >> shift << 16);
    };
    return fma(value(a), value(b), value(c));
  };
  return kSame<T, Half> ? packHalf(result(0), result(16)) : packBFloat16(result(0), result(16));
}

inline Word multiplyHigh(Word a, Word b) {
  return static_cast<Word>(UInt64{a} * b >> 32);
}
inline Word funnelShiftRight(Word low, Word high, int bits) {
  return static_cast<Word>((UInt64{high} << 32 | low) >> (bits & 31));
}

inline Word pickBytes(Word word, Word choice) {
  Word picked = 0;
  for (int byte = 0; byte < 4; ++byte) {
    picked |= static_cast<Word>(UInt64{word} >> 8 * (choice >> 4 * byte & 7) & 0xff) << 8 * byte;
  }
  return picked;
}
inline Word maskAndSet(Word word, Word mask, Word bits) {
  return (word & mask) | bits;
}

// As on the GPU, -0 is less than +0, and the order of the operands never shows.
inline float maximum(float a, float b) {
  return a != a || b != b ? floatFromBits(0x7fffffffU) : a > b || (a == b && signbit(b)) ? a : b;
}
inline float minimum(float a, float b) {
  return a != a || b != b ? floatFromBits(0x7fffffffU) : a < b || (a == b && signbit(a)) ? a : b;
}

inline float approximateExp2(float x) {
  return nvf::emulator::flushSubnormal(exp2(x));
}
inline float approximateLog2(float x) {
  return log2(x);
}
inline float approximateReciprocal(float x) {
  return nvf::emulator::flushSubnormal(1 / nvf::emulator::flushSubnormal(x));
}
inline float approximateDivide(float a, float b) {
  return a / b;
}
inline float approximateSquareRoot(float x) {
  return sqrt(x);
}

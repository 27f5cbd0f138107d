// What only a GPU can do. The emulator replaces this file with a host twin.
#pragma once

#include "core/types.cuh"

#define NVF_DEVICE __device__ __forceinline__
#define NVF_RARELY_CALLED __device__ __noinline__ inline
// The compiler is given NVF_SPILLS: how often the kernel has spilled. Each time it gets twice the registers.
#define NVF_KERNEL(threads, blocks_per_multiprocessor)       \
  extern "C" __global__ void __launch_bounds__(              \
      threads, NVF_SPILLS == 0 ? (blocks_per_multiprocessor) \
                               : ((blocks_per_multiprocessor)-1) / (1 << NVF_SPILLS) + 1)

// Grids and blocks have one dimension.
NVF_DEVICE int threadIndex() {
  return threadIdx.x;
}
NVF_DEVICE int blockIndex() {
  return blockIdx.x;
}

NVF_DEVICE char* sharedMemory() {
  extern __shared__ __align__(1024) char shared_memory[];  // As swizzled tiles must be.
  return shared_memory;
}

NVF_DEVICE void syncBlock() {
  __syncthreads();
}

// For a kernel that is launched to start early: waits for the end of those before it, and lets the next one
// start. Until then it may read only what no earlier kernel writes, and write nothing to global memory.
NVF_DEVICE void followEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The word that lane `source` of this warp passed. All 32 lanes must call it.
NVF_DEVICE Word shuffle(Word word, int source) {
  return __shfl_sync(0xffffffffU, word, source);
}

NVF_DEVICE bool anyInWarp(bool holds) {
  return __any_sync(0xffffffffU, holds);
}

// Every thread of a cluster alternates between arriving and waiting. Only an arrival that
// publishes makes the thread's earlier stores visible to those that have waited for it.
template <bool kPublish>
NVF_DEVICE void arriveAtCluster() {
  if constexpr (kPublish) {
    asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
  } else {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  }
}
NVF_DEVICE void waitForCluster() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

NVF_DEVICE Word sharedAddress(const void* pointer) {
  return static_cast<Word>(__cvta_generic_to_shared(pointer));
}

// The place in block `rank`'s shared memory that `local` has in this block's. To use it, that block must have
// started, and not yet ended.
NVF_DEVICE Word addressAtPeer(const Word* local, int rank) {
  Word remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(sharedAddress(local)), "r"(rank));
  return remote;
}
NVF_DEVICE void storeToPeer(Word* local, int rank, Word word) {
  asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(addressAtPeer(local, rank)), "r"(word) : "memory");
}
NVF_DEVICE Word loadFromPeer(const Word* local, int rank) {
  Word word;
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(word) : "r"(addressAtPeer(local, rank)));
  return word;
}

// One access of 1, 2, 4, 8 or 16 bytes, aligned to its size, to global or shared memory.
template <int kBytes>
NVF_DEVICE void loadWords(const void* source, Word* words) {
  static_assert(kAccessSize<kBytes>);
  if constexpr (kBytes == 16) {
    const uint4 bits = *static_cast<const uint4*>(source);
    words[0] = bits.x, words[1] = bits.y, words[2] = bits.z, words[3] = bits.w;
  } else if constexpr (kBytes == 8) {
    const uint2 bits = *static_cast<const uint2*>(source);
    words[0] = bits.x, words[1] = bits.y;
  } else if constexpr (kBytes == 4) {
    words[0] = *static_cast<const Word*>(source);
  } else if constexpr (kBytes == 2) {
    words[0] = *static_cast<const unsigned short*>(source);
  } else {
    words[0] = *static_cast<const UInt8*>(source);
  }
}

template <int kBytes>
NVF_DEVICE void storeWords(void* target, const Word* words) {
  static_assert(kAccessSize<kBytes>);
  if constexpr (kBytes == 16) {
    *static_cast<uint4*>(target) = uint4{words[0], words[1], words[2], words[3]};
  } else if constexpr (kBytes == 8) {
    *static_cast<uint2*>(target) = uint2{words[0], words[1]};
  } else if constexpr (kBytes == 4) {
    *static_cast<Word*>(target) = words[0];
  } else if constexpr (kBytes == 2) {
    *static_cast<unsigned short*>(target) = words[0];
  } else {
    *static_cast<UInt8*>(target) = words[0];
  }
}

// 16 aligned bytes of global memory that the kernel reads only once. They displace nothing in L1, and L2
// fetches the rest of their line: memory is a sixth slower in pieces of 64 bytes.
NVF_DEVICE void loadOnce(const void* source, Word* words) {
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(source));
}

// The aligned 16 bytes around one byte of a tensor. Any before the tensor's start are garbage, but
// readable: allocations are aligned to more than that.
NVF_DEVICE void loadEnclosing(const char* byte, Word* words) {
  loadWords<16>(byte - (reinterpret_cast<UInt64>(byte) & 15), words);
}

// Starts a copy of 16 aligned bytes from global to shared memory, or of zeros if not `valid`.
// The calling thread may read them after waitForCopies.
NVF_DEVICE void copyAsync(void* target, const void* source, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(target)), "l"(source),
               "r"(valid ? 16 : 0)
               : "memory");
}
NVF_DEVICE void waitForCopies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// Asks for a tensor's byte to be brought into L2.
NVF_DEVICE void prefetch(const void* byte) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(byte));
}

// Hides a register's origin, so that what was computed from it is computed again, not kept.
NVF_DEVICE void forget(Word& word) {
  asm volatile("" : "+r"(word));
}

extern "C" __device__ void __assertfail(const char*, const char*, unsigned, const char*, unsigned long);

// Ends the kernel with a device-side assertion, but only at the end of its scope: a call in the way would
// make each load wait for the one before.
struct Assertion {
  const char* complaint;
  bool holds = true;

  NVF_DEVICE void require(bool condition) { holds &= condition; }
  NVF_DEVICE ~Assertion() {
    if (!holds) {
      __assertfail(complaint, "nvfuser_backend", 0, "generated kernel", 1);
    }
  }
};

NVF_DEVICE Word bitsOf(float value) {
  return __float_as_uint(value);
}
NVF_DEVICE UInt64 bitsOf(double value) {
  return __double_as_longlong(value);
}
NVF_DEVICE float floatFromBits(Word bits) {
  return __uint_as_float(bits);
}
NVF_DEVICE double doubleFromBits(UInt64 bits) {
  return __longlong_as_double(bits);
}

// Two values rounded to nearest even, `low` in the low half.
NVF_DEVICE Word packBFloat16(float low, float high) {
  Word word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
NVF_DEVICE Word packHalf(float low, float high) {
  Word word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
NVF_DEVICE float unpackHalf(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// a * b + c, rounded once, for both halves of the words.
template <typename T>
NVF_DEVICE Word multiplyAddPairs(Word a, Word b, Word c) {
  Word result;
  if constexpr (kSame<T, Half>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

#if __CUDA_ARCH__ >= 890
#define NVF_CONVERTS_FLOAT8
// Rounded to nearest even, and no further than the largest finite value.
template <typename T>
NVF_DEVICE Word saturateToFloat8(float value) {
  unsigned short pair;
  if constexpr (kSame<T, Float8E4M3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0F), "f"(value));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0F), "f"(value));
  }
  return pair;
}
#endif

NVF_DEVICE Word multiplyHigh(Word a, Word b) {
  return __umulhi(a, b);
}
// The low word of high:low shifted right by 0 to 31 bits.
NVF_DEVICE Word funnelShiftRight(Word low, Word high, int bits) {
  return __funnelshift_r(low, high, bits);
}

// Each digit of `choice`, in hexadecimal, names a byte of the word, or is 4 for a zero.
NVF_DEVICE Word pickBytes(Word word, Word choice) {
  return __byte_perm(word, 0, choice);
}
// word & mask | bits, in one instruction.
NVF_DEVICE Word maskAndSet(Word word, Word mask, Word bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

// NaN if either is.
NVF_DEVICE float maximum(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
NVF_DEVICE float minimum(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// Good to 2 units in the last place. The first two flush subnormal numbers to zero.
NVF_DEVICE float approximateExp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
NVF_DEVICE float approximateReciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
NVF_DEVICE float approximateDivide(float a, float b) {
  float result;
  asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
// Near 1 its error is absolute.
NVF_DEVICE float approximateLog2(float x) {
  float result;
  asm("lg2.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
NVF_DEVICE float approximateSquareRoot(float x) {
  float result;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

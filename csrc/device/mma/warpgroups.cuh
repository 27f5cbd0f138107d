// Hopper's products, which four neighbouring warps start together and which then run on their own. A kernel
// that includes this file is compiled for sm_90a. The emulator replaces it with a host twin.
#pragma once

#include "core/primitives.cuh"

#define NVF_EIGHT(i)                                                                         \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), \
      "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define NVF_SUMS_16 NVF_EIGHT(0), NVF_EIGHT(8)
#define NVF_SUMS_32 NVF_SUMS_16, NVF_EIGHT(16), NVF_EIGHT(24)
#define NVF_SUMS_48 NVF_SUMS_32, NVF_EIGHT(32), NVF_EIGHT(40)
#define NVF_SUMS_64 NVF_SUMS_48, NVF_EIGHT(48), NVF_EIGHT(56)
#define NVF_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NVF_NAMES_32 \
  NVF_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NVF_NAMES_48 \
  NVF_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NVF_NAMES_64 \
  NVF_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NVF_WGMMA_OF(kind, count, operands, ...)                                                  \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" kind " {" NVF_NAMES_##count "}, " operands ";" \
               : NVF_SUMS_##count                                                                 \
               : __VA_ARGS__)
#define NVF_WGMMA(columns, ...)                              \
  if constexpr (kColumns == columns && kSame<T, Half>) {     \
    NVF_WGMMA_OF(#columns "k16.f32.f16.f16", __VA_ARGS__);   \
  } else if constexpr (kColumns == columns) {                \
    NVF_WGMMA_OF(#columns "k16.f32.bf16.bf16", __VA_ARGS__); \
  }
#define NVF_WGMMA_FLOAT8(columns, ...)                                    \
  if constexpr (kColumns == columns && kSame<T, Float8E5M2>) {            \
    NVF_WGMMA_OF(#columns "k32.f32.e5m2.e4m3", __VA_ARGS__);              \
  } else if constexpr (kColumns == columns && kSame<Right, Float8E5M2>) { \
    NVF_WGMMA_OF(#columns "k32.f32.e4m3.e5m2", __VA_ARGS__);              \
  } else if constexpr (kColumns == columns) {                             \
    NVF_WGMMA_OF(#columns "k32.f32.e4m3.e4m3", __VA_ARGS__);              \
  }

// Starts a tile of 64 rows times one of kColumns, over a depth of 32 bytes. Both are in shared memory, and
// are passed as descriptors. The depth goes along their rows, or with kLeftDown and kRightDown down their
// columns. Each warp gets 16 rows, and four sums for each 8 columns, as from multiplyTiles.
template <typename T, int kColumns, bool kAdds, bool kLeftDown = false, bool kRightDown = false,
          typename Right = T>
NVF_DEVICE void startProduct(float* sums, UInt64 left, UInt64 right) {
  static_assert(kColumns % 32 == 0 && kColumns <= 128);
#define NVF_OPERANDS "l"(left), "l"(right), "n"(int{kAdds}), "n"(int{kLeftDown}), "n"(int{kRightDown})
  if constexpr (sizeof(T) == 2) {
    NVF_WGMMA(32, 16, "%16, %17, %18, 1, 1, %19, %20", NVF_OPERANDS)
    NVF_WGMMA(64, 32, "%32, %33, %34, 1, 1, %35, %36", NVF_OPERANDS)
    NVF_WGMMA(96, 48, "%48, %49, %50, 1, 1, %51, %52", NVF_OPERANDS)
    NVF_WGMMA(128, 64, "%64, %65, %66, 1, 1, %67, %68", NVF_OPERANDS)
  } else {
    static_assert(!kLeftDown && !kRightDown && (kSame<T, Float8E4M3> || kSame<Right, Float8E4M3>));
    NVF_WGMMA_FLOAT8(32, 16, "%16, %17, %18, 1, 1", NVF_OPERANDS)
    NVF_WGMMA_FLOAT8(64, 32, "%32, %33, %34, 1, 1", NVF_OPERANDS)
    NVF_WGMMA_FLOAT8(96, 48, "%48, %49, %50, 1, 1", NVF_OPERANDS)
    NVF_WGMMA_FLOAT8(128, 64, "%64, %65, %66, 1, 1", NVF_OPERANDS)
  }
#undef NVF_OPERANDS
}

// The same, always adding. The left tile is four words, as for multiplyTiles, and the right one has a row for
// each place along the depth.
template <typename T, int kColumns>
NVF_DEVICE void startWeighing(float* sums, const Word* left, UInt64 right) {
  static_assert(kColumns == 32 || kColumns == 64 || kColumns == 128);
#define NVF_OPERANDS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right)
  NVF_WGMMA(32, 16, "{%16, %17, %18, %19}, %20, 1, 1, 1, 1", NVF_OPERANDS)
  NVF_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", NVF_OPERANDS)
  NVF_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", NVF_OPERANDS)
#undef NVF_OPERANDS
}

// Between a thread's writes to shared memory and the barrier after which products read them.
NVF_DEVICE void publishToProducts() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
// Between other uses of registers and the products that take them.
NVF_DEVICE void beginProducts() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
NVF_DEVICE void commitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
NVF_DEVICE void waitForProducts() {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Writes four 8 x 8 tiles of 16-bit numbers, the reverse of loadTiles. Lane 8 * i + j names row j of tile i.
NVF_DEVICE void storeTiles(void* row, const Word (&tiles)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(sharedAddress(row)),
               "r"(tiles[0]), "r"(tiles[1]), "r"(tiles[2]), "r"(tiles[3])
               : "memory");
}

// Each thread of the warpgroup has kRegisters from now on, in place of kBefore. To grow, it waits for others
// to shrink.
template <int kRegisters, int kBefore>
NVF_DEVICE void resizeRegisters() {
  if constexpr (kRegisters < kBefore) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
  } else if constexpr (kRegisters > kBefore) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
  }
}

// Keeps the compiler from moving uses of sums across the functions above.
template <int kCount>
NVF_DEVICE void pinInPlace(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    asm volatile("" : "+f"(sums[i])::"memory");
  }
}

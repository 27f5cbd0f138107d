// Types that kernels and their arguments use. NVRTC compiles this library without any header.
#pragma once

using Int8 = signed char;
using UInt8 = unsigned char;
using Int16 = short;
using Int64 = long long;
using Word = unsigned int;
using UInt64 = unsigned long long;

// Half types exist only in memory; in registers they are floats.
struct Half {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

// Float8 has no arithmetic, so it stays as it is in registers too.
enum class Float8E4M3 : UInt8 {};
enum class Float8E5M2 : UInt8 {};
enum class Float8E8M0 : UInt8 {};

template <bool kFirst, typename First, typename Second>
struct Choice {
  using Type = First;
};
template <typename First, typename Second>
struct Choice<false, First, Second> {
  using Type = Second;
};
template <bool kFirst, typename First, typename Second>
using Either = typename Choice<kFirst, First, Second>::Type;

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;
template <typename T>
using Widened = Either<kSame<T, Half> || kSame<T, BFloat16>, float, T>;
template <typename T>
constexpr bool kFloating = kSame<T, float> || kSame<T, double>;

// The sizes that one instruction can load or store.
template <int kBytes>
constexpr bool kAccessSize = kBytes == 1 || kBytes == 2 || kBytes == 4 || kBytes == 8 || kBytes == 16;

// A run-time divisor, prepared on the host so that dividing is a multiplication and a shift.
struct Divisor {
  Word multiplier;
  Word shift;
};

// A position in torch's random stream. Under CUDA graph capture it is read through the pointers.
struct RandomState {
  UInt64 seed;
  UInt64 offset;
  const UInt64* captured_seed;
  const UInt64* captured_offset;
};

// Describes a tensor of three axes, and the boxes of it that the copy engine moves. The driver fills it in.
struct alignas(64) TensorMap {
  UInt64 opaque[16];
};

// Lets the emulator call a kernel with an array of pointers to its arguments, as the driver does.
#pragma once

#include "interface.h"

// A frame must fit a fiber's stack. Clang does not know GCC's flag for insisting on that.
#ifdef __clang__
#pragma clang diagnostic error "-Wframe-larger-than"
#endif

namespace nvf::emulator {

static const Machine* machine;

template <typename T, T... kValues>
struct Sequence {};

#ifdef __clang__
template <int kCount>
using Positions = __make_integer_seq<Sequence, int, kCount>;
#else
template <int kCount>
using Positions = Sequence<int, __integer_pack(kCount)...>;
#endif

template <auto kKernel, typename... Parameters, int... kPositions>
constexpr ExportedKernel exportKernel(int thread_limit, Sequence<int, kPositions...>) {
  int bytes = 0;
  ((bytes =
        (bytes + alignof(Parameters) - 1) / alignof(Parameters) * alignof(Parameters) + sizeof(Parameters)),
   ...);
  return {thread_limit, bytes, &machine,
          [](void** arguments) { kKernel(*static_cast<Parameters*>(arguments[kPositions])...); }};
}

template <auto kKernel, typename... Parameters>
constexpr ExportedKernel exportKernel(int thread_limit, void (*)(Parameters...)) {
  return exportKernel<kKernel, Parameters...>(thread_limit, Positions<sizeof...(Parameters)>());
}

}  // namespace nvf::emulator

// The compiler calls these where signed arithmetic overflows. On a GPU that is undefined, and need not wrap.
#define NVF_REFUSE_OVERFLOW(operation, ...)                                   \
  extern "C" void __ubsan_handle_##operation##_overflow(void*, __VA_ARGS__) { \
    nvf::emulator::machine->fail_overflow(nvf::emulator::machine->grid);      \
  }
NVF_REFUSE_OVERFLOW(add, void*, void*)
NVF_REFUSE_OVERFLOW(sub, void*, void*)
NVF_REFUSE_OVERFLOW(mul, void*, void*)
NVF_REFUSE_OVERFLOW(divrem, void*, void*)
NVF_REFUSE_OVERFLOW(negate, void*)

#define NVF_KERNEL(threads, blocks_per_multiprocessor) \
  constexpr int kKernelThreadLimit = threads;          \
  static void

// The emulator appends this to the kernel's text.
#define NVF_EXPORT_KERNEL(name)                             \
  extern "C" __attribute__((visibility("default")))         \
  const nvf::emulator::ExportedKernel nvf_exported_kernel = \
      nvf::emulator::exportKernel<name>(kKernelThreadLimit, name);

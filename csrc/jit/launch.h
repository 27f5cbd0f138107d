// A compiled kernel, whatever runs it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace nvf {

// One kernel's CUDA text. It uses the device library, which the compiler supplies. One that spills is
// compiled again with more registers, unless it says in a comment that "N bytes may spill".
struct KernelSource {
  std::string name;
  std::string text;
};

struct LaunchShape {
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  int64_t blocks_per_cluster = 1;
  // It may start while the kernel before it runs, and so calls followEarlierKernels.
  bool starts_early = false;
};

// Memory that a launch may touch. Only the emulator looks.
struct BufferExtent {
  const void* begin = nullptr;
  size_t bytes = 0;
  bool writable = false;
  bool settled = false;  // No kernel that may still be running writes it.
};

// A tensor of three axes, fastest first, that the copy engine reads in boxes whose rows have 128 bytes.
struct BoxedTensor {
  const void* address = nullptr;
  uint32_t element_bytes = 0;
  uint32_t box_rows = 0;
  std::array<uint64_t, 3> sizes{};
  std::array<uint64_t, 2> strides{};  // Of the slower axes, in bytes.

  static constexpr uint32_t kRowBytes = 128;
};
// The form in which a kernel takes one.
struct alignas(64) TensorMap {
  std::array<uint64_t, 16> opaque;
};

struct KernelResources {
  int registers = 0;
  int spilled_bytes = 0;  // Local memory for each thread.
};

class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;

  // `arguments` points at each parameter's value, as for cuLaunchKernel. `stream` is a CUstream.
  // Safe to call from several threads at once.
  virtual void launch(const LaunchShape& shape, void** arguments, std::span<const BufferExtent> buffers,
                      void* stream) const = 0;

  virtual TensorMap mapOf(const BoxedTensor& tensor) const = 0;
  virtual KernelResources resources() const = 0;
};

}  // namespace nvf

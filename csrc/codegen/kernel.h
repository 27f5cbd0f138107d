// What lowering makes of a kernel plan: CUDA text, and how to call it.
#pragma once

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "ir/nodes.h"

namespace nvf {

// How the copy engine reads a tensor: see BoxedTensor. Strides are in elements.
struct Boxes {
  Shape sizes;
  Shape strides;
  int64_t rows = 0;

  bool operator==(const Boxes&) const = default;
};

struct KernelArgument {
  enum class Kind {
    Buffer,       // The address of the tensor `value`.
    TensorMap,    // `boxes` of the tensor `value`, from its element `size` on.
    Workspace,    // The address of the partial results.
    Size,         // `size`, as wide as the kernel's indices.
    Divisor,      // `size`, as a device Divisor.
    Integer,      // `size`, or else the host scalar `value`, in 64 bits.
    Real,         // The run-time double or host scalar `value`.
    FirstBlock,   // The number of the block that starts first: 0 or the last.
    RandomState,  // The call's place in the random stream.
  };

  Kind kind;
  Val* value = nullptr;
  Sym size;
  bool written = false;
  Boxes boxes;
};

struct Kernel {
  std::string name;
  // Names nothing of the fusion, so equal regions give equal text.
  std::string text;
  std::vector<KernelArgument> arguments;
  Sym blocks;
  int64_t threads = 0;
  int64_t shared_bytes = 0;
  int64_t blocks_per_cluster = 1;
  // Its blocks go through memory in the order of their numbers, rather than all side by side.
  bool reversible = false;
  bool starts_early = false;      // While the kernel before it runs.
  bool waits_for_itself = false;  // Its body waits for that one, having something to do first.
};

struct LoweredKernels {
  std::vector<Kernel> kernels;  // A second one finishes a split reduction.
  Sym workspace_bytes;
};

// The fields of a device Divisor, for 1 <= divisor < 2^31.
struct MagicDivisor {
  uint32_t multiplier;
  uint32_t shift;
};
inline MagicDivisor magicDivisor(int64_t divisor) {
  const auto d = static_cast<uint64_t>(std::max<int64_t>(divisor, 1));
  const auto shift = static_cast<uint32_t>(std::bit_width(d - 1));
  return {static_cast<uint32_t>((((uint64_t{1} << shift) - d) << 32U) / d + 1), shift};
}

}  // namespace nvf

// Which of a call's updated inputs share memory with others. A trace is right for one such arrangement only.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <span>
#include <vector>

namespace nvf {

// Equal for two calls whose tensors overlap in the same way, and empty if no updated one meets another.
// Tensors that interleave count as overlapping. Undefined ones, and those without memory, are passed over.
// Nothing if two storages overlap, as after from_dlpack, since no trace can know of that.
std::optional<std::vector<int64_t>> describeOverlap(std::span<const at::Tensor> tensors,
                                                    const std::vector<bool>& updated);

}  // namespace nvf

// The table of elementwise ops. A row named after an ATen op is all that the translator, FusionDefinition,
// the kernels and the ATen fallback need, but for any function in its text that the device library lacks.
#pragma once

#include <span>
#include <string_view>

namespace nvf {

enum class Promotion {
  Common,    // Computes in the operands' common type.
  Floating,  // The same, but integers become floats.
  Compare,   // The same, and gives a bool.
  Logical,   // Computes on bools.
};

struct PointwiseOp {
  std::string_view name;  // The ATen op of this name, if there is one, means the same.
  int arity = 1;
  Promotion promotion = Promotion::Common;
  // CUDA text, with $0, $1 and $2 for operands. Empty if the op refuses such operands.
  std::string_view floating;
  std::string_view integer;
  std::string_view quick;     // For float32 results that end up rounded to 16 bits.
  int cost = 1;               // Roughly, in instructions.
  bool exact = false;         // The result needs no rounding to its type.
  bool wide_scalars = false;  // A number operand keeps float32 precision beside half tensors, as in ATen.
  bool continuous = false;    // A small error in an operand stays a small error in the result.
  size_t conditions = 0;      // How many of the first operands are bools, and take no part in promotion.
};

std::span<const PointwiseOp> pointwiseOps();
const PointwiseOp& pointwiseOp(std::string_view name);

}  // namespace nvf

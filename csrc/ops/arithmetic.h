// Elementwise ops, with ATen's broadcasting and type promotion.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/fusion.h"

namespace nvf {

// Any op of ir/pointwise_ops.h. `operand_type` overrides type promotion.
TensorView* pointwise(std::string_view name, std::vector<Val*> operands,
                      std::optional<DataType> operand_type = std::nullopt);

// Returns `x` itself if it has that type.
TensorView* cast(TensorView* x, DataType dtype);
// Always a tensor of its own.
TensorView* copy(TensorView* x, std::optional<DataType> dtype = std::nullopt);
// A view of the same bits as another type of the same size.
TensorView* bitcast(TensorView* x, DataType dtype);

inline TensorView* add(Val* a, Val* b) {
  return pointwise("add", {a, b});
}
inline TensorView* sub(Val* a, Val* b) {
  return pointwise("sub", {a, b});
}
inline TensorView* mul(Val* a, Val* b) {
  return pointwise("mul", {a, b});
}
inline TensorView* div(Val* a, Val* b) {
  return pointwise("div", {a, b});
}
inline TensorView* where(Val* condition, Val* a, Val* b) {
  return pointwise("where", {condition, a, b});
}

}  // namespace nvf

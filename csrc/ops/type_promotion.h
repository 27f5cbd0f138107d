// ATen's rules for the type of a result.
#pragma once

#include <span>

#include "ir/nodes.h"

namespace nvf {

DataType promoteTypes(DataType a, DataType b);

// Tensors with dimensions outrank 0-dim tensors, which outrank numbers, unless the lesser operand
// is of a higher category: bool, integer, floating. A floating number counts as float32.
DataType resultType(std::span<Val* const> operands);

// The type that values of `dtype` are reduced in.
DataType accumulatorFor(DataType dtype);
// Of a sum or a product of `x`, unless the caller names one.
DataType sumType(const TensorView* x, std::optional<DataType> dtype);

}  // namespace nvf

// Running totals, with ATen's result types.
#pragma once

#include "ir/fusion.h"

namespace nvf {

TensorView* cumsum(TensorView* x, int64_t dim, std::optional<DataType> dtype = std::nullopt);
TensorView* cumprod(TensorView* x, int64_t dim, std::optional<DataType> dtype = std::nullopt);

}  // namespace nvf

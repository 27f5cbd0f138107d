#include "ops/type_promotion.h"

#include <algorithm>
#include <array>

#include "errors.h"

namespace nvf {
namespace {

int category(DataType dtype) {
  return dtype == DataType::Bool ? 0 : isFloating(dtype) || isFloat8(dtype) ? 2 : 1;
}

}  // namespace

DataType promoteTypes(DataType a, DataType b) {
  const auto [low, high] = std::minmax(a, b);
  NVF_CHECK(low == high || !isFloat8(high), low, " and ", high, " have no common type; cast one of them");
  if (low == DataType::UInt8 && high == DataType::Int8) {
    return DataType::Int16;
  }
  return low == DataType::Half && high == DataType::BFloat16 ? DataType::Float : high;
}

DataType resultType(std::span<Val* const> operands) {
  std::array<std::optional<DataType>, 3> by_rank;
  for (Val* operand : operands) {
    const TensorView* tensor = operand->asTensor();
    const DataType dtype =
        tensor == nullptr && isFloating(operand->dtype()) ? DataType::Float : operand->dtype();
    std::optional<DataType>& slot = by_rank[tensor == nullptr ? 2 : tensor->rank() == 0 ? 1 : 0];
    slot = promoteTypes(slot.value_or(dtype), dtype);
  }
  DataType result = DataType::Bool;
  for (const std::optional<DataType>& candidate : by_rank) {
    if (candidate && category(*candidate) > category(result)) {
      result = *candidate;
    }
  }
  return result;
}

DataType accumulatorFor(DataType dtype) {
  return dtype < DataType::Int32 ? DataType::Int32 : widened(dtype);
}

DataType sumType(const TensorView* x, std::optional<DataType> dtype) {
  return dtype.value_or(isFloating(x->dtype()) ? x->dtype() : DataType::Int64);
}

}  // namespace nvf

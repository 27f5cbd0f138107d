// Element types.
#pragma once

#include <cstdint>
#include <iosfwd>

namespace nvf {

// Up to Double, in order of promotion.
enum class DataType {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Half,
  BFloat16,
  Float,
  Double,
  Float8E4M3,
  Float8E5M2,
  Float8E8M0,
  Opaque,  // What only ATen can compute with: another type, or a tensor on another device.
};

int64_t sizeOf(DataType dtype);
const char* torchName(DataType dtype);
const char* cudaName(DataType dtype);
std::ostream& operator<<(std::ostream& out, DataType dtype);

inline bool isFloating(DataType dtype) {
  return dtype >= DataType::Half && dtype <= DataType::Double;
}

inline bool isHalf(DataType dtype) {
  return dtype == DataType::Half || dtype == DataType::BFloat16;
}

inline bool isFloat8(DataType dtype) {
  return dtype >= DataType::Float8E4M3 && dtype <= DataType::Float8E8M0;
}

// As in PyTorch, float8 is only moved and converted. It counts as neither floating nor an integer.
inline bool hasArithmetic(DataType dtype) {
  return dtype <= DataType::Double;
}

// The type that arithmetic on `dtype` is done in.
inline DataType widened(DataType dtype) {
  return isHalf(dtype) ? DataType::Float : dtype;
}

}  // namespace nvf

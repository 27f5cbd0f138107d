#include "ir/data_type.h"

#include <array>
#include <ostream>

namespace nvf {
namespace {

struct TypeFacts {
  int64_t size;
  const char* torch_name;
  const char* cuda_name;
};

const TypeFacts& factsOf(DataType dtype) {
  static constexpr auto kFacts = std::to_array<TypeFacts>({
      {1, "bool", "bool"},
      {1, "uint8", "UInt8"},
      {1, "int8", "Int8"},
      {2, "int16", "Int16"},
      {4, "int32", "int"},
      {8, "int64", "Int64"},
      {2, "float16", "Half"},
      {2, "bfloat16", "BFloat16"},
      {4, "float32", "float"},
      {8, "float64", "double"},
      {1, "float8_e4m3fn", "Float8E4M3"},
      {1, "float8_e5m2", "Float8E5M2"},
      {1, "float8_e8m0fnu", "Float8E8M0"},
      {1, "opaque", "void"},
  });
  return kFacts.at(static_cast<size_t>(dtype));
}

}  // namespace

int64_t sizeOf(DataType dtype) {
  return factsOf(dtype).size;
}

const char* torchName(DataType dtype) {
  return factsOf(dtype).torch_name;
}

const char* cudaName(DataType dtype) {
  return factsOf(dtype).cuda_name;
}

std::ostream& operator<<(std::ostream& out, DataType dtype) {
  return out << torchName(dtype);
}

}  // namespace nvf

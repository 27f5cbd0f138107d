// The IR's view of ATen tensors: their types, their geometry, and quick ways to make them.
#pragma once

#include <ATen/core/Tensor.h>

#include "ir/nodes.h"
#include "symbolic/size_oracle.h"

namespace nvf {

at::ScalarType toScalarType(DataType dtype);
// Opaque for the types that kernels do not handle.
DataType toDataType(at::ScalarType type);

// Whether its address and strides say where its elements lie.
bool hasOwnMemory(const at::Tensor& tensor);
// What it is, as in "a batched tensor", if kernels cannot stand in for ATen's ops on it. Otherwise null.
const char* unreadableKind(const at::Tensor& tensor);
// The memory of a negated view does not, and a zero tensor has none. That of their clones does.
inline bool holdsItsValues(const at::Tensor& tensor) {
  return !tensor.is_neg() && !tensor._is_zerotensor();
}

// Of the first element's address, at most kVectorBytes.
int64_t alignmentOf(const at::Tensor& tensor);
// From the first element to the end of the last.
size_t spanInBytes(const at::Tensor& tensor);

at::DimVector evaluateAll(std::span<const Sym> values, const SizeBindings& bindings);

// A planned tensor at one call's sizes.
struct Geometry {
  Geometry(const TensorView& tensor, const SizeBindings& bindings);

  // Strides of dimensions of size 1 do not count.
  bool hasStridesOf(const at::Tensor& tensor) const;

  at::DimVector sizes;
  at::DimVector strides;
};

// Both go around the dispatcher, which would cost more than they do.
at::Tensor allocate(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type, at::Device device);
at::Tensor viewOf(const at::Tensor& base, int64_t offset_bytes, at::IntArrayRef sizes,
                  at::IntArrayRef strides, at::ScalarType type);

// So that autograd notices when a saved tensor is changed through its alias.
void shareVersion(const at::Tensor& view, const at::Tensor& base);

}  // namespace nvf

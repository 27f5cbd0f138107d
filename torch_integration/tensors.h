// The IR's view of ATen tensors: their types, their geometry, and quick ways to make them.
#pragma once

#include <ATen/core/Tensor.h>

#include "ir/nodes.h"
#include "symbolic/size_oracle.h"

namespace nvf {

at::ScalarType toScalarType(DataType dtype);
// Opaque for the types that kernels do not handle.
DataType toDataType(at::ScalarType type);

// Of the first element's address, at most kVectorBytes.
int64_t alignmentOf(const at::Tensor& tensor);
// From the first element to the end of the last.
size_t spanInBytes(const at::Tensor& tensor);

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

}  // namespace nvf

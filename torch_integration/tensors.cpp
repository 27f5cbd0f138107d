#include "torch_integration/tensors.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>

#include <array>
#include <bit>

#include "errors.h"

namespace nvf {
namespace {

// In DataType's order.
constexpr std::array kScalarTypes{at::kBool, at::kByte, at::kChar,     at::kShort, at::kInt,
                                  at::kLong, at::kHalf, at::kBFloat16, at::kFloat, at::kDouble};

}  // namespace

at::ScalarType toScalarType(DataType dtype) {
  NVF_ASSERT(dtype != DataType::Opaque, "an opaque tensor's type is not known");
  return kScalarTypes[static_cast<size_t>(dtype)];
}

DataType toDataType(at::ScalarType type) {
  return static_cast<DataType>(std::ranges::find(kScalarTypes, type) - kScalarTypes.begin());
}

int64_t alignmentOf(const at::Tensor& tensor) {
  const uintptr_t address = tensor.is_meta() || !tensor.has_storage()
                                ? tensor.storage_offset() * tensor.itemsize()
                                : reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  return int64_t{1} << std::countr_zero(address | kVectorBytes);
}

size_t spanInBytes(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

Geometry::Geometry(const TensorView& tensor, const SizeBindings& bindings) {
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    sizes.push_back(tensor.shape()[dim].evaluate(bindings));
    strides.push_back(tensor.layout.strides[dim].evaluate(bindings));
  }
}

bool Geometry::hasStridesOf(const at::Tensor& tensor) const {
  const at::IntArrayRef actual = tensor.strides();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] != 1 && actual[dim] != strides[dim]) {
      return tensor.numel() == 0;
    }
  }
  return true;
}

at::Tensor allocate(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type, at::Device device) {
  if (!device.is_cuda() && !device.is_cpu()) {
    return at::empty_strided(sizes, strides, at::dtype(type).device(device));
  }
  const c10::DispatchKeySet keys(device.is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU);
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(device.type()), keys, type);
}

at::Tensor viewOf(const at::Tensor& base, int64_t offset_bytes, at::IntArrayRef sizes,
                  at::IntArrayRef strides, at::ScalarType type) {
  auto view = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(base.storage()),
                                                       base.key_set(), c10::scalarTypeToTypeMeta(type));
  const int64_t start = base.storage_offset() * base.element_size() + offset_bytes;
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, start / view.element_size());
  return view;
}

}  // namespace nvf

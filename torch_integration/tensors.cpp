#include "torch_integration/tensors.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include <array>
#include <bit>

#include "errors.h"

namespace nvf {
namespace {

// In DataType's order.
constexpr std::array kScalarTypes{at::kBool,          at::kByte,   at::kChar,          at::kShort,
                                  at::kInt,           at::kLong,   at::kHalf,          at::kBFloat16,
                                  at::kFloat,         at::kDouble, at::kFloat8_e4m3fn, at::kFloat8_e5m2,
                                  at::kFloat8_e8m0fnu};

const char* memorylessKind(const at::Tensor& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kBatched({Batched, FuncTorchBatched});
  constexpr c10::DispatchKeySet kWrapped({Python, Functionalize, FuncTorchGradWrapper});
  if (tensor.key_set().has_any(kBatched)) {
    return "a batched tensor";
  }
  if (tensor.key_set().has_any(kWrapped)) {
    return "a tensor subclass or wrapper";
  }
  if (tensor.layout() != at::kStrided || tensor.is_nested() || !tensor.has_storage()) {
    return "a tensor without strides";
  }
  const bool freed = tensor.storage().nbytes() == 0 && tensor.numel() > 0 && !tensor._is_zerotensor();
  return freed ? "a tensor whose memory has been freed" : nullptr;
}

}  // namespace

at::ScalarType toScalarType(DataType dtype) {
  NVF_ASSERT(dtype != DataType::Opaque, "an opaque tensor's type is not known");
  return kScalarTypes[static_cast<size_t>(dtype)];
}

DataType toDataType(at::ScalarType type) {
  return static_cast<DataType>(std::ranges::find(kScalarTypes, type) - kScalarTypes.begin());
}

bool hasOwnMemory(const at::Tensor& tensor) {
  return memorylessKind(tensor) == nullptr && !tensor.is_meta() && !tensor._is_zerotensor();
}

const char* unreadableKind(const at::Tensor& tensor) {
  const char* kind = memorylessKind(tensor);
  return kind == nullptr && tensor._fw_grad(0).defined() ? "a dual tensor of forward-mode differentiation"
                                                         : kind;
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

at::DimVector evaluateAll(std::span<const Sym> values, const SizeBindings& bindings) {
  at::DimVector numbers;
  for (const Sym& value : values) {
    numbers.push_back(value.evaluate(bindings));
  }
  return numbers;
}

Geometry::Geometry(const TensorView& tensor, const SizeBindings& bindings)
    : sizes(evaluateAll(tensor.shape(), bindings)), strides(evaluateAll(tensor.layout.strides, bindings)) {}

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
  // Not c10::GetAllocator, which does not follow a change to a pluggable allocator.
  c10::Allocator* allocator =
      device.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator() : c10::GetCPUAllocator();
  return at::detail::empty_strided_generic(sizes, strides, allocator, keys, type);
}

at::Tensor viewOf(const at::Tensor& base, int64_t offset_bytes, at::IntArrayRef sizes,
                  at::IntArrayRef strides, at::ScalarType type) {
  auto view = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(base.storage()),
                                                       base.key_set(), c10::scalarTypeToTypeMeta(type));
  const int64_t start = base.storage_offset() * base.element_size() + offset_bytes;
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, start / view.element_size());
  shareVersion(view, base);
  return view;
}

void shareVersion(const at::Tensor& view, const at::Tensor& base) {
  if (!view.is_inference() && !base.is_inference()) {
    view.unsafeGetTensorImpl()->set_version_counter(base.unsafeGetTensorImpl()->version_counter());
  }
}

}  // namespace nvf

#include "codegen/elements/signature.h"

#include <algorithm>

#include "errors.h"

namespace nvf {

std::string Signature::buffer(TensorView* tensor, bool written) {
  return declare({.kind = Kind::Buffer, .value = tensor->buffer(), .written = written},
                 written ? "out" : "in");
}

std::string Signature::tensorMap(TensorView* tensor, const Sym& offset, Boxes boxes) {
  return declare(
      {.kind = Kind::TensorMap, .value = tensor->buffer(), .size = offset, .boxes = std::move(boxes)}, "map");
}

std::string Signature::hostValue(Val* value) {
  const bool real = isFloating(value->dtype());
  return declare({.kind = real ? Kind::Real : Kind::Integer, .value = value}, real ? "real" : "integer");
}

std::string Signature::assertion(const std::string& complaint) {
  if (std::ranges::count(complaints_, complaint) == 0) {
    complaints_.push_back(complaint);
  }
  return concat("assertion", std::ranges::find(complaints_, complaint) - complaints_.begin());
}

std::string Signature::declare(const KernelArgument& argument, const char* prefix) {
  const auto same = [&](const KernelArgument& other) {
    return other.kind == argument.kind && other.value == argument.value && other.size == argument.size &&
           other.boxes == argument.boxes;
  };
  if (const auto found = std::ranges::find_if(arguments_, same); found != arguments_.end()) {
    found->written |= argument.written;
    return names_[found - arguments_.begin()];
  }
  const auto alike = [&](const KernelArgument& other) {
    return other.kind == argument.kind && other.written == argument.written;
  };
  names_.push_back(concat(prefix, std::ranges::count_if(arguments_, alike)));
  arguments_.push_back(argument);
  return names_.back();
}

std::vector<std::string> Signature::declarations(const std::string& index_type, bool restricted) const {
  const char* pointer = restricted ? "* __restrict__" : "*";
  const auto type_of = [&](const KernelArgument& argument) -> std::string {
    switch (argument.kind) {
      case Kind::Buffer:
        return concat(argument.written ? "" : "const ", cudaName(argument.value->dtype()), pointer);
      case Kind::TensorMap:
        return "NVF_TENSOR_MAP";
      case Kind::Workspace:
        return concat("Word", pointer);
      case Kind::Size:
        return index_type;
      case Kind::FirstBlock:
        return "int";
      case Kind::Divisor:
        return "Divisor";
      case Kind::Integer:
        return "Int64";
      case Kind::Real:
        return "double";
      default:
        return "RandomState";
    }
  };
  std::vector<std::string> list;
  list.reserve(arguments_.size());
  for (size_t i = 0; i < arguments_.size(); ++i) {
    list.push_back(concat(type_of(arguments_[i]), " ", names_[i]));
  }
  return list;
}

}  // namespace nvf

#include "ir/tensor_domain.h"

#include <algorithm>

#include "errors.h"

namespace nvf {
namespace {

void collectTransforms(const IterDomain* axis, const Axes& from, std::vector<const Transform*>& found) {
  const Transform* transform = axis->definition();
  if (transform == nullptr || std::ranges::count(from, axis) > 0 ||
      std::ranges::count(found, transform) > 0) {
    return;
  }
  for (const IterDomain* input : transform->inputs) {
    collectTransforms(input, from, found);
  }
  found.push_back(transform);
}

}  // namespace

Shape extentsOf(const Axes& axes) {
  Shape shape;
  shape.reserve(axes.size());
  for (const IterDomain* axis : axes) {
    shape.push_back(axis->extent());
  }
  return shape;
}

Axes mirror(const Axes& axes) {
  Axes mirrored(axes.size());
  std::ranges::transform(axes, mirrored.begin(), &IterDomain::mirror);
  return mirrored;
}

int wrapAxis(int64_t axis, size_t rank, const char* op) {
  const auto count = static_cast<int64_t>(rank);
  NVF_CHECK(-count <= axis && axis < count, op, ": dimension ", axis, " is out of range for ", rank,
            " dimensions");
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

TensorDomain::TensorDomain(Axes root, Axes logical) : root_(std::move(root)), logical_(std::move(logical)) {
  for (const IterDomain* axis : logical_) {
    collectTransforms(axis, root_, transforms_);
  }
}

}  // namespace nvf

// The axes of one tensor, seen two ways.
//
//   root     the producer's axes, mirrored; those that a reduction removes are marked so
//   logical  the tensor's own axes, derived from root by the op's splits, merges and resizes
//
// The order of the logical axes in memory, the allocation domain, belongs to the tensor's layout.
#pragma once

#include <span>
#include <vector>

#include "ir/iter_domain.h"

namespace nvf {

using Axes = std::vector<IterDomain*>;
using Shape = std::vector<Sym>;

class TensorDomain {
 public:
  TensorDomain() = default;
  explicit TensorDomain(const Axes& axes) : TensorDomain(axes, axes) {}
  TensorDomain(Axes root, Axes logical);

  const Axes& root() const { return root_; }
  const Axes& logical() const { return logical_; }
  // From root to logical, each after those that it depends on.
  const std::vector<const Transform*>& transforms() const { return transforms_; }

 private:
  Axes root_;
  Axes logical_;
  std::vector<const Transform*> transforms_;
};

Shape extentsOf(const Axes& axes);
Axes mirror(const Axes& axes);

// Wraps a negative position, and refuses one out of range in the name of `op`.
int wrapAxis(int64_t axis, size_t rank, const char* op);

}  // namespace nvf

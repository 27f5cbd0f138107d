// The views that lead from a tensor to the part of it that a scatter addresses.
#pragma once

#include "ir/coordinates.h"
#include "symbolic/size_oracle.h"

namespace nvf {

// Steps that undo each other cancel, so a view that functionalization has rebuilt has the same path.
class ViewPath {
 public:
  explicit ViewPath(Shape whole) : whole_(std::move(whole)) {}

  const std::vector<ViewStep>& steps() const { return steps_; }
  const Shape& shape() const { return steps_.empty() ? whole_ : steps_.back().shape; }
  // Whether the view has every element of the tensor.
  bool coversAll() const;

  void append(ViewStep step, SizeOracle& oracle);
  void append(const ViewPath& rest, SizeOracle& oracle);
  bool equals(const ViewPath& other, SizeOracle& oracle) const;

 private:
  Shape whole_;
  std::vector<ViewStep> steps_;
};

// Of the table of a Gather or a Scatter, as its indices see it.
const Shape& addressedShape(const Expr& expr);

// From the tensor's first element to the one at `point` in its view. Needs a layout.
Sym offsetThrough(const TensorView& tensor, std::span<const ViewStep> view, Coordinates point);

}  // namespace nvf

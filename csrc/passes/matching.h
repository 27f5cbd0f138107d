// Small questions that pattern-matching passes ask of the IR.
#pragma once

#include <string_view>

#include "ir/coordinates.h"
#include "symbolic/size_oracle.h"

namespace nvf {

// The expression that defines `val`, if it is of that kind.
template <typename Kind>
const Expr* definedBy(const Val* val) {
  return val->definition() != nullptr && val->definition()->is<Kind>() ? val->definition() : nullptr;
}

inline const Expr* definedByPointwise(const Val* val, std::string_view name) {
  return val->definition() != nullptr && val->definition()->isPointwise(name) ? val->definition() : nullptr;
}

inline bool isScatteredSum(const Expr* expr) {
  const Scatter* scatter = expr->as<Scatter>();
  return scatter != nullptr && scatter->combination && scatter->combination->kind == Reduce::Kind::Sum &&
         !expr->isBetweenProducts();
}

// For fewer elements, another launch costs more than another read.
inline bool isLargeReduction(const Expr& expr, const SizeOracle& oracle) {
  return expr.is<Reduce>() && !expr.isBetweenProducts() &&
         oracle.estimate(expr.tensorInput()->numel()) >= 1 << 20;
}

struct Element {
  TensorView* tensor;
  Coordinates point;
};

inline bool isViewOfSameValues(const Expr* expr) {
  return expr != nullptr && expr->isView() && !expr->is<Bitcast>();
}

// The same element, in the tensor under all views.
inline Element beneathViews(Element element) {
  for (const Expr* view = element.tensor->definition(); isViewOfSameValues(view);
       view = element.tensor->definition()) {
    element = {view->tensorInput(), inputPoint(*view, element.point).coordinates};
  }
  return element;
}

// The number that fills `val`, under any views and casts. They may round it.
inline Scalar* fillValue(Val* val) {
  while (isViewOfSameValues(val->definition()) || definedBy<Cast>(val) != nullptr) {
    val = val->definition()->inputs()[0];
  }
  return val->asScalar();
}

}  // namespace nvf

// Index maps: which input element an output element of a movement op is, and the reverse.
#pragma once

#include <optional>
#include <vector>

#include "ir/nodes.h"

namespace nvf {

using Coordinates = std::vector<Sym>;

// Holds where each of its members is at least zero. Sorted, so equal conditions compare equal.
class Condition {
 public:
  void add(const Sym& non_negative);
  void add(const Condition& other);

  bool always() const { return clauses_.empty(); }
  bool never() const;
  const std::vector<Sym>& clauses() const { return clauses_; }
  size_t hash() const;
  bool operator==(const Condition&) const = default;

 private:
  std::vector<Sym> clauses_;
};

struct MappedPoint {
  Coordinates coordinates;
  Condition exists;  // Fails in padding.
};

// For a view, a Flip or an Overlay: where in input 0 the output's element at `point` comes from.
MappedPoint inputPoint(const Expr& expr, const Coordinates& point);

// Whether it moves each element to exactly one place.
bool isOneToOne(const Expr& expr);
// That place, if it does.
std::optional<Coordinates> outputPoint(const Expr& expr, const Coordinates& point);

// One index variable for each extent, called prefix0, prefix1, ..., with its position as its slot.
Coordinates indexVariables(const Shape& shape, const std::string& prefix);

// Row-major positions.
Sym linearize(const Coordinates& point, const Shape& shape);
Coordinates delinearize(Sym position, const Shape& shape);

// The strides, and the offset from input 0, with which a view needs no copy. None if there are none.
struct ViewGeometry {
  std::vector<Sym> strides;
  Sym offset;
};
std::optional<ViewGeometry> viewGeometry(const Expr& view, const std::vector<Sym>& input_strides);

}  // namespace nvf

// Where in the space of a product, [batches, rows, columns], the outputs that follow from it lie.
#pragma once

#include "scheduler/elements/spaces.h"

namespace nvf {

constexpr int kBatchAxis = 0;
constexpr int kRowAxis = 1;
constexpr int kColumnAxis = 2;

// The wanted element in that space, if it is one of a product.
std::optional<Coordinates> pointInProduct(const Puller::Request& request);

// Refuses an element of another row than the space's own, or whose column does not follow from the space's
// alone.
void requireOwnRow(const ElementGraph& space, const Coordinates& point);

class ResultPlaces {
 public:
  // `rows` counts those of all batches. Throws a Refusal if the group has others.
  ResultPlaces(const Region& region, OutputGroup group, const Sym& rows);

  Sym columns() const { return product(column_extents_); }
  // Stores the group's elements that have the space's row, and this column.
  void store(Puller& puller, const Sym& column) const;
  // The same for a space that has more columns than the group.
  void storeStartOfRow(Puller& puller) const;

 private:
  void store(Puller& puller, const Coordinates& in_columns, const std::optional<Sym>& length) const;

  OutputGroup group_;
  Shape row_extents_;
  Shape column_extents_;
};

}  // namespace nvf

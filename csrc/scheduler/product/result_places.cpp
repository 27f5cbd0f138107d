#include "scheduler/product/result_places.h"

#include <algorithm>

namespace nvf {
namespace {

constexpr const char* kOtherRows = "moves the rows of a product";

// The axes of the group's space along which the products' batches and rows vary.
AxisSet rowAxesOf(const Region& region, const OutputGroup& group) {
  AxisSet axes = 0;
  Puller puller(region, group.extents, 0,
                [&](Puller& own, const Puller::Request& request) -> std::optional<Puller::Leaf> {
                  const std::optional<Coordinates> point = pointInProduct(request);
                  if (!point) {
                    return std::nullopt;
                  }
                  axes |= own.graph().axesOf((*point)[kBatchAxis]) | own.graph().axesOf((*point)[kRowAxis]);
                  return Puller::Leaf{point->back()};
                });
  for (const auto& [output, point] : group.stored) {
    puller.addStore(output, Level::Element, point);
  }
  return axes;
}

}  // namespace

std::optional<Coordinates> pointInProduct(const Puller::Request& request) {
  if (!request.tensor->definition()->is<MatrixProduct, AtenOp>()) {
    return std::nullopt;
  }
  const Coordinates& point = request.point;
  return point.size() == 2 ? Coordinates{0, point[0], point[1]} : point;
}

void requireOwnRow(const ElementGraph& space, const Coordinates& point) {
  if (!std::equal(space.coordinates.begin(), space.coordinates.end() - 1, point.begin()) ||
      (space.axesOf(point.back()) & ~axisBit(kColumnAxis)) != 0 ||
      !space.loadedIndicesOf({.index = point.back()}).empty()) {
    throw Refusal{kOtherRows};
  }
}

ResultPlaces::ResultPlaces(const Region& region, OutputGroup group, const Sym& rows)
    : group_(std::move(group)), row_extents_(group_.extents), column_extents_(group_.extents) {
  const AxisSet row_axes = rowAxesOf(region, group_);
  for (int axis = 0; axis < std::ssize(group_.extents); ++axis) {
    ((row_axes & axisBit(axis)) != 0 ? column_extents_ : row_extents_)[axis] = 1;
  }
  if (product(row_extents_) != rows) {
    throw Refusal{kOtherRows};
  }
}

void ResultPlaces::store(Puller& puller, const Sym& column) const {
  store(puller, delinearize(column, column_extents_), std::nullopt);
}

void ResultPlaces::storeStartOfRow(Puller& puller) const {
  Coordinates in_columns(column_extents_.size());
  in_columns.back() = puller.graph().coordinates[kColumnAxis];
  store(puller, in_columns, column_extents_.back());
  for (const Store& stored : std::span(puller.graph().stores).last(group_.stored.size())) {
    if (columns() != column_extents_.back() || stored.tensor->alias ||
        (stored.offset - in_columns.back()).dependsOn(in_columns.back())) {
      throw Refusal{"has a result whose rows are neither contiguous nor a multiple of 8 columns"};
    }
  }
}

void ResultPlaces::store(Puller& puller, const Coordinates& in_columns,
                         const std::optional<Sym>& length) const {
  const Coordinates in_rows =
      delinearize(puller.graph().positionAlong(axisBit(kBatchAxis) | axisBit(kRowAxis)), row_extents_);
  for (auto [output, point] : group_.stored) {
    for (Sym& coordinate : point) {
      coordinate = recombine(coordinate.mapIndices(
          [&](const AtomPtr& variable) { return in_rows[variable->slot] + in_columns[variable->slot]; }));
    }
    puller.addStore(output, Level::Element, point, length);
  }
}

}  // namespace nvf

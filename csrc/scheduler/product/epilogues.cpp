#include "scheduler/product/epilogues.h"

#include <algorithm>

#include "scheduler/elements/spaces.h"

namespace nvf {
namespace {

constexpr size_t kMostLeaves = 8;

std::optional<Puller::Leaf> pullSum(Puller& puller, const Puller::Request& request) {
  const Expr& product = *request.tensor->definition();
  if (!product.is<MatrixProduct>()) {
    return std::nullopt;
  }
  // Where a cat or a pad does not take it, any column will do.
  const Sym& wanted = request.point[Epilogue::kColumnAxis];
  const Sym& columns = request.tensor->shape()[Epilogue::kColumnAxis];
  const bool inside = request.condition.always() || provablyWithin(wanted, columns);
  Puller::Leaf leaf{inside ? wanted : max(min(wanted, columns - 1), 0)};
  if (product.inputs().size() > 2) {
    leaf.operands.push_back(puller.pull({product.tensorInput(2), request.point, request.condition, false}));
  }
  return leaf;
}

// The axes of the group's space along which the products' batches and rows vary.
AxisSet rowAxesOf(const Region& region, const OutputGroup& group) {
  AxisSet axes = 0;
  Puller puller(region, group.extents, 0, [&](Puller& own, const Puller::Request& request) {
    if (request.tensor->definition()->is<MatrixProduct>()) {
      axes |= own.graph().axesOf(request.point[Epilogue::kBatchAxis]) |
              own.graph().axesOf(request.point[Epilogue::kMiddleAxis]);
    }
    return pullSum(own, request);
  });
  for (const auto& [output, point] : group.stored) {
    puller.addStore(output, Level::Element, point);
  }
  return axes;
}

// With a `fold`, each point of the space stores two results that lie so many columns apart.
ElementGraph resultsOf(const Region& region, const OutputGroup& group, AxisSet row_axes, const Shape& shape,
                       int64_t fold = 0) {
  Shape row_extents = group.extents;
  Shape column_extents = group.extents;
  for (int axis = 0; axis < std::ssize(group.extents); ++axis) {
    ((row_axes & axisBit(axis)) != 0 ? column_extents : row_extents)[axis] = 1;
  }
  const Refusal other_rows{"moves the rows of a product"};
  if (product(row_extents) != shape[0] * shape[1]) {
    throw Refusal(other_rows);
  }
  const int64_t copies = fold == 0 ? 1 : 2;
  const Shape extents{shape[0], shape[1], floorDiv(product(column_extents), copies)};
  Puller puller(region, extents, 0, [&](Puller& own, const Puller::Request& request) {
    const ElementGraph& space = own.graph();
    if (request.tensor->definition()->is<MatrixProduct>() &&
        (!std::equal(space.coordinates.begin(), space.coordinates.end() - 1, request.point.begin()) ||
         (space.axesOf(request.point.back()) & ~axisBit(Epilogue::kColumnAxis)) != 0 ||
         !space.loadedIndicesOf({.index = request.point.back()}).empty())) {
      throw Refusal(other_rows);
    }
    return pullSum(own, request);
  });
  const Coordinates own = puller.graph().coordinates;
  const Coordinates in_rows = delinearize(own[0] * shape[1] + own[1], row_extents);
  for (int64_t copy = 0; copy < copies; ++copy) {
    const Coordinates in_columns = delinearize(
        fold == 0 ? own[2] : (floorDiv(own[2], fold) * 2 + copy) * fold + mod(own[2], fold), column_extents);
    for (auto [output, point] : group.stored) {
      for (Sym& coordinate : point) {
        coordinate = recombine(coordinate.mapIndices(
            [&](const AtomPtr& variable) { return in_rows[variable->slot] + in_columns[variable->slot]; }));
      }
      puller.addStore(output, Level::Element, point);
    }
  }
  return std::move(puller).finish();
}

// The least fixed distance between two columns that a result needs of one product, or 0.
int64_t nearestPartner(const ElementGraph& results) {
  int64_t nearest = 0;
  for (const NodeId a : results.leaves()) {
    for (const NodeId b : results.leaves()) {
      const auto column_of = [&](NodeId leaf) {
        return withAxesAt(results.nodes[leaf].index, ~AxisSet{0}, [](int) { return 0; });
      };
      const int64_t distance = (column_of(a) - column_of(b)).constant().value_or(0);
      if (results.nodes[a].expr == results.nodes[b].expr && distance > 0) {
        nearest = nearest == 0 ? distance : std::min(nearest, distance);
      }
    }
  }
  return nearest;
}

// Results that need each other's sums, as those of a rotation do, would each read both columns of weights.
ElementGraph foldedResultsOf(const Region& region, const OutputGroup& group, const Shape& shape) {
  const AxisSet row_axes = rowAxesOf(region, group);
  ElementGraph plain = resultsOf(region, group, row_axes, shape);
  const int64_t fold = nearestPartner(plain);
  if (fold == 0 || !exactQuotient(plain.extents[Epilogue::kColumnAxis], 2 * fold)) {
    return plain;
  }
  ElementGraph folded = resultsOf(region, group, row_axes, shape, fold);
  return folded.leaves().size() < std::min(2 * plain.leaves().size(), kMostLeaves + 1) ? folded : plain;
}

// Values that are packed into one element each read it under a condition, as a stack's pieces do. Without
// those they share the load.
void loadPackedValuesTogether(ElementGraph& weights) {
  constexpr int64_t kMostPacked = 8;
  const auto alternates = [](const Sym& clause) {
    return clause.range().min > -kMostPacked && clause.range().max < kMostPacked;
  };
  for (Node& node : weights.nodes) {
    if (node.kind == Node::Kind::Load && std::ranges::all_of(node.condition.clauses(), alternates) &&
        provablyWithin(node.index, node.source->asTensor()->span())) {
      node.condition = {};
    }
  }
}

}  // namespace

std::vector<Epilogue> epiloguesOf(const Region& region, const Shape& shape) {
  std::vector<Epilogue> epilogues;
  for (const OutputGroup& group : groupOutputs(region)) {
    Epilogue& epilogue = epilogues.emplace_back(Epilogue{foldedResultsOf(region, group, shape)});
    const std::vector<NodeId> leaves = epilogue.results.leaves();
    if (leaves.empty() || leaves.size() > kMostLeaves) {
      throw Refusal{"needs no sum of a product for a result, or too many"};
    }
    Puller puller(region, {shape[0], shape[2], epilogue.columns()}, 0);
    for (const NodeId leaf : leaves) {
      const Node& sum = epilogue.results.nodes[leaf];
      Coordinates point = puller.graph().coordinates;
      point.back() = sum.index;
      epilogue.terms.push_back(puller.pull({sum.expr->tensorInput(1), point, {}, false}));
    }
    epilogue.weights = std::move(puller).finish();
    if (!epilogue.results.reductions.empty() || !epilogue.weights.reductions.empty()) {
      throw Refusal{"reduces the weights or the results of a product"};
    }
    loadPackedValuesTogether(epilogue.weights);
  }
  return epilogues;
}

}  // namespace nvf

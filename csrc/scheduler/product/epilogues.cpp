#include "scheduler/product/epilogues.h"

#include <algorithm>

namespace nvf {
namespace {

constexpr size_t kMostLeaves = 8;

std::optional<Puller::Leaf> pullSum(Puller& puller, const Puller::Request& request) {
  const Expr& product = *request.tensor->definition();
  if (!product.is<MatrixProduct>()) {
    return std::nullopt;
  }
  // Where a cat or a pad does not take it, any column will do.
  const Sym& wanted = request.point[kColumnAxis];
  const Sym& columns = request.tensor->shape()[kColumnAxis];
  const bool inside = request.condition.always() || provablyWithin(wanted, columns);
  Puller::Leaf leaf{inside ? wanted : max(min(wanted, columns - 1), 0)};
  if (product.inputs().size() > 2) {
    leaf.operands.push_back(puller.pull({product.tensorInput(2), request.point, request.condition, false}));
  }
  return leaf;
}

// With a `fold`, each point of the space stores two results that lie so many columns apart.
ElementGraph resultsOf(const Region& region, const ResultPlaces& places, const Shape& shape,
                       int64_t fold = 0) {
  const int64_t copies = fold == 0 ? 1 : 2;
  const Shape extents{shape[0], shape[1], floorDiv(places.columns(), copies)};
  Puller puller(region, extents, 0, [&](Puller& own, const Puller::Request& request) {
    if (const std::optional<Coordinates> point = pointInProduct(request)) {
      requireOwnRow(own.graph(), *point);
    }
    return pullSum(own, request);
  });
  const Sym column = puller.graph().coordinates[kColumnAxis];
  for (int64_t copy = 0; copy < copies; ++copy) {
    places.store(puller, fold == 0 ? column : (floorDiv(column, fold) * 2 + copy) * fold + mod(column, fold));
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
  const ResultPlaces places(region, group, shape[0] * shape[1]);
  ElementGraph plain = resultsOf(region, places, shape);
  const int64_t fold = nearestPartner(plain);
  if (fold == 0 || !exactQuotient(plain.extents[kColumnAxis], 2 * fold)) {
    return plain;
  }
  ElementGraph folded = resultsOf(region, places, shape, fold);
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

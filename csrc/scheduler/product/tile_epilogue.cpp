#include "scheduler/product/tile_epilogue.h"

#include <algorithm>
#include "scheduler/rows/shared_memory.h"

namespace nvf {
namespace {

constexpr int64_t kMostFactors = 4;

std::optional<Puller::Leaf> pullSum(Puller& puller, const Puller::Request& request) {
  const std::optional<Coordinates> point = pointInProduct(request);
  if (!point) {
    return std::nullopt;
  }
  requireOwnRow(puller.graph(), *point);
  const bool is_own = point->back() == puller.graph().coordinates[kColumnAxis] &&
                      provablyWithin(point->back(), request.tensor->shape().back());
  return Puller::Leaf{.column = point->back(), .condition = is_own ? Condition() : request.condition};
}

// A point of the space stores several columns of an output that is wider than the narrowest, as the gradient
// of two halves is.
ElementGraph resultsOf(const Region& region, const ProductCall& first, Level reduced) {
  const Sym rows = first.batches() * first.rows();
  const auto [elements, reductions] = region.partAt(&Expr::is<Reduce>);
  std::vector<ResultPlaces> places;
  Sym columns = first.columns();
  const auto is_unpadded = [&](const ResultPlaces& group) {
    const int64_t padding = (first.columns() - group.columns()).constant().value_or(0);
    return padding > 0 && padding < TileEpilogue::kLanes;
  };
  for (OutputGroup& group : groupOutputs(elements)) {
    const ResultPlaces& added = places.emplace_back(elements, std::move(group), rows);
    columns = is_unpadded(added) ? columns : min(columns, added.columns());
  }
  Puller puller(region, {first.batches(), first.rows(), columns}, axisBit(kColumnAxis), pullSum);
  puller.allowShortRows();
  const auto for_each_copy = [&, own = puller.graph().coordinates[kColumnAxis]](const Sym& all,
                                                                                const auto& store) {
    const int64_t copies = exactQuotient(all, columns).value_or(0).constant().value_or(0);
    if (copies < 1 || copies > kMostFactors) {
      throw Refusal{"has outputs whose columns do not match those of its product"};
    }
    for (int64_t copy = 0; copy < copies; ++copy) {
      store(own + columns * copy);
    }
  };
  for (const ResultPlaces& group : places) {
    if (is_unpadded(group) && columns == first.columns()) {
      group.storeStartOfRow(puller);
    } else {
      for_each_copy(group.columns(), [&](const Sym& column) { group.store(puller, column); });
    }
  }
  for (TensorView* output : reductions.outputs) {
    const auto store = [&](const Sym& position) {
      puller.addStore(output, reduced, delinearize(position, storedElements(output)->shape()));
    };
    if (reduced == Level::Column) {
      for_each_copy(storedElements(output)->numel(), store);
    } else if (storedElements(output)->numel() == rows) {
      store(puller.graph().positionAlong(puller.graph().rows()));
    } else {
      throw Refusal{"has an output that needs a whole row of a product"};
    }
  }
  return std::move(puller).finish();
}

ElementGraph resultsOf(const Region& region, const ProductCall& first) {
  try {
    return resultsOf(region, first, Level::Column);
  } catch (const Refusal&) {
    if (std::ranges::none_of(region.exprs, &Expr::is<Reduce>)) {
      throw;
    }
    return resultsOf(region, first, Level::Row);
  }
}

// A call, such as an assertion, would make the compiler serialise the products.
bool makesCalls(const Node& node) {
  return node.kind == Node::Kind::Checked || node.kind == Node::Kind::Searched ||
         (node.quick && (node.isPointwise("sin") || node.isPointwise("cos")));
}

void checkResults(const ElementGraph& results) {
  if (std::ranges::any_of(results.nodes, makesCalls)) {
    throw Refusal{"would check an index, or take a sine, after a large product"};
  }
  const auto is_unlike = [&](const Reduction& reduction) {
    const Reduction& first = results.reductions[0];
    return reduction.kind != first.kind || reduction.level != first.level ||
           Reduce::givesPosition(reduction.kind) || results.nodes[reduction.input].dtype != DataType::Float;
  };
  std::vector<NodeId> reduced;
  for (const Store& store : results.stores) {
    if (store.level != Level::Element) {
      reduced.push_back(store.value);
    }
  }
  const std::vector<bool> needed_late = results.needed(reduced);
  const auto is_needed_late = [&](NodeId leaf) { return needed_late[leaf]; };
  if (results.passes() > 1 || std::ranges::any_of(results.leaves(), is_needed_late) ||
      results.reductions.size() > 2 || std::ranges::any_of(results.reductions, is_unlike)) {
    throw Refusal{"has reductions that cannot be left in parts after a large product"};
  }
}

// If each run of so many columns reads one run of the product, how far that is from it.
std::optional<int64_t> shiftOfRuns(const Node& leaf, const Sym& column, int64_t run) {
  const Sym start = Sym::index("run", ceilDiv(column.atom()->left, run)) * run;
  std::optional<int64_t> shift;
  for (int64_t place = 0; place < run; ++place) {
    const auto fails = [&](const Sym& clause) {
      return clause.substitute(column, start + place).range().max < 0;
    };
    if (std::ranges::any_of(leaf.condition.clauses(), fails)) {
      continue;
    }
    const int64_t read = (leaf.index.substitute(column, start + place) - start).constant().value_or(-1);
    if (read < 0 || shift.value_or(read / run * run) != read / run * run) {
      return std::nullopt;
    }
    shift = read / run * run;
  }
  return shift;
}

// The first column of the leaf's factor, and the length of its runs.
std::pair<Sym, int64_t> locate(const Node& leaf, const ElementGraph& results) {
  constexpr int64_t kShortestRun = 32;
  constexpr int64_t kLongestRun = 256;
  const Sym& column = results.coordinates[kColumnAxis];
  const Sym& width = leaf.expr->output()->shape().back();
  if (!(leaf.index - column).hasIndex() && provablyWithin(leaf.index, width)) {
    return {leaf.index - column, 1};
  }
  for (int64_t run = kShortestRun; run <= kLongestRun && exactQuotient(results.extents[kColumnAxis], run);
       run *= 2) {
    if (const std::optional<int64_t> shift = shiftOfRuns(leaf, column, run);
        shift && provablyWithin(column + *shift, width)) {
      return {*shift, run};
    }
  }
  throw Refusal{"needs columns of a large product that one tile does not hold"};
}

NodeId pullAddend(Puller& puller, const TileEpilogue::Factor& factor) {
  TensorView* addend = factor.call.addend;
  const Coordinates own = puller.graph().coordinates;
  Coordinates point{own[kBatchAxis], 0, own[kColumnAxis] + factor.first_column};
  point.erase(point.begin(), point.end() - addend->rank());
  for (int dim = 0; dim < addend->rank(); ++dim) {
    if (addend->shape()[dim] == 1) {
      point[dim] = 0;
    } else if (dim == addend->rank() - 2 && addend->layout.strides[dim] != 0) {
      throw Refusal{"would add a whole matrix to the sums of a large product"};
    }
  }
  return puller.pull({addend, point, {}, false});
}

}  // namespace

TileEpilogue::TileEpilogue(const Region& region, const ProductCall& first, SizeOracle& oracle)
    : results(resultsOf(region, first)) {
  checkResults(results);
  summands = shareSums(results);
  const std::vector<bool> needed = results.needed(results.workOf(0));
  for (const NodeId leaf : results.leaves()) {
    if (!needed[leaf]) {
      continue;
    }
    const Node& node = results.nodes[leaf];
    const auto [first_column, own_run] = locate(node, results);
    const auto same = std::ranges::find_if(factors, [&, &wanted = first_column](const Factor& factor) {
      return factor.call.expr == node.expr && factor.first_column == wanted;
    });
    factor_of[leaf] = static_cast<int>(same - factors.begin());
    if (same == factors.end()) {
      factors.push_back({ProductCall::of(*node.expr).value(), first_column});
    }
    run = std::max(run, own_run);
  }
  if (factors.empty() || std::ssize(factors) > kMostFactors) {
    throw Refusal{"needs no sum of a product for a result, or too many"};
  }
  const auto is_aligned = [&](const Factor& factor) {
    return oracle.isMultiple(factor.first_column, kLanes);
  };
  if (!oracle.isMultiple(columns(), kLanes) || !std::ranges::all_of(factors, is_aligned)) {
    throw Refusal{"has results whose rows are no multiple of 8 columns"};
  }
  const auto has_addend = [](const Factor& factor) { return factor.call.addend != nullptr; };
  if (std::ranges::any_of(factors, has_addend)) {
    if (!std::ranges::all_of(factors, has_addend)) {
      throw Refusal{"has products of which only some have a bias"};
    }
    Puller puller(region, {first.batches(), 1, columns()}, 0);
    for (const Factor& factor : factors) {
      addend_terms.push_back(pullAddend(puller, factor));
    }
    addends = std::move(puller).finish();
  }
}

std::vector<NodeId> TileEpilogue::loads() const {
  const std::vector<bool> needed = results.needed(results.workOf(0));
  std::vector<NodeId> found;
  for (NodeId id = 0; id < std::ssize(results.nodes); ++id) {
    if (needed[id] && results.nodes[id].kind == Node::Kind::Load) {
      found.push_back(id);
    }
  }
  return found;
}

int64_t TileEpilogue::reducedWords() const {
  return results.reductions.empty()
             ? 0
             : std::ssize(results.reductions) * stateWords(results, results.reductions[0], false);
}

}  // namespace nvf

#include "scheduler/elements/spaces.h"

#include <algorithm>
#include <unordered_map>

#include "errors.h"

namespace nvf {
namespace {

struct Placement {
  Level level;
  Coordinates point;
};

// Spreads the space's coordinates from one tensor to all that are one-to-one with it, and through
// reductions to their results.
class Placements {
 public:
  Placements(const Region& region, const ElementGraph& space, TensorView* reference)
      : Placements(region, space, {reference}, {Level::Element, space.coordinates}) {}

  Placements(const Region& region, const ElementGraph& space, const std::vector<TensorView*>& references,
             const Placement& placement)
      : space_(space) {
    for (const TensorView* reference : references) {
      known_[reference] = placement;
    }
    for (size_t before = 0; before != known_.size();) {
      before = known_.size();
      std::for_each(region.exprs.rbegin(), region.exprs.rend(), [&](const Expr* expr) { spreadBack(*expr); });
      std::ranges::for_each(region.exprs, [&](const Expr* expr) { spreadForward(*expr); });
    }
  }

  const Placement* find(const TensorView* tensor) const {
    const auto found = known_.find(tensor);
    return found == known_.end() ? nullptr : &found->second;
  }

  // In row-major order, for a tensor that nothing links to the reference.
  std::optional<Placement> byCount(const TensorView& tensor, Level level, AxisSet axes) const {
    if (tensor.numel() != space_.count(axes)) {
      return std::nullopt;
    }
    return Placement{level, delinearize(space_.positionAlong(axes), tensor.shape())};
  }

 private:
  static bool isElementwiseInput(const Expr& expr, const TensorView* input) {
    return (expr.is<Pointwise, Cast, Scan>() || (expr.is<Gather, Search>() && input != expr.tensorInput())) &&
           !input->declared.on_host;
  }

  void spreadBack(const Expr& expr) {
    const Placement* output = find(expr.output());
    for (const TensorView* input : output != nullptr ? expr.tensorInputs() : std::vector<TensorView*>()) {
      if (find(input) == nullptr && isElementwiseInput(expr, input)) {
        known_[input] = *output;
      } else if (find(input) == nullptr && isOneToOne(expr) && !isUnwieldy(output->point)) {
        known_[input] = {output->level, inputPoint(expr, output->point).coordinates};
      }
    }
  }

  void spreadForward(const Expr& expr) {
    for (const TensorView* tensor : expr.tensorInputs()) {
      const Placement* input = find(tensor);
      if (input == nullptr || find(expr.output()) != nullptr) {
        continue;
      }
      if (isElementwiseInput(expr, tensor)) {
        known_[expr.output()] = *input;
      } else if (isOneToOne(expr) && !isUnwieldy(input->point)) {
        known_[expr.output()] = {input->level, *outputPoint(expr, input->point)};
      } else if (expr.is<Reduce>() && input->level == Level::Element) {
        spreadThroughReduction(expr, input->point);
      }
    }
  }

  void spreadThroughReduction(const Expr& expr, Coordinates kept) {
    const std::vector<int>& reduced = expr.as<Reduce>()->axes;
    std::for_each(reduced.rbegin(), reduced.rend(), [&](int axis) { kept.erase(kept.begin() + axis); });
    AxisSet used = 0;
    for (const Sym& coordinate : kept) {
      used |= space_.axesOf(coordinate);
    }
    for (const auto& [level, axes] :
         {std::pair(Level::Row, space_.rows()), std::pair(Level::Column, space_.columns | space_.groups)}) {
      if ((used & ~axes) == 0 && expr.output()->numel() == space_.count(axes)) {
        for (const TensorView* output : expr.outputs()) {
          known_.emplace(output, Placement{level, kept});
        }
      }
    }
  }

  const ElementGraph& space_;
  std::unordered_map<const TensorView*, Placement> known_;
};

// Whether two addresses differ whatever values the indices take in each, as those of two rows or two
// columns do. So it is if the shift between them is more than the small strides cover, and stops short of
// the stride of which all others are multiples.
bool neverMeet(const Sym& a, const Sym& b) {
  const Sym shift = provablyNonNegative(a - b) ? a - b : b - a;
  std::vector<std::pair<Sym, Sym>> terms = groupByIndex(a);
  std::erase_if(terms, [](const auto& term) { return term.first == 1; });
  const auto is_plain = [](const auto& term) {
    return term.first.atom() != nullptr && term.first.atom()->isVariable() &&
           provablyNonNegative(term.second);
  };
  if (shift.hasIndex() || !std::ranges::all_of(terms, is_plain)) {
    return false;
  }
  const auto fits_below = [&](const std::optional<Sym>& period) {
    Sym covered;
    for (const auto& [index, stride] : terms) {
      covered += period && exactQuotient(stride, *period) ? 0 : stride * (index.atom()->left - 1);
    }
    return provablyNonNegative(shift - covered - 1) &&
           (!period || provablyNonNegative(*period - shift - covered - 1));
  };
  return fits_below(std::nullopt) ||
         std::ranges::any_of(terms, [&](const auto& term) { return fits_below(term.second); });
}

// Each location that is written in place must be read only by the thread that writes it.
void checkInPlaceWrite(const Store& store, const ElementGraph& own, const ElementGraph& space) {
  std::vector<NodeId> other_levels;
  for (const Store& other : space.stores) {
    if (other.level != store.level) {
      other_levels.push_back(other.value);
    }
  }
  for (const Reduction& reduction : space.reductions) {
    if (store.level != Level::Element) {
      other_levels.push_back(reduction.input);
    }
  }
  const std::vector<bool> read_elsewhere = space.needed(other_levels);
  for (size_t id = 0; id < space.nodes.size(); ++id) {
    const Node& node = space.nodes[id];
    TensorView* loaded = node.kind == Node::Kind::Load || node.kind == Node::Kind::Searched
                             ? node.source->asTensor()
                             : nullptr;
    if (loaded == nullptr || loaded->storageOwner() != store.tensor->storageOwner()) {
      continue;
    }
    const bool comparable =
        &own == &space && node.kind == Node::Kind::Load && loaded->buffer() == store.tensor->buffer();
    if (comparable && neverMeet(node.index, store.offset)) {
      continue;
    }
    // Computed indices may repeat, so only a store that has none is sure to own its location.
    const Scatter* scatter = store.tensor->definition()->as<Scatter>();
    const bool own_location =
        comparable && node.index == store.offset &&
        (scatter == nullptr || std::ranges::count(scatter->addressing.axes, Addressing::kIndexed) == 0);
    if (!own_location || read_elsewhere[id]) {
      throw Refusal{"would overwrite elements that other threads still read"};
    }
  }
}

void checkRank(const TensorView& reference) {
  NVF_CHECK(reference.rank() <= ElementGraph::kMostAxes, "a tensor has ", reference.rank(),
            " dimensions; the most is ", ElementGraph::kMostAxes);
}

Puller pullOutputs(const Region& region, TensorView* reference, AxisSet columns, Puller::Leaves leaves,
                   AxisSet groups = 0) {
  checkRank(*reference);
  Puller puller(region, reference->shape(), columns, std::move(leaves));
  puller.groupRows(groups);
  const Placements placements(region, puller.graph(), reference);
  for (TensorView* output : region.outputs) {
    const TensorView& elements = *storedElements(output);
    const Placement* linked = placements.find(&elements);
    std::optional<Placement> placement =
        linked != nullptr ? *linked : placements.byCount(elements, Level::Row, ~columns);
    placement = placement ? placement : placements.byCount(elements, Level::Element, ~AxisSet{0});
    if (!placement) {
      throw Refusal{"has an output that matches neither the elements nor the rows of its reduction"};
    }
    puller.addStore(output, placement->level, placement->point);
  }
  return puller;
}

}  // namespace

std::vector<OutputGroup> groupOutputs(const Region& region) {
  std::vector<OutputGroup> groups;
  for (std::vector<TensorView*> left = region.outputs; !left.empty();) {
    TensorView* reference = storedElements(left.front());
    checkRank(*reference);
    const ElementGraph space{reference->shape(), indexVariables(reference->shape(), "i")};
    const Placements placements(region, space, reference);
    OutputGroup& group = groups.emplace_back(OutputGroup{space.extents});
    std::erase_if(left, [&](TensorView* output) {
      const TensorView* elements = storedElements(output);
      const Placement* placement = placements.find(elements);
      const bool alike =
          elements->shape() == reference->shape() &&
          elements->layout.descriptor.stride_order == reference->layout.descriptor.stride_order;
      if (placement != nullptr || alike) {
        group.stored.push_back({output, placement != nullptr ? placement->point : space.coordinates});
      }
      return placement != nullptr || alike;
    });
  }
  return groups;
}

std::vector<ElementGraph> elementwiseSpaces(const Region& region, bool cut_at_seams) {
  std::vector<ElementGraph> spaces;
  for (const auto& [extents, stored] : groupOutputs(region)) {
    Puller puller(region, extents, 0);
    for (const auto& [output, point] : stored) {
      puller.addStore(output, Level::Element, point);
    }
    ElementGraph whole = std::move(puller).finish();
    if (std::vector<ElementGraph> pieces;
        cut_at_seams && !(pieces = piecesBetweenSeams(region, whole, stored)).empty()) {
      std::ranges::move(pieces, std::back_inserter(spaces));
    } else {
      spaces.push_back(std::move(whole));
    }
  }
  return spaces;
}

ElementGraph spaceOfRows(const Region& region, TensorView* reference, const std::vector<int>& column_axes,
                         Puller::Leaves leaves) {
  return pullOutputs(region, reference, axisBits(column_axes), std::move(leaves)).finish();
}

ElementGraph spaceOfReduction(const Region& region, const Expr& reduction) {
  TensorView* reference = reduction.tensorInput();
  checkRank(*reference);
  const AxisSet columns = axisBits(reduction.as<Reduce>()->axes);
  const auto goes_across = [&](const Expr* other) {
    return other->is<Reduce>() && other->tensorInput()->shape() == reference->shape() &&
           (axisBits(other->as<Reduce>()->axes) & columns) == 0;
  };
  AxisSet groups = 0;
  if (const auto across = std::ranges::find_if(region.exprs, goes_across); across != region.exprs.end()) {
    for (int axis = 0; axis < reference->rank(); ++axis) {
      groups |= reference->shape()[axis] != 1 ? axisBit(axis) : 0;
    }
    groups &= ~columns & ~axisBits((*across)->as<Reduce>()->axes);
  }
  return pullOutputs(region, reference, columns, nullptr, groups).finish();
}

Puller::Leaves ownResultsOf(const Expr& expr) {
  return [&expr](Puller& puller, const Puller::Request& request) -> std::optional<Puller::Leaf> {
    if (request.tensor->definition() != &expr) {
      return std::nullopt;
    }
    const ElementGraph& graph = puller.graph();
    if (request.point != graph.coordinates) {
      throw Refusal{concat("needs the result of ", opName(expr.op()), " at another element than its own")};
    }
    return Puller::Leaf{graph.positionAlong(graph.columns)};
  };
}

ElementGraph spaceOfTerms(const Region& region, TensorView* terms, const std::vector<int>& column_axes) {
  Puller puller = pullOutputs(region, terms, axisBits(column_axes), nullptr);
  puller.handOver(terms);
  return std::move(puller).finish();
}

void checkSpaces(const std::vector<ElementGraph>& spaces, bool cut_at_seams) {
  // These keep compilation short. The pieces of a cat share out its text, and so may be more.
  constexpr size_t kMostSpaces = 16;
  constexpr size_t kMostPieces = 64;
  constexpr size_t kMostReductions = 8;
  const ElementGraph& first = spaces.front();
  if (spaces.size() > (cut_at_seams ? kMostPieces : kMostSpaces) ||
      first.reductions.size() > kMostReductions) {
    throw Refusal{"is too large for one kernel"};
  }
  const auto has_stores = [&](Level level) {
    return std::ranges::count(first.stores, level, &Store::level) > 0;
  };
  if ((has_stores(Level::Column) && !first.hasReductions(Level::Column)) ||
      (has_stores(Level::Row) && first.reductions.empty())) {
    throw Refusal{"has outputs of different shapes and no reduction between them"};
  }
  for (const ElementGraph& own : spaces) {
    for (const Store& store : own.stores) {
      for (const ElementGraph& space : spaces) {
        if (store.tensor->alias) {
          checkInPlaceWrite(store, own, space);
        }
      }
    }
  }
}

ElementGraph windowSpace(const Region& region, const Expr& reduction) {
  Puller puller(region, reduction);
  Coordinates result = puller.graph().coordinates;
  result.erase(result.begin() + puller.graph().windows->position);
  std::vector<TensorView*> results;
  for (const Expr* expr : region.exprs) {
    if (expr->is<WindowReduce>() && expr->output()->shape() == reduction.output()->shape()) {
      results.insert(results.end(), expr->outputs().begin(), expr->outputs().end());
    }
  }
  const Placements placements(region, puller.graph(), results, {Level::Column, result});
  for (TensorView* output : region.outputs) {
    const Placement* placement = placements.find(storedElements(output));
    if (placement == nullptr) {
      throw Refusal{"has an output that does not match the results of its ragged reduction"};
    }
    puller.addStore(output, Level::Column, placement->point);
  }
  return std::move(puller).finish();
}

}  // namespace nvf

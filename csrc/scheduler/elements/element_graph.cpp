#include "scheduler/elements/element_graph.h"

#include <algorithm>

namespace nvf {

Sym withAxesAt(const Sym& value, AxisSet axes, const std::function<int64_t(int axis)>& position) {
  return value.mapIndices([&](const AtomPtr& variable) {
    if (ElementGraph::loadedBy(*variable)) {
      return Sym(0);
    }
    return (axes & axisBit(variable->slot)) != 0 ? Sym(position(variable->slot)) : Sym(variable);
  });
}

std::optional<Reduce::Kind> Store::combination() const {
  const Scatter* scatter = tensor->definition()->as<Scatter>();
  return scatter != nullptr && scatter->combination ? std::optional(scatter->combination->kind)
                                                    : std::nullopt;
}

Sym ElementGraph::count(AxisSet axes) const {
  Sym total = 1;
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    total *= (axes & axisBit(axis)) != 0 ? extents[axis] : 1;
  }
  return total;
}

Sym ElementGraph::positionAlong(AxisSet axes) const {
  Sym position;
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    if ((axes & axisBit(axis)) != 0) {
      position = position * extents[axis] + coordinates[axis];
    }
  }
  return position;
}

Sym ElementGraph::points() const {
  return windows ? windows->reduction->tensorInput()->numel() : count(~AxisSet{0});
}

AxisSet ElementGraph::axesOf(const Sym& value) const {
  AxisSet axes = 0;
  value.forEachVariable([&](const Atom& variable) {
    if (const std::optional<NodeId> loaded = loadedBy(variable)) {
      axes |= nodes[*loaded].axes;
    } else if (variable.kind == Atom::Kind::Index) {
      axes |= axisBit(variable.slot);
    }
  });
  return axes;
}

std::vector<NodeId> ElementGraph::loadedIndicesOf(const Node& node) const {
  std::vector<NodeId> found;
  const auto collect = [&](const Atom& variable) {
    if (const std::optional<NodeId> loaded = loadedBy(variable)) {
      found.push_back(*loaded);
    }
  };
  node.index.forEachVariable(collect);
  for (const Sym& clause : node.condition.clauses()) {
    clause.forEachVariable(collect);
  }
  return found;
}

bool ElementGraph::isAddressKnownAhead(const Node& node) const {
  return std::ranges::all_of(loadedIndicesOf(node),
                             [&](NodeId index) { return windows && (nodes[index].axes & ~groups) == 0; });
}

std::vector<bool> ElementGraph::needed(const std::vector<NodeId>& wanted,
                                       const std::function<bool(NodeId)>& is_at_hand) const {
  std::vector<bool> marks(nodes.size());
  const auto mark = [&](const std::vector<NodeId>& ids) {
    for (const NodeId id : ids) {
      marks[id] = true;
    }
  };
  mark(wanted);
  for (auto id = static_cast<NodeId>(nodes.size()); id-- > 0;) {
    if (marks[id] && nodes[id].kind != Node::Kind::Reduced && !(is_at_hand && is_at_hand(id))) {
      mark(nodes[id].operands);
      mark(loadedIndicesOf(nodes[id]));
    }
  }
  return marks;
}

std::optional<double> ElementGraph::constantAt(NodeId id) const {
  const Node& node = nodes[id];
  if (node.kind == Node::Kind::Cast) {
    const std::optional<double> source = constantAt(node.operands[0]);
    return node.dtype == DataType::Float || source == 0 || source == 1 ? source : std::nullopt;
  }
  const Scalar* number = node.kind == Node::Kind::Host ? node.source->asScalar() : nullptr;
  return number != nullptr ? number->constant() : std::nullopt;
}

bool ElementGraph::hasReductions(Level level) const {
  return std::ranges::count(reductions, level, &Reduction::level) > 0;
}

std::vector<NodeId> ElementGraph::leaves() const {
  std::vector<NodeId> found;
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    if (nodes[id].kind == Node::Kind::Given) {
      found.push_back(id);
    }
  }
  return found;
}

int ElementGraph::passes() const {
  int last = term ? nodes[*term].pass : 0;
  for (const Reduction& reduction : reductions) {
    last = std::max(last, nodes[reduction.input].pass);
  }
  for (const Store& store : stores) {
    last = std::max(last, store.level == Level::Element ? nodes[store.value].pass : 0);
  }
  return last + 1;
}

int ElementGraph::passOf(const Store& store) const {
  // A later pass might read the old value again.
  return store.tensor->alias ? passes() - 1 : nodes[store.value].pass;
}

std::vector<const Store*> ElementGraph::storesOf(Level level, std::optional<int> pass) const {
  std::vector<const Store*> found;
  for (const Store& store : stores) {
    if (store.level == level && (!pass || passOf(store) == *pass)) {
      found.push_back(&store);
    }
  }
  return found;
}

std::vector<NodeId> ElementGraph::workOf(std::optional<int> pass) const {
  std::vector<NodeId> work;
  for (const Reduction& reduction : reductions) {
    if (!pass || nodes[reduction.input].pass == pass) {
      work.push_back(reduction.input);
    }
  }
  for (const Store* store : storesOf(Level::Element, pass)) {
    work.push_back(store->value);
  }
  if (term && (!pass || nodes[*term].pass == pass)) {
    work.push_back(*term);
  }
  return work;
}

void ElementGraph::markQuickNodes() {
  std::vector<bool> precise(nodes.size());
  for (const Store& store : stores) {
    precise[store.value] = true;
  }
  if (term) {
    precise[*term] = true;
  }
  for (size_t id = nodes.size(); id-- > 0;) {
    Node& node = nodes[id];
    const bool users_own = node.kind == Node::Kind::Pointwise &&
                           (node.expr->origin() == nullptr || !node.expr->origin()->in_half_op);
    node.quick = isHalf(node.dtype) || (node.dtype == DataType::Float && !precise[id] && !users_own);
    const bool continuous = node.kind == Node::Kind::Pointwise ? node.expr->as<Pointwise>()->op->continuous
                                                               : node.kind != Node::Kind::Bitcast;
    for (const NodeId operand : node.operands) {
      precise[operand] = precise[operand] || !node.quick || !continuous;
    }
  }
}

}  // namespace nvf

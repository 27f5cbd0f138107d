#include "scheduler/elements/puller.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "errors.h"
#include "ir/view_path.h"

namespace nvf {
namespace {

using Kind = Node::Kind;

constexpr int kLargestComputedIndex = 32;  // In ops.

bool sameSource(Val* a, Val* b) {
  if (a == b || a == nullptr || b == nullptr || a->asScalar() == nullptr || b->asScalar() == nullptr) {
    return a == b;
  }
  const Scalar& x = *a->asScalar();
  const Scalar& y = *b->asScalar();
  if (x.integer() != nullptr || y.integer() != nullptr) {
    return x.integer() != nullptr && y.integer() != nullptr && *x.integer() == *y.integer();
  }
  return x.constant() && y.constant() &&
         std::bit_cast<uint64_t>(*x.constant()) == std::bit_cast<uint64_t>(*y.constant());
}

bool sameNode(const Node& a, const Node& b) {
  const bool same_op = a.kind == Kind::Pointwise && b.kind == Kind::Pointwise
                           ? a.expr->as<Pointwise>()->op == b.expr->as<Pointwise>()->op
                           : a.expr == b.expr;
  return a.kind == b.kind && a.dtype == b.dtype && a.operands == b.operands && a.index == b.index &&
         a.condition == b.condition && same_op && sameSource(a.source, b.source) &&
         a.reduction == b.reduction && a.result == b.result && a.wrap_negative == b.wrap_negative;
}

Shape windowExtents(const Expr& reduction) {
  Shape extents = reduction.output()->shape();
  extents.insert(extents.begin() + reduction.as<WindowReduce>()->axis + 1,
                 reduction.as<WindowReduce>()->longest);
  return extents;
}

bool hasHugeCoefficient(const Sym& value) {
  const auto is_inside = [](const AtomPtr& atom) {
    return atom->has_index && (hasHugeCoefficient(atom->left) || hasHugeCoefficient(atom->right));
  };
  return std::ranges::any_of(value.terms(), [&](const Term& term) {
    return std::abs(static_cast<double>(term.coefficient)) > 0x1p36 ||
           std::ranges::any_of(term.factors, is_inside);
  });
}

}  // namespace

TensorView* storedElements(TensorView* output) {
  return output->definition()->is<Scatter>() ? output->definition()->tensorInput(1) : output;
}

bool isUnwieldy(const Coordinates& point) {
  constexpr double kMostAtoms = 128;
  return std::ranges::any_of(point, [](const Sym& coordinate) {
    return coordinate.indexAtoms() > kMostAtoms || hasHugeCoefficient(coordinate);
  });
}

size_t Puller::RequestHash::operator()(const Request& request) const {
  size_t hash = mixHash(request.tensor->id(), request.condition.hash());
  for (const Sym& coordinate : request.point) {
    hash = mixHash(hash, coordinate.hash());
  }
  return hash;
}

Puller::Puller(const Region& region, const Shape& extents, AxisSet columns, Leaves leaves)
    : graph_{.extents = extents, .coordinates = indexVariables(extents, "i"), .columns = columns},
      leaves_(std::move(leaves)),
      inputs_(region.inputs.begin(), region.inputs.end()),
      budget_(4 * region.exprs.size() + 256) {}

Puller::Puller(const Region& region, const Expr& window_reduction)
    : Puller(region, windowExtents(window_reduction), 0) {
  const auto& [kind, axis, longest] = *window_reduction.as<WindowReduce>();
  graph_.groups = axisBit(axis + 1) - 1;
  graph_.columns =
      (axisBit(static_cast<int>(graph_.extents.size())) - 1) & ~graph_.groups & ~axisBit(axis + 1);
  const auto checked = [&](size_t input, const Sym& bound) {
    const NodeId value =
        pullOperand(window_reduction.inputs()[input], {.point = {graph_.coordinates[axis]}}, DataType::Int64);
    return intern({.kind = Kind::Checked, .dtype = DataType::Int64, .operands = {value}, .index = bound + 1});
  };
  // These two checks keep every read of a window inside the data.
  const Sym& total = window_reduction.tensorInput()->shape()[axis];
  const NodeId start = checked(1, total);
  const NodeId length = checked(2, min(longest, total - ElementGraph::loadedIndex(start, total + 1)));
  graph_.windows = {&window_reduction, axis + 1, start, length};
}

void Puller::addStore(TensorView* output, Level level, const Coordinates& point,
                      const std::optional<Sym>& length) {
  const Expr& expr = *output->definition();
  Request request{storedElements(output), point, {}, level == Level::Column};
  if (length) {
    request.condition.add(*length - 1 - graph_.positionAlong(graph_.columns));
  }
  std::vector<NodeId> checks;
  const NodeId value = pull(request);
  const Scatter* scatter = expr.as<Scatter>();
  const Sym offset = scatter != nullptr ? offsetThrough(*output, scatter->view,
                                                        address(expr, scatter->addressing, request, checks))
                                        : dot(point, output->layout.strides);
  graph_.stores.push_back({output, level, after(value, checks), offset, length});
}

ElementGraph Puller::finish() && {
  // Reductions along different axes may all have been found to belong to rows.
  if (!graph_.windows && !graph_.hasReductions(Level::Column)) {
    graph_.groups = 0;
  }
  graph_.markQuickNodes();
  return std::move(graph_);
}

NodeId Puller::pull(const Request& request) {
  if (const auto found = pulled_.find(request); found != pulled_.end()) {
    return found->second;
  }
  if (pulled_.size() > budget_) {
    throw Refusal{"computes the same values at too many different indices"};
  }
  if (isUnwieldy(request.point)) {
    throw Refusal{"moves its elements too many times for one address", last_computed_};
  }
  TensorView* const reader = last_computed_;
  const bool is_input = inputs_.contains(request.tensor);
  if (!is_input && !request.tensor->alias) {
    last_computed_ = request.tensor;
  }
  const NodeId id = is_input ? load(request) : compute(*request.tensor->definition(), request);
  last_computed_ = reader;
  pulled_.emplace(request, id);
  return id;
}

NodeId Puller::pullOperand(Val* operand, Request request, DataType dtype, bool wide_scalars) {
  request.tensor = operand->asTensor();
  if (request.tensor != nullptr && !request.tensor->declared.on_host) {
    return convert(pull(request), dtype);
  }
  const NodeId value = intern({.kind = Kind::Host, .dtype = operand->dtype(), .source = operand});
  return convert(value, wide_scalars ? widened(dtype) : dtype);
}

NodeId Puller::load(const Request& request) {
  TensorView* tensor = request.tensor;
  if (tensor->declared.on_host) {
    return pullOperand(tensor, request, tensor->dtype());
  }
  Node node{.kind = Kind::Load,
            .dtype = tensor->dtype(),
            .index = dot(request.point, tensor->layout.strides),
            .condition = request.condition,
            .source = tensor};
  // A condition on other axes than the load's own would only make it vary where it need not.
  const AxisSet own = graph_.axesOf(node.index);
  const auto foreign = [&](const Sym& clause) { return (graph_.axesOf(clause) & own) == 0; };
  if (!node.condition.always() && std::ranges::all_of(node.condition.clauses(), foreign) &&
      std::ranges::equal(request.point, tensor->shape(), provablyWithin)) {
    node.condition = {};
  }
  return intern(std::move(node));
}

NodeId Puller::compute(const Expr& expr, const Request& request) {
  const DataType dtype = request.tensor->dtype();
  if (std::optional<Leaf> leaf = leaves_ ? leaves_(*this, request) : std::nullopt) {
    return intern({.kind = Kind::Given,
                   .dtype = dtype,
                   .operands = std::move(leaf->operands),
                   .index = leaf->column,
                   .condition = leaf->condition,
                   .expr = &expr,
                   .result = static_cast<int>(std::ranges::find(expr.outputs(), request.tensor) -
                                              expr.outputs().begin())});
  }
  if (expr.is<Scan, Sort, RunSum, MatrixProduct, Attention, Scores, BlockMask, MaskedSums>()) {
    throw Refusal{concat("has a ", opName(expr.op()), ", which its kind does not compute")};
  }
  const auto from = [&](Coordinates point) {
    return pull({expr.tensorInput(), std::move(point), request.condition, request.for_column});
  };
  return std::visit(
      Overloaded{
          [&](const Pointwise&) { return pullPointwise(expr, request); },
          [&](const Cast&) { return pullOperand(expr.inputs()[0], request, dtype); },
          [&](const Bitcast&) {
            return intern({.kind = Kind::Bitcast, .dtype = dtype, .operands = {from(request.point)}});
          },
          [&](const Iota&) {
            return intern({.kind = Kind::Position, .dtype = dtype, .index = request.point[0]});
          },
          [&](const Random&) {
            return intern({.kind = Kind::Random,
                           .dtype = dtype,
                           .index = linearize(request.point, request.tensor->shape()),
                           .expr = &expr});
          },
          [&](const Overlay&) { return pullOverlay(expr, request); },
          [&](const Gather& gather) {
            std::vector<NodeId> checks;
            const NodeId value = from(address(expr, gather.addressing, request, checks));
            return after(value, checks);
          },
          [&](const Reduce&) { return pullReduced(expr, request); },
          [&](const WindowReduce&) { return pullWindowReduced(expr, request); },
          [&](const Search&) { return pullSearched(expr, request); },
          [&](const Scatter&) -> NodeId { throw Refusal{"reads the result of a scatter"}; },
          [&](const AtenOp& aten) -> NodeId { NVF_FAIL(aten.call->name, " is inside a generated kernel"); },
          [&](const auto& /*movement*/) { return from(inputPoint(expr, request.point).coordinates); },
      },
      expr.op());
}

NodeId Puller::pullPointwise(const Expr& expr, const Request& request) {
  const Pointwise& pointwise = *expr.as<Pointwise>();
  Node node{.kind = Kind::Pointwise, .dtype = request.tensor->dtype(), .expr = &expr};
  for (Val* operand : expr.inputs()) {
    const DataType dtype = pointwise.typeOfOperand(node.operands.size());
    node.operands.push_back(pullOperand(operand, request, dtype, pointwise.op->wide_scalars));
  }
  const NodeId id = intern(std::move(node));
  // Arithmetic on positions is most of a mask's work.
  return expr.isBetweenProducts() ? narrowed(id) : id;
}

NodeId Puller::narrowed(NodeId id) {
  int budget = kLargestComputedIndex;
  const std::optional<Sym> position = asIndex(id, budget);
  return position ? intern({.kind = Kind::Position, .dtype = DataType::Int64, .index = *position}) : id;
}

NodeId Puller::pullOverlay(const Expr& expr, const Request& request) {
  const DataType dtype = request.tensor->dtype();
  const auto [point, exists] = inputPoint(expr, request.point);
  Request inside{expr.tensorInput(), point, request.condition, request.for_column};
  inside.condition.add(exists);
  if (inside.condition == request.condition) {
    return pull(inside);
  }
  const NodeId fill = pullOperand(expr.inputs()[1], request, dtype);
  if (inside.condition.never()) {
    return fill;
  }
  return intern(
      {.kind = Kind::Select, .dtype = dtype, .operands = {pull(inside), fill}, .condition = exists});
}

// A reduction fits if it is wanted once for each row and has as many elements as a row. The
// row's own threads then compute it, whatever its shape was.
NodeId Puller::pullReduced(const Expr& expr, const Request& request) {
  const auto& [kind, axes] = *expr.as<Reduce>();
  TensorView* input = expr.tensorInput();
  const AxisSet across = request.for_column ? graph_.rows() & ~graph_.groups : graph_.columns;
  if (request.for_column && graph_.windows) {
    throw Refusal{"reduces the results of a ragged reduction"};
  }
  Shape reduced_shape;
  for (const int axis : axes) {
    reduced_shape.push_back(input->shape()[axis]);
  }
  const Sym length = product(reduced_shape);
  const bool is_short = allows_short_rows_ && !request.for_column && axes.size() == 1 &&
                        kind != Reduce::Kind::Welford &&
                        provablyNonNegative(graph_.count(across) - length - 1);
  if (length != graph_.count(across) && !is_short) {
    throw Refusal{"has reductions over different numbers of elements"};
  }
  Request element{input, request.point, {}, false};
  for (size_t dim = 0; dim < request.point.size(); ++dim) {
    if ((graph_.axesOf(request.point[dim]) & across) != 0) {
      throw Refusal{"needs a reduction's result outside the row that it belongs to"};
    }
    if (!request.condition.always()) {
      element.condition.add(request.point[dim]);
      element.condition.add(request.tensor->shape()[dim] - 1 - request.point[dim]);
    }
  }
  const Sym position = graph_.positionAlong(across);
  const Coordinates within = is_short ? Coordinates{position} : delinearize(position, reduced_shape);
  if (is_short) {
    element.condition.add(length - 1 - position);
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    element.point.insert(element.point.begin() + axes[i], within[i]);
  }

  return reduced({kind, request.for_column ? Level::Column : Level::Row, pull(element), position,
                  is_short ? std::optional(length) : std::nullopt},
                 expr, request.tensor);
}

NodeId Puller::pullWindowReduced(const Expr& expr, const Request& request) {
  const auto& [kind, axis, longest] = *expr.as<WindowReduce>();
  const Expr* reference = graph_.windows ? graph_.windows->reduction : nullptr;
  const bool same_windows =
      reference != nullptr && windowExtents(*reference) == windowExtents(expr) &&
      reference->as<WindowReduce>()->axis == axis &&
      reference->tensorInput()->shape() == expr.tensorInput()->shape() &&
      std::equal(expr.inputs().begin() + 1, expr.inputs().end(), reference->inputs().begin() + 1);
  Coordinates point = graph_.coordinates;
  if (same_windows) {
    point.erase(point.begin() + axis + 1);
  }
  if (!same_windows || !request.for_column || request.point != point) {
    throw Refusal{"needs a ragged reduction's result outside the window that it belongs to"};
  }
  point[axis] = ElementGraph::loadedIndex(graph_.windows->start, expr.tensorInput()->shape()[axis] + 1) +
                graph_.coordinates[axis + 1];
  return reduced({kind, Level::Column, pull({expr.tensorInput(), point, {}, false})}, expr, request.tensor);
}

NodeId Puller::pullSearched(const Expr& expr, const Request& request) {
  TensorView* table = expr.tensorInput();
  if (!inputs_.contains(table)) {
    throw Refusal{"would search a tensor that it is still writing"};
  }
  return intern({.kind = Kind::Searched,
                 .dtype = DataType::Int32,
                 .operands = {pullOperand(expr.inputs()[1], request, table->dtype())},
                 .index = table->numel(),
                 .source = table,
                 .expr = &expr});
}

NodeId Puller::reduced(const Reduction& wanted, const Expr& expr, const TensorView* result) {
  const auto same = [&](const Reduction& other) {
    return other.kind == wanted.kind && other.level == wanted.level && other.input == wanted.input &&
           other.length == wanted.length;
  };
  const auto number =
      static_cast<int>(std::ranges::find_if(graph_.reductions, same) - graph_.reductions.begin());
  if (number == std::ssize(graph_.reductions)) {
    graph_.reductions.push_back(wanted);
  }
  return intern({.kind = Kind::Reduced,
                 .dtype = result->dtype(),
                 .operands = {wanted.input},
                 .reduction = number,
                 .result = result == expr.output() ? 0 : 1});
}

Coordinates Puller::address(const Expr& expr, const Addressing& addressing, const Request& request,
                            std::vector<NodeId>& checks) {
  const Shape& table = addressedShape(expr);
  auto next_index = expr.inputs().end() - std::ranges::count(addressing.axes, Addressing::kIndexed);
  Coordinates point;
  for (size_t dim = 0; dim < table.size(); ++dim) {
    if (addressing.axes[dim] != Addressing::kIndexed) {
      point.push_back(request.point[addressing.axes[dim]]);
      continue;
    }
    const NodeId index = narrowed(pullOperand(*next_index++, request, DataType::Int64));
    if (const Node& node = graph_.nodes[index];
        node.kind == Kind::Position && provablyWithin(node.index, table[dim])) {
      point.push_back(node.index);
      continue;
    }
    checks.push_back(intern({.kind = Kind::Checked,
                             .dtype = DataType::Int64,
                             .operands = {index},
                             .index = table[dim],
                             .condition = request.condition,
                             .expr = addressing.complaint != nullptr ? &expr : nullptr,
                             .wrap_negative = addressing.wrap_negative}));
    point.push_back(ElementGraph::loadedIndex(checks.back(), table[dim]));
  }
  return point;
}

std::optional<Sym> Puller::asIndex(NodeId id, int& budget) const {
  const Node& node = graph_.nodes[id];
  if (node.kind == Kind::Position) {
    return node.index;
  }
  if (node.kind == Kind::Host && node.source->asScalar() != nullptr &&
      node.source->asScalar()->integer() != nullptr) {
    const Sym& value = *node.source->asScalar()->integer();
    return std::abs(static_cast<double>(value.constantTerm())) < 0x1p20 ? std::optional(value) : std::nullopt;
  }
  if (node.kind != Kind::Pointwise || node.dtype != DataType::Int64 || --budget < 0) {
    return std::nullopt;
  }
  if (node.isPointwise("abs")) {
    const std::optional<Sym> a = asIndex(node.operands[0], budget);
    return a ? std::optional(max(*a, -*a)) : std::nullopt;
  }
  if (node.operands.size() != 2) {
    return std::nullopt;
  }
  const std::optional<Sym> b = asIndex(node.operands[1], budget);
  const std::optional<Sym> a =
      b && node.operands[0] != node.operands[1] ? asIndex(node.operands[0], budget) : std::nullopt;
  if (!a) {
    return std::nullopt;
  }
  const std::string_view name = node.expr->as<Pointwise>()->op->name;
  if (name == "add" || name == "sub") {
    return name == "add" ? *a + *b : *a - *b;
  }
  if (name == "minimum" || name == "maximum") {
    return name == "minimum" ? min(*a, *b) : max(*a, *b);
  }
  if (b->hasIndex() || b->range().min < 1 || a->range().min < 0 ||
      (b->isConstant() && a->range().max > (1 << 30) && name == "mul")) {
    return std::nullopt;
  }
  if (name == "remainder" || name == "fmod") {
    return mod(*a, *b);
  }
  if (name == "floor_divide" || name == "trunc_divide") {
    return floorDiv(*a, *b);
  }
  return name == "mul" ? std::optional(*a * *b) : std::nullopt;
}

NodeId Puller::after(NodeId value, std::vector<NodeId> checks) {
  if (checks.empty()) {
    return value;
  }
  checks.insert(checks.begin(), value);
  return intern({.kind = Kind::After, .dtype = graph_.nodes[value].dtype, .operands = std::move(checks)});
}

NodeId Puller::convert(NodeId value, DataType dtype) {
  return graph_.nodes[value].dtype == dtype
             ? value
             : intern({.kind = Kind::Cast, .dtype = dtype, .operands = {value}});
}

NodeId Puller::intern(Node node) {
  size_t hash = mixHash(mixHash(static_cast<size_t>(node.kind), node.index.hash()), node.condition.hash());
  hash = mixHash(hash, node.kind == Kind::Load ? node.source->id() : 0);
  for (const NodeId operand : node.operands) {
    hash = mixHash(hash, operand);
  }
  for (auto [twin, end] = interned_.equal_range(hash); twin != end; ++twin) {
    if (sameNode(graph_.nodes[twin->second], node)) {
      return twin->second;
    }
  }

  node.axes = graph_.axesOf(node.index) | (node.kind == Kind::Given ? graph_.rows() : 0);
  for (const Sym& clause : node.condition.clauses()) {
    node.axes |= graph_.axesOf(clause);
  }
  for (const std::vector<NodeId>& needs : {node.operands, graph_.loadedIndicesOf(node)}) {
    for (const NodeId need : needs) {
      node.axes |= graph_.nodes[need].axes;
      node.pass = std::max(node.pass, graph_.nodes[need].pass);
    }
  }
  if (node.kind == Kind::Reduced) {
    node.axes = graph_.reductions[node.reduction].level == Level::Row ? graph_.rows()
                                                                      : graph_.columns | graph_.groups;
    ++node.pass;
  }
  const auto id = static_cast<NodeId>(graph_.nodes.size());
  graph_.nodes.push_back(std::move(node));
  interned_.emplace(hash, id);
  return id;
}

}  // namespace nvf

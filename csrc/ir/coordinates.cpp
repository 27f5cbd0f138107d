#include "ir/coordinates.h"

#include <algorithm>
#include <ranges>

#include "errors.h"

namespace nvf {
namespace {

// An axis that no coordinate reaches is at zero: a squeezed axis, or what a slice steps over.
class AxisValues {
 public:
  AxisValues(const Axes& axes, const Coordinates& point) {
    for (size_t i = 0; i < axes.size(); ++i) {
      set(axes[i], point[i]);
    }
  }

  void set(const IterDomain* axis, Sym value) { values_.emplace_back(axis, std::move(value)); }

  Sym operator[](const IterDomain* axis) const {
    const auto found = std::ranges::find(values_, axis, &Entry::first);
    return found == values_.end() ? 0 : found->second;
  }

  Coordinates of(const Axes& axes) const {
    Coordinates point(axes.size());
    std::ranges::transform(axes, point.begin(), [&](const IterDomain* axis) { return (*this)[axis]; });
    return point;
  }

  // Sets `whole` from its two parts, or the parts from it.
  void join(const IterDomain* whole, const Axes& parts) {
    set(whole, recombine((*this)[parts[0]] * parts[1]->extent() + (*this)[parts[1]]));
  }
  void divide(const IterDomain* whole, const Axes& parts) {
    const Sym value = (*this)[whole];
    set(parts[0], floorDiv(value, parts[1]->extent()));
    set(parts[1], mod(value, parts[1]->extent()));
  }

 private:
  using Entry = std::pair<const IterDomain*, Sym>;
  std::vector<Entry> values_;
};

// From a point along the logical axes to one along the root's.
MappedPoint undo(const TensorDomain& domain, const Coordinates& point) {
  const Axes& sources = domain.root();
  AxisValues values(domain.logical(), point);
  Condition exists;
  for (const Transform* next : std::views::reverse(domain.transforms())) {
    const Transform& transform = *next;
    if (transform.kind == Transform::Kind::Split) {
      values.join(transform.inputs[0], transform.outputs);
    } else if (transform.kind == Transform::Kind::Merge) {
      values.divide(transform.outputs[0], transform.inputs);
      // A strided pad merges in an axis that the input lacks: the gaps between its elements.
      const IterDomain* inner = transform.inputs[1];
      if (inner->definition() == nullptr && std::ranges::count(sources, inner) == 0) {
        exists.add(-values[inner]);
      }
    } else {
      const Sym position = values[transform.outputs[0]] - transform.left;
      values.set(transform.inputs[0], position);
      if (!provablyNonNegative(-transform.left)) {
        exists.add(position);
      }
      if (!provablyNonNegative(-transform.right)) {
        exists.add(transform.inputs[0]->extent() - 1 - position);
      }
    }
  }
  return {values.of(sources), std::move(exists)};
}

void zeroBroadcastAxes(Coordinates& point, const Axes& axes) {
  for (size_t dim = 0; dim < axes.size(); ++dim) {
    point[dim] = axes[dim]->isBroadcast() ? 0 : point[dim];
  }
}

bool isRowMajor(const Shape& shape, const std::vector<Sym>& strides) {
  const std::vector<Sym> dense = denseStrides(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != 1 && strides[dim] != dense[dim]) {
      return false;
    }
  }
  return true;
}

}  // namespace

void Condition::add(const Sym& non_negative) {
  if (std::ranges::count(clauses_, non_negative) > 0 || never() || provablyNonNegative(non_negative)) {
    return;
  }
  // Two clauses that exclude each other mark a piece of a cat that a slice has cut away.
  const auto excludes = [&](const Sym& other) { return (other + non_negative).range().max < 0; };
  if (provablyNonNegative(-non_negative - 1) || std::ranges::any_of(clauses_, excludes)) {
    clauses_ = {Sym(-1)};
    return;
  }
  clauses_.push_back(non_negative);
  std::ranges::sort(clauses_, {}, &Sym::hash);
}

void Condition::add(const Condition& other) {
  for (const Sym& clause : other.clauses_) {
    add(clause);
  }
}

bool Condition::never() const {
  return !clauses_.empty() && clauses_[0] == -1;
}

size_t Condition::hash() const {
  size_t hash = 0;
  for (const Sym& clause : clauses_) {
    hash = mixHash(hash, clause.hash());
  }
  return hash;
}

MappedPoint inputPoint(const Expr& expr, const Coordinates& point) {
  const TensorView& input = *expr.tensorInput();
  if (expr.is<Expand, Bitcast>()) {
    Coordinates source(point.end() - input.rank(), point.end());
    zeroBroadcastAxes(source, input.axes());
    return {source};
  }
  if (const auto* flip = expr.as<Flip>()) {
    Coordinates source = point;
    source[flip->axis] = input.shape()[flip->axis] - 1 - point[flip->axis];
    return {source};
  }
  MappedPoint source = undo(expr.output()->domain(), point);
  zeroBroadcastAxes(source.coordinates, input.axes());
  if (!expr.is<Overlay>()) {
    source.exists = {};  // A slice stays inside its input, whether or not that can be proved.
  }
  return source;
}

bool isOneToOne(const Expr& expr) {
  return expr.is<Permute, Reshape, Flip, Bitcast>() ||
         (expr.is<Expand>() && expr.output()->numel() == expr.tensorInput()->numel());
}

std::optional<Coordinates> outputPoint(const Expr& expr, const Coordinates& point) {
  if (!isOneToOne(expr)) {
    return std::nullopt;
  }
  const TensorView& output = *expr.output();
  if (expr.is<Flip, Bitcast>()) {
    return inputPoint(expr, point).coordinates;
  }
  if (expr.is<Expand>()) {
    Coordinates widened(output.rank() - point.size());
    widened.insert(widened.end(), point.begin(), point.end());
    return widened;
  }
  AxisValues values(output.domain().root(), point);
  for (const Transform* transform : output.domain().transforms()) {
    if (transform->kind == Transform::Kind::Merge) {
      values.join(transform->outputs[0], transform->inputs);
    } else {
      values.divide(transform->inputs[0], transform->outputs);
    }
  }
  return values.of(output.axes());
}

Coordinates indexVariables(const Shape& shape, const std::string& prefix) {
  Coordinates point;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    point.push_back(Sym::index(prefix + std::to_string(dim), shape[dim], static_cast<int>(dim)));
  }
  return point;
}

Sym linearize(const Coordinates& point, const Shape& shape) {
  return dot(point, denseStrides(shape));
}

Coordinates delinearize(Sym position, const Shape& shape) {
  Coordinates point(shape.size());
  for (size_t dim = shape.size(); dim-- > 0;) {
    const bool outermost =
        std::all_of(shape.begin(), shape.begin() + dim, [](const Sym& extent) { return extent == 1; });
    point[dim] = shape[dim] == 1 ? 0 : outermost ? position : mod(position, shape[dim]);
    position = floorDiv(position, shape[dim]);
  }
  return point;
}

std::optional<ViewGeometry> viewGeometry(const Expr& view, const std::vector<Sym>& input_strides) {
  const Shape& shape = view.output()->shape();
  if (view.output()->numel() == 0 ||
      (view.is<Reshape>() && isRowMajor(view.tensorInput()->shape(), input_strides))) {
    return ViewGeometry{denseStrides(shape)};
  }
  // A view is possible exactly where the input's address is linear in the output's coordinates.
  const Coordinates point = indexVariables(shape, "i");
  ViewGeometry geometry{std::vector<Sym>(shape.size())};
  for (const auto& [varying, fixed] : groupByIndex(dot(inputPoint(view, point).coordinates, input_strides))) {
    const auto coordinate = std::ranges::find(point, varying);
    if (varying != 1 && coordinate == point.end()) {
      return std::nullopt;
    }
    (varying == 1 ? geometry.offset : geometry.strides[coordinate - point.begin()]) = fixed;
  }
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] == 1) {
      geometry.strides[dim] = dim + 1 < shape.size() ? geometry.strides[dim + 1] * shape[dim + 1] : 1;
    }
  }
  return geometry;
}

}  // namespace nvf

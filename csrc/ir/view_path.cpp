#include "ir/view_path.h"

#include <algorithm>

namespace nvf {
namespace {

template <typename Item>
std::vector<Item> permuted(const std::vector<Item>& items, const Permute& permute) {
  std::vector<Item> result(permute.order.size());
  std::ranges::transform(permute.order, result.begin(), [&](int axis) { return items[axis]; });
  return result;
}

bool sameShape(const Shape& a, const Shape& b, SizeOracle& oracle) {
  return std::ranges::equal(a, b, [&](const Sym& x, const Sym& y) { return oracle.equal(x, y); });
}

bool sameStep(const ViewStep& a, const ViewStep& b, SizeOracle& oracle) {
  const auto same_op =
      Overloaded{[](const Permute& x, const Permute& y) { return x.order == y.order; },
                 [](const Reshape&, const Reshape&) { return true; },
                 [&](const Slice& x, const Slice& y) {
                   return x.axis == y.axis && oracle.equal(x.start, y.start) && oracle.equal(x.step, y.step);
                 },
                 [](const auto&, const auto&) { return false; }};
  return std::visit(same_op, a.op, b.op) && sameShape(a.shape, b.shape, oracle);
}

// None unless each run of axes that it regroups is known to be contiguous.
std::optional<std::vector<Sym>> reshapedStrides(const Shape& from, const std::vector<Sym>& strides,
                                                const Shape& to) {
  std::vector<Sym> result(to.size());
  size_t source = from.size();
  Sym available = 1;
  Sym taken = 1;
  Sym unit;
  for (size_t dim = to.size(); dim-- > 0;) {
    if (to[dim] == 1) {
      continue;
    }
    while (!exactQuotient(available, taken * to[dim])) {
      if (source-- == 0) {
        return std::nullopt;
      }
      if (from[source] == 1) {
        continue;
      }
      if (available == taken) {
        available = taken = 1;
        unit = strides[source];
      } else if (strides[source] != unit * available) {
        return std::nullopt;
      }
      available *= from[source];
    }
    result[dim] = unit * taken;
    taken *= to[dim];
  }
  return result;
}

Coordinates pointBefore(const ViewStep& step, const Shape& before, Coordinates point) {
  if (const auto* slice = std::get_if<Slice>(&step.op)) {
    point[slice->axis] = slice->start + point[slice->axis] * slice->step;
    return point;
  }
  if (const auto* permute = std::get_if<Permute>(&step.op)) {
    Coordinates source(point.size());
    for (size_t dim = 0; dim < point.size(); ++dim) {
      source[permute->order[dim]] = point[dim];
    }
    return source;
  }
  return delinearize(linearize(point, step.shape), before);
}

}  // namespace

bool ViewPath::coversAll() const {
  return std::ranges::none_of(steps_,
                              [](const ViewStep& step) { return std::holds_alternative<Slice>(step.op); });
}

void ViewPath::append(ViewStep step, SizeOracle& oracle) {
  auto* permute = std::get_if<Permute>(&step.op);
  if (!steps_.empty() && steps_.back().op.index() == step.op.index() &&
      !std::holds_alternative<Slice>(step.op)) {
    if (permute != nullptr) {
      permute->order = permuted(std::get<Permute>(steps_.back().op).order, *permute);
    }
    steps_.pop_back();
  }
  if (permute != nullptr ? !std::ranges::is_sorted(permute->order)
                         : !sameShape(step.shape, shape(), oracle)) {
    steps_.push_back(std::move(step));
  }
}

void ViewPath::append(const ViewPath& rest, SizeOracle& oracle) {
  for (const ViewStep& step : rest.steps_) {
    append(step, oracle);
  }
}

bool ViewPath::equals(const ViewPath& other, SizeOracle& oracle) const {
  return std::ranges::equal(steps_, other.steps_,
                            [&](const ViewStep& a, const ViewStep& b) { return sameStep(a, b, oracle); });
}

const Shape& addressedShape(const Expr& expr) {
  const Scatter* scatter = expr.as<Scatter>();
  return scatter != nullptr && !scatter->view.empty() ? scatter->view.back().shape
                                                      : expr.tensorInput()->shape();
}

// Strides go forwards as far as they can, since that needs no division, and the point comes back to meet
// them.
Sym offsetThrough(const TensorView& tensor, std::span<const ViewStep> view, Coordinates point) {
  const auto shape_before = [&](size_t step) -> const Shape& {
    return step == 0 ? tensor.shape() : view[step - 1].shape;
  };
  std::vector<Sym> strides = tensor.layout.strides;
  Sym offset;
  size_t strided = 0;
  for (; strided < view.size(); ++strided) {
    const ViewStep& step = view[strided];
    if (const auto* slice = std::get_if<Slice>(&step.op)) {
      offset += slice->start * strides[slice->axis];
      strides[slice->axis] *= slice->step;
    } else if (const auto* permute = std::get_if<Permute>(&step.op)) {
      strides = permuted(strides, *permute);
    } else if (auto reshaped = reshapedStrides(shape_before(strided), strides, step.shape)) {
      strides = std::move(*reshaped);
    } else {
      break;
    }
  }
  for (size_t step = view.size(); step-- > strided;) {
    point = pointBefore(view[step], shape_before(step), std::move(point));
  }
  return offset + dot(point, strides);
}

}  // namespace nvf

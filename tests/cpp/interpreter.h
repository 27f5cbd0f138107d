// Runs a fusion an element at a time in doubles, so that builders and passes are tested without kernels.
#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>
#include <ranges>

#include "ir/coordinates.h"
#include "ir/fusion.h"
#include "ir/view_path.h"
#include "ops/factories.h"
#include "random_syms.h"

// The statement throws a UserError whose message contains `text`.
#define EXPECT_REFUSED(statement, text) \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<UserError>(testing::HasSubstr(text)))

namespace nvf::reference {

using Elements = std::vector<double>;  // Row-major.

// In row-major order.
inline std::vector<Numbers> pointsOf(const Numbers& shape) {
  std::vector<Numbers> points(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()), shape);
  for (int64_t position = 0; position < std::ssize(points); ++position) {
    int64_t rest = position;
    for (size_t dim = shape.size(); dim-- > 0; rest /= shape[dim]) {
      points[position][dim] = rest % shape[dim];
    }
  }
  return points;
}

inline int64_t positionOf(const Numbers& point, const Numbers& shape) {
  int64_t position = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    NVF_ASSERT(0 <= point[dim] && point[dim] < shape[dim], join(point), " is outside ", join(shape));
    position = position * shape[dim] + point[dim];
  }
  return position;
}

// 1, 2, 3, ...
inline Elements counting(size_t count) {
  Elements elements(count);
  std::iota(elements.begin(), elements.end(), 1);
  return elements;
}

// Casts do not round, and only the ops that the tests use are known.
class Interpreter {
 public:
  Interpreter(const Fusion& fusion, const std::vector<Elements>& inputs, Numbers sizes)
      : sizes_(std::move(sizes)) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      values_[fusion.inputs()[i]] = inputs[i];
    }
    for (const Expr* expr : fusion.exprs()) {
      if (expr->is<Reduce>()) {
        reduce(*expr);
      } else {
        values_[expr->output()] = expr->is<Scatter>() ? scatter(*expr) : compute(*expr);
      }
    }
  }

  const Elements& operator[](const Val* tensor) const { return values_.at(tensor); }

 private:
  Numbers shapeOf(const TensorView* tensor) const { return valuesAt(tensor->shape(), sizes_); }

  double read(Val* val, const Numbers& point) const {
    if (const Scalar* scalar = val->asScalar()) {
      return scalar->integer() != nullptr ? valueAt(*scalar->integer(), sizes_) : *scalar->constant();
    }
    return values_.at(val).at(positionOf(point, shapeOf(val->asTensor())));
  }

  // The indices are the last inputs.
  Numbers address(const Expr& expr, const Addressing& addressing, const Numbers& point) const {
    auto index = expr.inputs().end() - std::ranges::count(addressing.axes, Addressing::kIndexed);
    Numbers at = valuesAt(addressedShape(expr), sizes_);
    for (size_t dim = 0; dim < at.size(); ++dim) {
      const int axis = addressing.axes[dim];
      const int64_t value = axis == Addressing::kIndexed ? std::llround(read(*index++, point)) : point[axis];
      at[dim] = value + (addressing.wrap_negative && value < 0 ? at[dim] : 0);
    }
    return at;
  }

  Numbers beforeStep(const ViewStep& step, const Numbers& shape_before, const Numbers& point) const {
    Numbers at = point;
    if (const auto* slice = std::get_if<Slice>(&step.op)) {
      at[slice->axis] = valueAt(slice->start + slice->step * point[slice->axis], sizes_);
    } else if (const auto* permute = std::get_if<Permute>(&step.op)) {
      for (size_t dim = 0; dim < point.size(); ++dim) {
        at[permute->order[dim]] = point[dim];
      }
    } else {
      at = pointsOf(shape_before).at(positionOf(point, valuesAt(step.shape, sizes_)));
    }
    return at;
  }

  double pointwise(const Expr& expr, const Numbers& point) const {
    const auto x = [&](size_t i) { return read(expr.inputs()[i], point); };
    const std::string_view name = expr.as<Pointwise>()->op->name;
    return name == "add"           ? x(0) + x(1)
           : name == "sub"         ? x(0) - x(1)
           : name == "mul"         ? x(0) * x(1)
           : name == "div"         ? x(0) / x(1)
           : name == "exp"         ? std::exp(x(0))
           : name == "abs"         ? std::abs(x(0))
           : name == "copysign"    ? std::copysign(x(0), x(1))
           : name == "gt"          ? x(0) > x(1)
           : name == "eq"          ? x(0) == x(1)
           : name == "ge"          ? x(0) >= x(1)
           : name == "lt"          ? x(0) < x(1)
           : name == "logical_and" ? x(0) != 0 && x(1) != 0
           : name == "where"       ? x(x(0) != 0 ? 1 : 2)
                                   : NVF_FAIL("cannot interpret ", name);
  }

  Elements compute(const Expr& expr) const {
    const bool moves = expr.isView() || expr.is<Overlay, Flip>();
    const MappedPoint source =
        moves ? inputPoint(expr, indexVariables(expr.output()->shape(), "i")) : MappedPoint();
    Elements result;
    for (const Numbers& point : pointsOf(shapeOf(expr.output()))) {
      if (moves) {
        const bool exists = std::ranges::all_of(
            source.exists.clauses(), [&](const Sym& clause) { return valueAt(clause, sizes_, point) >= 0; });
        result.push_back(exists ? read(expr.inputs()[0], valuesAt(source.coordinates, sizes_, point))
                                : read(expr.inputs().at(1), point));
      } else if (const auto* gather = expr.as<Gather>()) {
        result.push_back(read(expr.inputs()[0], address(expr, gather->addressing, point)));
      } else {
        result.push_back(expr.is<Iota>()   ? static_cast<double>(point[0])
                         : expr.is<Cast>() ? read(expr.inputs()[0], point)
                                           : pointwise(expr, point));
      }
    }
    return result;
  }

  Elements scatter(const Expr& expr) const {
    Elements table = values_.at(expr.inputs()[0]);
    for (const Numbers& point : pointsOf(shapeOf(expr.tensorInput(1)))) {
      Numbers at = address(expr, expr.as<Scatter>()->addressing, point);
      const std::vector<ViewStep>& view = expr.as<Scatter>()->view;
      for (size_t i = view.size(); i-- > 0;) {
        at = beforeStep(view[i], valuesAt(i == 0 ? expr.output()->shape() : view[i - 1].shape, sizes_), at);
      }
      table[positionOf(at, shapeOf(expr.output()))] = read(expr.inputs()[1], point);
    }
    return table;
  }

  void reduce(const Expr& expr) {
    const auto& [kind, axes] = *expr.as<Reduce>();
    std::vector<Elements> rows(pointsOf(shapeOf(expr.output())).size());
    for (Numbers point : pointsOf(shapeOf(expr.tensorInput()))) {
      const double element = read(expr.inputs()[0], point);
      for (const int axis : std::views::reverse(axes)) {
        point.erase(point.begin() + axis);
      }
      rows[positionOf(point, shapeOf(expr.output()))].push_back(element);
    }
    for (const Elements& row : rows) {
      const double first =
          kind == Reduce::Kind::Sum ? std::accumulate(row.begin(), row.end(), 0.0) : std::ranges::max(row);
      values_[expr.output()].push_back(first);
      if (kind == Reduce::Kind::SoftmaxSums) {
        values_[expr.outputs()[1]].push_back(
            std::accumulate(row.begin(), row.end(), 0.0,
                            [&](double total, double x) { return total + std::exp(x - first); }));
      }
    }
  }

  Numbers sizes_;
  std::map<const Val*, Elements> values_;
};

// The last output of the fusion.
inline Elements resultOf(const Fusion& fusion, const std::vector<Elements>& inputs,
                         const Numbers& sizes = {}) {
  return Interpreter(fusion, inputs, sizes)[fusion.outputs().back()];
}

class FusionTest : public testing::Test {
 protected:
  TensorView* input(const Shape& shape, DataType dtype = DataType::Float) {
    return tensorInput(fusion, shape, dtype);
  }
  TensorView* indices(const Shape& shape) { return input(shape, DataType::Int64); }

  Elements run(TensorView* output, const std::vector<Elements>& inputs, const Numbers& sizes = {}) {
    fusion.addOutput(output);
    return resultOf(fusion, inputs, sizes);
  }

  Fusion fusion;
};

}  // namespace nvf::reference

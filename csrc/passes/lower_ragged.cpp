// Unnest is pulled back through the ops behind it until it meets the Nest that it undoes, so that they run
// on the flat data. A reduction along padding becomes one over windows of the data. Whatever is left of
// both ops becomes a gather.
#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/rewriter.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/broadcast.h"
#include "ops/factories.h"
#include "ops/indexing.h"
#include "ops/ragged.h"
#include "ops/reductions.h"
#include "passes/matching.h"
#include "passes/passes.h"
#include "passes/ragged_tables.h"

namespace nvf {
namespace {

using Kind = Reduce::Kind;
using Tensors = std::vector<TensorView*>;

// For a vector along `axis` of a tensor of rank `rank`.
TensorView* alignedAt(TensorView* vector, int axis, int rank) {
  Shape shape(rank - axis, 1);
  shape[0] = vector->numel();
  return reshape(vector, shape);
}

class Flattener {
 public:
  Flattener(TensorView* offsets, RaggedTables& tables, Sym total)
      : offsets_(offsets), tables_(tables), total_(std::move(total)) {}

  // The elements of `padded` that lie inside their components, which are along `axis`.
  TensorView* flat(TensorView* padded, int axis) {
    if (const auto found = known_.find({padded, axis}); found != known_.end()) {
      return found->second;
    }
    // What lies behind a longer chain of ops is read as the padded tensor that it is.
    constexpr int kLongestChain = 1000;
    const Expr* expr = padded->definition();
    ++depth_;
    TensorView* result =
        expr != nullptr && depth_ <= kLongestChain ? throughDefinition(*expr, padded, axis) : nullptr;
    --depth_;
    return known_[{padded, axis}] = result != nullptr ? result : gathered(padded, axis);
  }

 private:
  // Null if the op mixes elements of different components or positions.
  TensorView* throughDefinition(const Expr& expr, TensorView* padded, int axis) {
    if (const auto* nest = expr.as<Nest>()) {
      const bool undone =
          nest->axis == axis && expr.inputs()[1] == offsets_ && expr.tensorInput()->shape()[axis] == total_;
      return undone ? expr.tensorInput() : nullptr;
    }
    if (expr.is<Pointwise, Cast>()) {
      std::vector<Val*> operands = expr.inputs();
      for (Val*& operand : operands) {
        if (TensorView* tensor = operand->asTensor(); tensor != nullptr && !tensor->declared.on_host) {
          operand = flat(tensor, axis);
        }
      }
      Fusion& fusion = padded->fusion();
      return fusion.addExpr(expr.op(), operands,
                            {fusion.makeTensor(padded->dtype(), unpaddedShape(padded, axis, total_))});
    }
    return expr.is<Expand>()    ? throughExpand(expr.tensorInput(), padded, axis)
           : expr.is<Reshape>() ? throughReshape(expr.tensorInput(), padded, axis)
           : expr.is<Reduce>()  ? throughReduction(expr, padded, axis)
                                : nullptr;
  }

  TensorView* throughExpand(TensorView* source, const TensorView* padded, int axis) {
    Shape shape = source->shape();
    shape.insert(shape.begin(), padded->rank() - source->rank(), 1);
    if (shape[axis + 1] != 1) {
      const bool whole = shape[axis] == padded->shape()[axis];
      return whole ? expand(flat(reshape(source, shape), axis), unpaddedShape(padded, axis, total_))
                   : nullptr;
    }
    shape.erase(shape.begin() + axis + 1);
    TensorView* values = reshape(source, shape);
    return expand(shape[axis] == 1 ? values : indexSelect(values, axis, tables_.components(total_)),
                  unpaddedShape(padded, axis, total_));
  }

  TensorView* throughReshape(TensorView* source, const TensorView* padded, int axis) {
    const std::span from = source->shape();
    const std::span to = padded->shape();
    for (int dim = 0; dim + 1 < source->rank(); ++dim) {
      if (from[dim] == to[axis] && from[dim + 1] == to[axis + 1] &&
          product(from.first(dim)) == product(to.first(axis))) {
        return reshape(flat(source, dim), unpaddedShape(padded, axis, total_));
      }
    }
    return nullptr;
  }

  TensorView* throughReduction(const Expr& expr, const TensorView* padded, int axis) {
    auto [kind, axes] = *expr.as<Reduce>();
    for (const int reduced : axes) {
      axis += reduced <= axis ? 1 : 0;
    }
    if (std::ranges::count(axes, axis + 1) > 0) {
      return nullptr;
    }
    for (int& reduced : axes) {
      reduced -= reduced > axis ? 1 : 0;
    }
    Tensors& results = reduced_[{&expr, axis}];
    if (results.empty()) {
      results = reduce(kind, flat(expr.tensorInput(), axis), axes);
    }
    return results[padded == expr.output() ? 0 : 1];
  }

  TensorView* gathered(TensorView* padded, int axis) {
    Fusion& fusion = padded->fusion();
    TensorView* position = pointwise("maximum", {tables_.positions(total_), fusion.integer(0)});
    Tensors indices(axis);
    indices.push_back(tables_.components(total_));
    indices.push_back(pointwise("minimum", {position, fusion.integer(padded->shape()[axis + 1] - 1)}));
    return index(padded, indices);
  }

  TensorView* offsets_;
  RaggedTables& tables_;
  Sym total_;
  int depth_ = 0;
  std::map<std::pair<const TensorView*, int>, TensorView*> known_;
  std::map<std::pair<const Expr*, int>, Tensors> reduced_;
};

// Works on the values of the new fusion, whose definitions are lowered already.
class RaggedLowering {
 public:
  Tensors unnest(const Expr& old, const std::vector<Val*>& inputs) {
    TensorView* padded = inputs[0]->asTensor();
    TensorView* offsets = inputs[1]->asTensor();
    const int axis = old.as<Unnest>()->axis;
    if (padded->isEmpty() || old.output()->isEmpty()) {
      return {full(old.output()->shape(), padded->fusion().integer(0), padded->dtype())};
    }
    const Sym& total = old.output()->shape()[axis];
    Flattener& flattener =
        flatteners_.try_emplace({offsets, total.toString()}, offsets, tablesOf(offsets), total).first->second;
    TensorView* result = flattener.flat(padded, axis);
    // The result may have strides of its own to keep.
    return {old.output()->declared.strides ? copy(result) : result};
  }

  // Nothing unless the reduction runs along the positions of a Nest, with at most casts in between.
  Tensors reduceAlongPadding(const Reduce& whole, TensorView* padded) {
    std::vector<DataType> casts;
    for (; definedBy<Cast>(padded) != nullptr && padded->definition()->tensorInput() != nullptr;
         padded = padded->definition()->tensorInput()) {
      casts.insert(casts.begin(), padded->dtype());
    }
    const Expr* nest = definedBy<Nest>(padded);
    const int axis = nest != nullptr ? nest->as<Nest>()->axis : 0;
    if (nest == nullptr || std::ranges::count(whole.axes, axis + 1) == 0 || padded->isEmpty()) {
      return {};
    }
    Scalar* fill = nest->inputs().size() > 2 ? nest->inputs()[2]->asScalar() : nullptr;
    const bool extreme = whole.kind == Kind::Max || whole.kind == Kind::Min;
    const bool one_stage = whole.axes.size() == 1 || whole.kind != Kind::SoftmaxSums;
    if (!one_stage || !(extreme || fill == nullptr || isNeutral(whole.kind, *fill, *padded, casts))) {
      return {};
    }
    const auto converted = [&](TensorView* x) {
      return std::accumulate(casts.begin(), casts.end(), x, &cast);
    };
    RaggedTables& tables = tablesOf(nest->tensorInput(1));
    const Sym& longest = padded->shape()[axis + 1];
    Tensors results = tables.reduce(whole.kind, converted(nest->tensorInput()), axis, longest);
    if (extreme && fill != nullptr) {
      TensorView* has_padding = pointwise("lt", {tables.extents(), fill->fusion().integer(longest)});
      TensorView* with_padding = pointwise(whole.kind == Kind::Max ? "maximum" : "minimum",
                                           {results[0], converted(full({}, fill, padded->dtype()))});
      results[0] = where(alignedAt(has_padding, axis, results[0]->rank()), with_padding, results[0]);
    }
    std::vector<int> others;
    for (const int reduced : whole.axes) {
      if (reduced != axis + 1) {
        others.push_back(reduced > axis ? reduced - 1 : reduced);
      }
    }
    return others.empty() ? results : reduce(whole.kind, results[0], others);
  }

  Tensors nest(const Expr& old, const std::vector<Val*>& inputs) {
    TensorView* data = inputs[0]->asTensor();
    Fusion& fusion = data->fusion();
    const int axis = old.as<Nest>()->axis;
    Scalar* fill = inputs.size() > 2 ? inputs[2]->asScalar() : fusion.integer(0);
    if (data->isEmpty()) {
      return {full(old.output()->shape(), fill, data->dtype())};
    }
    RaggedTables& tables = tablesOf(inputs[1]->asTensor());
    TensorView* position = iota(fusion, old.output()->shape()[axis + 1]);
    TensorView* inside = pointwise("lt", {position, unsqueeze(tables.extents(), 1)});
    TensorView* values = indexSelect(
        data, axis, where(inside, add(unsqueeze(tables.starts(), 1), position), fusion.integer(0)));
    Shape aligned = inside->shape();
    aligned.resize(values->rank() - axis, 1);
    return {pointwise("where", {reshape(inside, aligned), values, fill}, data->dtype())};
  }

 private:
  static bool isNeutral(Kind kind, const Scalar& fill, const TensorView& padded,
                        const std::vector<DataType>& casts) {
    if (kind == Kind::SoftmaxSums) {
      return fill.constant() == -std::numeric_limits<double>::infinity() && isFloating(padded.dtype()) &&
             std::ranges::all_of(casts, isFloating);
    }
    return (kind == Kind::Sum && fill.constant() == 0.0) || (kind == Kind::Product && fill.constant() == 1.0);
  }

  RaggedTables& tablesOf(TensorView* offsets) { return tables_.try_emplace(offsets, offsets).first->second; }

  std::map<const TensorView*, RaggedTables> tables_;
  std::map<std::pair<const TensorView*, std::string>, Flattener> flatteners_;
};

}  // namespace

std::unique_ptr<Fusion> lowerRagged(const Fusion& fusion) {
  RaggedLowering first;
  const std::unique_ptr<Fusion> flattened =
      rewrite(fusion, [&](const Expr& old, const std::vector<Val*>& inputs, Fusion&) {
        return old.is<Unnest>()   ? first.unnest(old, inputs)
               : old.is<Reduce>() ? first.reduceAlongPadding(*old.as<Reduce>(), inputs[0]->asTensor())
                                  : Tensors();
      });
  RaggedLowering second;
  return rewrite(*flattened, [&](const Expr& old, const std::vector<Val*>& inputs, Fusion&) {
    return old.is<Nest>() ? second.nest(old, inputs) : Tensors();
  });
}

}  // namespace nvf

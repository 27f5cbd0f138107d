#include "ops/reductions.h"

#include <algorithm>
#include <numeric>

#include "errors.h"
#include "ir/ragged_iter_domain.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/ragged.h"
#include "ops/type_promotion.h"

namespace nvf {
namespace {

using Kind = Reduce::Kind;

// One reduction from its arguments to its results.
class ReductionBuilder {
 public:
  ReductionBuilder(TensorView* x, const Dims& dims, bool keepdim, const char* op)
      : x_(x), keepdim_(keepdim), op_(op) {
    NVF_CHECK(hasArithmetic(x->dtype()), op, " is not defined for ", x->dtype());
    for (const int64_t dim : dims) {
      axes_.push_back(wrapAxis(dim, std::max(x->rank(), 1), op));
    }
    std::ranges::sort(axes_);
    NVF_CHECK(std::ranges::adjacent_find(axes_) == axes_.end(), op, ": a dimension is given twice");
    if (dims.empty() || x->rank() == 0) {
      axes_.resize(x->rank());
      std::iota(axes_.begin(), axes_.end(), 0);
    }
    for (const int axis : axes_) {
      count_ *= x->shape()[axis];
    }
  }

  const Sym& count() const { return count_; }

  // The count, as a number or, along a ragged axis, for each result.
  Val* counts() const {
    if (!reducesRagged()) {
      return x_->fusion().integer(count_);
    }
    const int axis = *raggedAxis(x_->axes());
    const RaggedIterDomain& ragged = *x_->axes()[axis]->asRagged();
    Sym others = 1;
    Shape shape{ragged.extents()->numel()};
    for (int dim = 0; dim < x_->rank(); ++dim) {
      if (!reduces(dim) && dim > axis) {
        shape.emplace_back(1);
      }
      others *= reduces(dim) && dim != axis && dim != axis - 1 ? x_->shape()[dim] : 1;
    }
    return reduces(axis - 1)
               ? x_->fusion().integer(ragged.total() * others)
               : static_cast<Val*>(reshape(mul(ragged.extents(), x_->fusion().integer(others)), shape));
  }

  // Of the input converted to `dtype`, in the type that `dtype` accumulates in.
  std::vector<TensorView*> run(Kind kind, DataType dtype) const {
    if (reducesRagged()) {
      NVF_CHECK(!Reduce::givesPair(kind) || kind == Kind::SoftmaxSums, op_,
                " is not defined along a ragged dimension");
      const Sym& longest = x_->shape()[*raggedAxis(x_->axes())];
      return reduce(kind, toPadded(cast(cast(x_, dtype), accumulatorFor(dtype)), longest, nullptr), axes_);
    }
    if (kind == Kind::Max || kind == Kind::Min || Reduce::givesPosition(kind)) {
      x_->fusion().require(count_, {.min = 1}, concat(op_, ": cannot reduce over a dimension of size 0"));
    }
    return reduce(kind, cast(cast(x_, dtype), accumulatorFor(dtype)), axes_);
  }

  // The cast comes last so that the result is a tensor of its own, and not a view of a wider one.
  TensorView* finish(TensorView* result, DataType dtype) const {
    Shape shape = x_->shape();
    for (const int axis : axes_) {
      shape[axis] = 1;
    }
    return cast(keepdim_ ? reshape(result, shape) : result, dtype);
  }

 private:
  bool reduces(int axis) const { return std::ranges::count(axes_, axis) > 0; }
  bool reducesRagged() const { return reduces(raggedAxis(x_->axes()).value_or(-1)); }

  TensorView* x_;
  bool keepdim_;
  const char* op_;
  std::vector<int> axes_;
  Sym count_ = 1;
};

TensorView* fold(Kind kind, const ReductionBuilder& builder, DataType dtype) {
  return builder.finish(builder.run(kind, dtype)[0], dtype);
}

TensorPair extreme(Kind kind, const ReductionBuilder& builder, DataType dtype) {
  const std::vector<TensorView*> results = builder.run(kind, dtype);
  return {builder.finish(results[0], dtype), builder.finish(results[1], DataType::Int64)};
}

}  // namespace

std::vector<TensorView*> reduce(Kind kind, TensorView* x, const std::vector<int>& axes) {
  Fusion& fusion = x->fusion();
  std::vector<DataType> dtypes{x->dtype()};
  if (Reduce::givesPair(kind)) {
    dtypes.push_back(Reduce::givesPosition(kind) ? DataType::Int64 : x->dtype());
  }
  std::vector<TensorView*> outputs;
  for (const DataType dtype : dtypes) {
    Axes root = mirror(x->axes());
    for (const int axis : axes) {
      root[axis] = IterDomain::create(fusion, x->shape()[axis], IterType::Reduction);
    }
    Axes logical = root;
    std::erase_if(logical, [](const IterDomain* axis) { return axis->isReduction(); });
    outputs.push_back(fusion.makeTensor(dtype, TensorDomain(root, logical)));
  }
  fusion.addExpr(Reduce{kind, axes}, {x}, outputs);
  return outputs;
}

TensorView* sum(TensorView* x, const Dims& dims, bool keepdim, std::optional<DataType> dtype) {
  return fold(Kind::Sum, {x, dims, keepdim, "sum"}, sumType(x, dtype));
}

TensorView* prod(TensorView* x, const Dims& dims, bool keepdim, std::optional<DataType> dtype) {
  return fold(Kind::Product, {x, dims, keepdim, "prod"}, sumType(x, dtype));
}

TensorView* softmax(TensorView* x, int64_t dim) {
  NVF_CHECK(isFloating(x->dtype()), "softmax is not defined for ", x->dtype());
  const DataType wide = widened(x->dtype());
  const ReductionBuilder builder(x, {dim}, true, "softmax");
  const std::vector<TensorView*> sums = builder.run(Kind::SoftmaxSums, wide);
  TensorView* weights = pointwise("exp", {sub(cast(x, wide), builder.finish(sums[0], wide))});
  return cast(mul(weights, pointwise("reciprocal", {builder.finish(sums[1], wide)})), x->dtype());
}

TensorView* amax(TensorView* x, const Dims& dims, bool keepdim) {
  return fold(Kind::Max, {x, dims, keepdim, "amax"}, x->dtype());
}

TensorView* amin(TensorView* x, const Dims& dims, bool keepdim) {
  return fold(Kind::Min, {x, dims, keepdim, "amin"}, x->dtype());
}

TensorPair maxWithIndex(TensorView* x, const Dims& dims, bool keepdim) {
  return extreme(Kind::ArgMax, {x, dims, keepdim, "max"}, x->dtype());
}

TensorPair minWithIndex(TensorView* x, const Dims& dims, bool keepdim) {
  return extreme(Kind::ArgMin, {x, dims, keepdim, "min"}, x->dtype());
}

TensorView* mean(TensorView* x, const Dims& dims, bool keepdim, std::optional<DataType> dtype) {
  const DataType result_type = dtype.value_or(x->dtype());
  NVF_CHECK(isFloating(result_type), "mean is not defined for ", result_type);
  const ReductionBuilder builder(x, dims, keepdim, "mean");
  TensorView* total = builder.run(Kind::Sum, result_type)[0];
  return builder.finish(div(total, builder.counts()), result_type);
}

TensorPair varMean(TensorView* x, const Dims& dims, double correction, bool keepdim) {
  NVF_CHECK(isFloating(x->dtype()), "var is not defined for ", x->dtype());
  Fusion& fusion = x->fusion();
  const ReductionBuilder builder(x, dims, keepdim, "var");
  const std::vector<TensorView*> moments = builder.run(Kind::Welford, x->dtype());
  TensorView* count = fusion.addExpr(Cast{}, {fusion.integer(builder.count())},
                                     {fusion.makeTensor(moments[1]->dtype(), Shape())});
  if (correction != 0) {
    count = pointwise("maximum", {sub(count, fusion.real(correction)), fusion.real(0)});
  }
  return {builder.finish(div(moments[1], count), x->dtype()), builder.finish(moments[0], x->dtype())};
}

std::vector<TensorView*> reduceInTwoStages(const Reduce& whole, TensorView* x,
                                           const std::vector<int>& first) {
  std::vector<int> rest;  // As they are numbered once the first are gone.
  Sym first_count = 1;
  for (const int axis : whole.axes) {
    if (std::ranges::count(first, axis) > 0) {
      first_count *= x->shape()[axis];
    } else {
      rest.push_back(axis - static_cast<int>(std::ranges::lower_bound(first, axis) - first.begin()));
    }
  }
  const std::vector<TensorView*> parts = reduce(whole.kind, x, first);
  std::vector<TensorView*> results = reduce(whole.kind, parts[0], rest);
  if (whole.kind == Kind::Welford) {
    // The deviations within the parts, and those of the parts' means.
    results[1] = add(reduce(Kind::Sum, parts[1], rest)[0], mul(results[1], x->fusion().integer(first_count)));
  }
  return results;
}

}  // namespace nvf

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>

#include "errors.h"
#include "ir/rewriter.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/broadcast.h"
#include "ops/factories.h"
#include "ops/indexing.h"
#include "ops/sorting.h"
#include "ops/type_promotion.h"
#include "passes/matching.h"
#include "passes/passes.h"

namespace nvf {
namespace {

// A tensor's axes: those that tell one row from another, and those along a row.
struct Parted {
  Dims outer;
  Dims inner;

  Dims order() const {
    Dims all = outer;
    all.insert(all.end(), inner.begin(), inner.end());
    return all;
  }
};

Shape extentsAlong(const TensorView* x, const Dims& dims) {
  Shape extents;
  std::ranges::transform(dims, std::back_inserter(extents), [&](int64_t dim) { return x->shape()[dim]; });
  return extents;
}

// A scatter as one of whole rows, as long as they can be. At worst a row is one element.
class RowScatter {
 public:
  RowScatter(Addressing addressing, const std::vector<Val*>& inputs)
      : addressing_(std::move(addressing)),
        table_(inputs[0]->asTensor()),
        source_(inputs[1]->asTensor()),
        indices_(inputs.begin() + 2, inputs.end()) {
    for (int dim = 0; dim < table_->rank(); ++dim) {
      const int followed = addressing_.axes[dim];
      const bool along_row = followed != Addressing::kIndexed &&
                             source_->shape()[followed] == table_->shape()[dim] &&
                             !indicesVaryAlong(followed);
      (along_row ? of_table_.inner : of_table_.outer).push_back(dim);
      if (along_row) {
        of_source_.inner.push_back(followed);
      }
    }
    for (int dim = 0; dim < source_->rank(); ++dim) {
      if (std::ranges::count(of_source_.inner, dim) == 0) {
        of_source_.outer.push_back(dim);
      }
    }
  }

  // On an H100, atomics add 1.2 TB a second at best, and runs are read at about 2.5. Sorting and searching
  // take 35 us, and 65 ps for each index.
  bool isFasterInOrder(const SizeOracle& oracle) const {
    constexpr double kSavedPerByte = 1 / 1.2e6 - 1 / 2.5e6;
    const auto bytes = [&](const TensorView* x) {
      return static_cast<double>(oracle.estimate(x->numel()) * sizeOf(x->dtype()));
    };
    const auto indices =
        static_cast<double>(oracle.estimate(product(extentsAlong(source_, of_source_.outer))));
    return isFloating(table_->dtype()) && bytes(table_) <= bytes(source_) &&
           bytes(source_) * kSavedPerByte > 35 + 65e-6 * indices;
  }

  TensorView* sumInOrder(std::map<std::string, TensorPair>& sorted, SizeOracle& oracle) const {
    // Past this, looking for every row's run costs more than copying the table and adding to some rows.
    constexpr int64_t kMostRowsPerKey = 4;
    const Sym rows = product(extentsAlong(table_, of_table_.outer));
    // Narrow keys sort in fewer passes.
    const DataType key_type = !oracle.atLeast(rows, std::numeric_limits<int16_t>::max())   ? DataType::Int16
                              : !oracle.atLeast(rows, std::numeric_limits<int32_t>::max()) ? DataType::Int32
                                                                                           : DataType::Int64;
    const auto [keys, order] =
        sorted.try_emplace(describeTargets(), sort(cast(targetRows(), key_type), 0)).first->second;
    TensorView* terms =
        indexSelect(reshape(permute(source_, of_source_.order()), shapeOfRows(keys->numel())), 0, order);
    terms = cast(terms, accumulatorFor(table_->dtype()));
    return oracle.estimate(rows) <= kMostRowsPerKey * oracle.estimate(keys->numel())
               ? addToEveryRow(terms, keys, rows)
               : addToNamedRows(terms, keys);
  }

 private:
  Shape shapeOfRows(const Sym& count) const {
    Shape shape = extentsAlong(source_, of_source_.inner);
    shape.insert(shape.begin(), count);
    return shape;
  }

  // Run i has the keys above limits[i], up to and with limits[i + 1].
  TensorView* sumsBetween(TensorView* terms, TensorView* keys, TensorView* limits) const {
    Fusion& fusion = keys->fusion();
    TensorView* last =
        fusion.addExpr(Search{}, {keys, limits}, {fusion.makeTensor(DataType::Int32, limits->shape())});
    TensorView* starts = add(last, pointwise("le", {narrow(keys, 0, 0, 1), limits}));
    return fusion.addExpr(RunSum{}, {terms, keys, starts},
                          {fusion.makeTensor(terms->dtype(), shapeOfRows(limits->numel() - 1))});
  }

  TensorView* addToEveryRow(TensorView* terms, TensorView* keys, const Sym& rows) const {
    Fusion& fusion = keys->fusion();
    TensorView* sums =
        sumsBetween(terms, keys, iota(rows + 1, fusion.integer(-1), fusion.integer(1), keys->dtype()));
    const Dims moved = of_table_.order();
    Dims back(moved.size());
    for (size_t i = 0; i < moved.size(); ++i) {
      back[moved[i]] = static_cast<int64_t>(i);
    }
    return cast(add(cast(table_, sums->dtype()), permute(reshape(sums, extentsAlong(table_, moved)), back)),
                table_->dtype());
  }

  // The first of equal keys gets their sum and the others -0, so the order of the atomics cannot show.
  TensorView* addToNamedRows(TensorView* terms, TensorView* keys) const {
    Fusion& fusion = keys->fusion();
    TensorView* sums = sumsBetween(terms, keys, pad(keys, {1, 0}, fusion.integer(-1)));
    Shape column(sums->rank(), 1);
    column[0] = keys->numel();
    TensorView* row = reshape(cast(keys, DataType::Int64), column);
    Addressing addressing{std::vector(table_->rank(), Addressing::kIndexed)};
    for (size_t i = 0; i < of_table_.inner.size(); ++i) {
      addressing.axes[of_table_.inner[i]] = static_cast<int>(i) + 1;
    }
    std::vector<Val*> inputs{table_, cast(sums, table_->dtype())};
    for (const int64_t dim : std::views::reverse(of_table_.outer)) {
      Scalar* extent = fusion.integer(table_->shape()[dim]);
      inputs.insert(
          inputs.begin() + 2,
          expand(dim == of_table_.outer[0] ? row : pointwise("fmod", {row, extent}), sums->shape()));
      row = pointwise("trunc_divide", {row, extent});
    }
    return fusion.addExpr(Scatter{addressing, Combination{Reduce::Kind::Sum}}, inputs,
                          {fusion.makeTensor(table_->dtype(), table_->shape())});
  }

  bool indicesVaryAlong(int axis) const {
    const Coordinates point = indexVariables(source_->shape(), "i");
    return std::ranges::any_of(indices_, [&](Val* index) {
      return source_->shape()[axis] != 1 &&
             std::ranges::any_of(beneathViews({index->asTensor(), point}).point,
                                 [&](const Sym& coordinate) { return coordinate.dependsOn(point[axis]); });
    });
  }

  // Equal for scatters whose targetRows are, as a graph network's layers' are.
  std::string describeTargets() const {
    const Shape outer = extentsAlong(source_, of_source_.outer);
    const Coordinates row = indexVariables(outer, "i");
    Coordinates point(source_->rank());
    for (size_t i = 0; i < row.size(); ++i) {
      point[of_source_.outer[i]] = row[i];
    }
    std::string text = concat(addressing_.wrap_negative, " ", join(outer));
    auto index = indices_.begin();
    for (const int64_t dim : of_table_.outer) {
      const int followed = addressing_.axes[dim];
      const Element element = followed == Addressing::kIndexed ? beneathViews({(*index++)->asTensor(), point})
                                                               : Element{nullptr, {point[followed]}};
      text += concat("; ", table_->shape()[dim], " ", element.tensor != nullptr ? element.tensor->name() : "",
                     " ", join(element.point));
    }
    return text;
  }

  // The number of the table's row that each of the source's goes to. Gathering it checks the indices.
  TensorView* targetRows() const {
    Fusion& fusion = table_->fusion();
    Shape shape = table_->shape();
    for (const int64_t dim : of_table_.inner) {
      shape[dim] = 1;
    }
    std::vector<Val*> inputs{reshape(iota(fusion, product(shape)), shape)};
    for (Val* index : indices_) {
      inputs.push_back(index);
      for (const int64_t dim : of_source_.inner) {
        inputs.back() = narrow(inputs.back()->asTensor(), dim, 0, 1);
      }
    }
    TensorView* targets = fusion.makeTensor(DataType::Int64, inputs.back()->asTensor()->shape());
    return reshape(fusion.addExpr(Gather{addressing_}, inputs, {targets}), {targets->numel()});
  }

  Addressing addressing_;
  TensorView* table_;
  TensorView* source_;
  std::vector<Val*> indices_;
  Parted of_table_;
  Parted of_source_;
};

}  // namespace

std::unique_ptr<Fusion> scatterToRunSum(const Fusion& fusion, SizeOracle& oracle) {
  std::map<std::string, TensorPair> sorted;
  return rewrite(fusion,
                 [&](const Expr& old, const std::vector<Val*>& inputs, Fusion&) -> std::vector<TensorView*> {
                   if (!isScatteredSum(&old)) {
                     return {};
                   }
                   const Scatter* scatter = old.as<Scatter>();
                   const RowScatter rows(scatter->addressing, inputs);
                   if (!scatter->combination->in_order && !rows.isFasterInOrder(oracle)) {
                     return {};
                   }
                   return {rows.sumInOrder(sorted, oracle)};
                 });
}

}  // namespace nvf

#include "ops/indexing.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "errors.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/broadcast.h"
#include "ops/factories.h"

namespace nvf {
namespace {

// A space of points, and the table element that each one names.
struct Lookup {
  Axes space;
  Addressing addressing;
  std::vector<Val*> indices;
};

void checkIndex(const TensorView* index, const char* op) {
  NVF_CHECK(index->dtype() == DataType::Int64 || index->dtype() == DataType::Int32, op,
            ": an index must be int64 or int32, not ", index->dtype());
}

// gather's and scatter's: every other axis follows the index's own, which may be shorter.
Lookup alongAxis(const TensorView* table, int64_t axis, TensorView* index, const char* op) {
  checkIndex(index, op);
  NVF_CHECK(table->rank() == index->rank(), op, ": the index has ", index->rank(), " dimensions, not ",
            table->rank());
  Lookup lookup{index->axes(), {std::vector<int>(table->rank())}, {index}};
  std::iota(lookup.addressing.axes.begin(), lookup.addressing.axes.end(), 0);
  lookup.addressing.axes[wrapAxis(axis, table->rank(), op)] = Addressing::kIndexed;
  for (const int dim : lookup.addressing.axes) {
    if (dim != Addressing::kIndexed) {
      table->fusion().require(table->shape()[dim] - index->shape()[dim], {.min = 0},
                              concat(op, ": the index is longer than the tensor in dimension ", dim));
    }
  }
  return lookup;
}

// The indices broadcast together. Their axes replace the indexed ones if those are adjacent, and
// otherwise come first.
Lookup byIndices(const TensorView* table, std::vector<TensorView*> indices, bool wrap_negative,
                 const char* op) {
  NVF_CHECK(std::ssize(indices) <= table->rank(), op, ": ", indices.size(), " indices for ", table->rank(),
            " dimensions");
  indices.resize(table->rank());
  std::vector<TensorView*> present = indices;
  std::erase(present, nullptr);
  NVF_CHECK(!present.empty(), op, ": there is no index");
  const auto first = std::ranges::find(indices, present[0]);
  const bool adjacent = std::equal(present.begin(), present.end(), first);
  const Axes common = broadcastAxes(present, op);
  const int position = adjacent ? static_cast<int>(first - indices.begin()) : 0;

  Lookup lookup{.addressing = {.wrap_negative = wrap_negative}};
  for (int dim = 0; dim < table->rank(); ++dim) {
    if (dim == position) {
      lookup.space.insert(lookup.space.end(), common.begin(), common.end());
    }
    lookup.addressing.axes.push_back(indices[dim] != nullptr ? Addressing::kIndexed
                                                             : static_cast<int>(lookup.space.size()));
    if (indices[dim] == nullptr) {
      lookup.space.push_back(table->axes()[dim]);
    }
  }
  for (TensorView* index : present) {
    checkIndex(index, op);
    Shape aligned = index->shape();
    aligned.resize(aligned.size() + lookup.space.size() - position - common.size(), 1);
    lookup.indices.push_back(expandAs(reshape(index, aligned), lookup.space));
  }
  return lookup;
}

Lookup byOneIndex(const TensorView* table, int64_t axis, TensorView* index, const char* op) {
  std::vector<TensorView*> indices(wrapAxis(axis, table->rank(), op));
  indices.push_back(index);
  return byIndices(table, indices, false, op);
}

TensorView* read(TensorView* table, Lookup lookup) {
  Fusion& fusion = table->fusion();
  lookup.indices.insert(lookup.indices.begin(), table);
  return fusion.addExpr(Gather{lookup.addressing}, lookup.indices,
                        {fusion.makeTensor(table->dtype(), TensorDomain(mirror(lookup.space)))});
}

TensorView* write(TensorView* base, Lookup lookup, TensorView* source,
                  std::optional<Combination> combination) {
  Fusion& fusion = base->fusion();
  if (combination) {
    NVF_CHECK(hasArithmetic(base->dtype()), "a scatter cannot combine values of ", base->dtype());
    // Integers and extremes come out the same in any order.
    combination->in_order &= isFloating(base->dtype()) && combination->kind <= Reduce::Kind::Product;
    NVF_CHECK(!combination->in_order || combination->kind == Reduce::Kind::Sum,
              "a scatter cannot multiply floats in a fixed order");
  }
  lookup.indices.insert(lookup.indices.begin(),
                        {copy(base), expandAs(cast(source, base->dtype()), lookup.space)});
  return fusion.addExpr(Scatter{lookup.addressing, combination}, lookup.indices,
                        {fusion.makeTensor(base->dtype(), TensorDomain(mirror(base->axes())))});
}

}  // namespace

TensorView* gather(TensorView* x, int64_t axis, TensorView* index) {
  return read(x, alongAxis(x, axis, index, "gather"));
}

TensorView* takeAlongDim(TensorView* x, TensorView* index, int64_t axis) {
  NVF_CHECK(x->rank() == index->rank(), "take_along_dim: the index has ", index->rank(), " dimensions, not ",
            x->rank());
  const int dim = wrapAxis(axis, x->rank(), "take_along_dim");
  Axes table_axes = x->axes();
  Axes index_axes = index->axes();
  for (int other = 0; other < x->rank(); ++other) {
    if (other != dim) {
      table_axes[other] = index_axes[other] =
          broadcastAxis(table_axes[other], index_axes[other], "take_along_dim");
    }
  }
  TensorView* table = expandAs(x, table_axes);
  Lookup lookup = alongAxis(table, dim, expandAs(index, index_axes), "take_along_dim");
  lookup.addressing.wrap_negative = true;
  return read(table, lookup);
}

TensorView* indexSelect(TensorView* x, int64_t axis, TensorView* index) {
  return read(x, byOneIndex(x, axis, index, "index_select"));
}

TensorView* index(TensorView* x, const std::vector<TensorView*>& indices) {
  return read(x, byIndices(x, indices, true, "index"));
}

TensorView* failingWhere(TensorView* wrong, TensorView* x, const char* complaint) {
  return x->fusion().addExpr(Gather{{.axes = {Addressing::kIndexed, 0}, .complaint = complaint}},
                             {unsqueeze(x, 0), cast(wrong, DataType::Int64)},
                             {x->fusion().makeTensor(x->dtype(), x->shape())});
}

TensorView* scatter(TensorView* base, int64_t axis, TensorView* index, Val* source,
                    std::optional<Combination> combination) {
  const Lookup lookup = alongAxis(base, axis, index, "scatter");
  TensorView* values = source->asTensor();
  if (values == nullptr) {
    values = full({}, source->asScalar(), base->dtype());
  }
  NVF_CHECK(values->rank() == 0 || values->rank() == index->rank(), "scatter: the source has ",
            values->rank(), " dimensions, not ", index->rank());
  for (int dim = 0; dim < values->rank(); ++dim) {
    values = narrow(values, dim, 0, index->shape()[dim]);
  }
  return write(base, lookup, values, combination);
}

TensorView* indexCopy(TensorView* base, int64_t axis, TensorView* index, TensorView* source,
                      std::optional<Combination> combination) {
  return write(base, byOneIndex(base, axis, reshape(index, {index->numel()}), "index_copy"), source,
               combination);
}

TensorView* indexPut(TensorView* base, const std::vector<TensorView*>& indices, TensorView* values,
                     std::optional<Combination> combination) {
  const Lookup lookup = byIndices(base, indices, true, "index_put");
  const auto surplus = std::max<int64_t>(values->rank() - std::ssize(lookup.space), 0);
  return write(base, lookup, reshape(values, Shape(values->shape().begin() + surplus, values->shape().end())),
               combination);
}

Combination combinationNamed(const std::string& name, bool in_order) {
  using enum Reduce::Kind;
  constexpr std::array kKinds{Sum, Product, Max, Min};
  const auto* const found = std::ranges::find(kKinds, name, reductionName);
  NVF_CHECK(found != kKinds.end(), "a scatter combines by ", join(kKinds, ", ", reductionName), "; not by '",
            name, "'");
  return {*found, in_order};
}

}  // namespace nvf

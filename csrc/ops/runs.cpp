#include "ops/runs.h"

#include <limits>

#include "errors.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/factories.h"
#include "ops/indexing.h"
#include "ops/type_promotion.h"

namespace nvf {
namespace {

TensorView* checkedBounds(TensorView* offsets, const Sym& count, const Sym& rows) {
  Fusion& fusion = offsets->fusion();
  Scalar* zero = fusion.integer(0);
  Scalar* end = fusion.integer(rows);
  const auto either = [](TensorView* a, TensorView* b) { return pointwise("logical_or", {a, b}); };
  TensorView* given = pad(cast(offsets, DataType::Int64), {0, count + 1 - offsets->numel()}, end);
  TensorView* before = pad(given, {1, -1}, zero);
  TensorView* run = iota(fusion, count + 1);
  TensorView* most = where(pointwise("eq", {run, zero}), zero, end);
  // Wrong offsets must not lead a kernel outside the rows either.
  TensorView* clamped = pointwise("minimum", {pointwise("maximum", {given, zero}), end});
  return failingWhere(
      either(pointwise("lt", {given, before}), pointwise("gt", {given, most})),
      cast(where(pointwise("lt", {run, fusion.integer(count)}), clamped, end), DataType::Int32),
      "offsets do not ascend from 0, or pass the end of the indices");
}

TensorView* reduceRuns(Reduce::Kind kind, TensorView* terms, const Runs& runs) {
  NVF_CHECK(terms->rank() > 0 && terms->shape()[0] == runs.of_rows->numel(),
            "the runs do not divide the rows that they reduce");
  Fusion& fusion = terms->fusion();
  Shape shape = terms->shape();
  shape[0] = runs.bounds->numel() - 1;
  return fusion.addExpr(RunSum{kind}, {terms, runs.of_rows, runs.bounds},
                        {fusion.makeTensor(terms->dtype(), shape)});
}

}  // namespace

Runs runsStartingAt(TensorView* offsets, const Sym& count, const Sym& rows) {
  NVF_CHECK(
      offsets->rank() == 1 && (offsets->dtype() == DataType::Int64 || offsets->dtype() == DataType::Int32),
      "offsets must be a vector of int64 or int32");
  Fusion& fusion = offsets->fusion();
  fusion.require(offsets->numel() - count, {0, 1}, "there must be an offset for each run, or one more");
  fusion.require(max(rows, count), {.max = std::numeric_limits<int32_t>::max()},
                 "runs and their rows are counted in 32 bits");
  // It searches the offsets as given, so that one kernel can make both tensors.
  return {checkedBounds(offsets, count, rows),
          fusion.addExpr(Search{}, {narrow(offsets, 0, 0, count), iota(fusion, rows)},
                         {fusion.makeTensor(DataType::Int32, Shape{rows})})};
}

TensorView* sumOfRuns(TensorView* terms, const Runs& runs) {
  return reduceRuns(Reduce::Kind::Sum, cast(terms, accumulatorFor(terms->dtype())), runs);
}

TensorView* maxOfRuns(TensorView* terms, const Runs& runs) {
  NVF_CHECK(terms->dtype() == DataType::Int64, "the maxima of runs are of int64, not ", terms->dtype());
  return reduceRuns(Reduce::Kind::Max, terms, runs);
}

}  // namespace nvf

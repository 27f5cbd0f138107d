// Each rewrite applies where it should, nowhere else, and keeps the result.
#include "interpreter.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/reductions.h"
#include "passes/passes.h"

namespace nvf::reference {
namespace {

using Pass = std::unique_ptr<Fusion> (*)(const Fusion&);

int64_t occurrences(const Fusion& fusion, std::string_view name) {
  return std::ranges::count(fusion.exprs(), name, [](const Expr* expr) { return opName(expr->op()); });
}

class PassesTest : public FusionTest {
 protected:
  // How many ops of that name are left, once `output` has been added and checked against its rewrite.
  int64_t left(std::string_view name, Pass pass, TensorView* output, const std::vector<Elements>& inputs) {
    const Elements expected = run(output, inputs);
    const std::unique_ptr<Fusion> rewritten = pass(fusion);
    EXPECT_EQ(resultOf(*rewritten, inputs), expected);
    return occurrences(*rewritten, name);
  }

  TensorView* zeros(const Shape& shape) { return full(shape, fusion.real(0), DataType::Float); }
};

TEST_F(PassesTest, ConcretizationMakesEmptyExtentsConstant) {
  const Sym s0 = fusion.makeSize();
  fusion.addOutput(copy(input({s0, 3})));
  SizeOracle empty({0});
  EXPECT_TRUE(concretize(fusion, empty)->outputs()[0]->asTensor()->isEmpty());
  EXPECT_FALSE(empty.guards().hold({1}));
  SizeOracle filled({5});
  EXPECT_EQ(concretize(fusion, filled)->outputs()[0]->asTensor()->shape(), (Shape{s0, 3}));
  EXPECT_TRUE(filled.guards().hold({1}));
  EXPECT_FALSE(filled.guards().hold({0}));
}

TEST_F(PassesTest, SaturatingCastsClampOnlyTheirType) {
  TensorView* x = input({3});
  fusion.addOutput(
      cat({cast(x, DataType::Float8E4M3), full({1}, fusion.real(1000), DataType::Float8E4M3)}, 0));
  const std::vector<Elements> inputs{{-500, 3, 449}};
  EXPECT_EQ(resultOf(*saturateCasts(fusion, DataType::Float8E4M3, 448), inputs),
            (Elements{-448, 3, 448, 448}));
  EXPECT_EQ(resultOf(*saturateCasts(fusion, DataType::Float8E5M2, 448), inputs),
            (Elements{-500, 3, 449, 1000}));
}

TEST_F(PassesTest, FlushingCastsZeroOnlyWhatIsBelowTheBound) {
  fusion.addOutput(cast(input({4}), DataType::Float8E8M0));
  EXPECT_EQ(resultOf(*flushCasts(fusion, DataType::Float8E8M0, 2), {{-1, 1.5, 2, -3}}),
            (Elements{0, 0, 2, -3}));
}

TEST_F(PassesTest, NothingComputesFromAnEmptyTensor) {
  TensorView* empty = input({0, 2});
  TensorView* x = input({1, 2});
  TensorView* nowhere = indices({0});
  const std::vector<std::pair<TensorView*, Elements>> cases{
      {pointwise("exp", {empty}), {}},     {sum(empty, {0}), {0, 0}},
      {prod(empty, {0}), {1, 1}},          {pad(empty, {0, 0, 1, 0}, fusion.real(7)), {7, 7}},
      {cat({empty, x, empty}, 0), {1, 2}}, {indexCopy(x, 0, nowhere, empty), {1, 2}},
  };
  for (const auto& [output, expected] : cases) {
    fusion.addOutput(output);
  }
  fusion.addOutput(varMean(empty, {0}, 0).second);
  const std::unique_ptr<Fusion> rewritten = removeEmptyOperands(fusion);
  for (const Expr* expr : rewritten->exprs()) {
    EXPECT_TRUE(std::ranges::none_of(expr->tensorInputs(), &TensorView::isEmpty)) << opName(expr->op());
  }
  const Interpreter values(*rewritten, {{}, counting(2), {}}, {});
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_EQ(values[rewritten->outputs()[i]], cases[i].second) << i;
  }
  EXPECT_TRUE(std::isnan(values[rewritten->outputs().back()][0]));
}

TEST_F(PassesTest, ReadingAnEmptyTableIsRefused) {
  fusion.addOutput(indexSelect(input({0, 2}), 0, indices({3})));
  EXPECT_REFUSED(removeEmptyOperands(fusion), "every index is out of range");
}

TEST_F(PassesTest, WritingToAnEmptyTableIsRefused) {
  fusion.addOutput(indexCopy(input({0, 2}), 0, indices({1}), input({1, 2})));
  EXPECT_REFUSED(removeEmptyOperands(fusion), "every index is out of range");
}

TEST_F(PassesTest, ASoftmaxsTwoReductionsBecomeOne) {
  TensorView* x = input({2, 3, 2});
  for (const Dims& dims : {Dims{1}, Dims{0, 2}}) {
    TensorView* exp = pointwise("exp", {sub(x, amax(x, dims, true))});
    EXPECT_EQ(left("sum", fuseSoftmaxSums, div(exp, sum(exp, dims, true)), {counting(12)}), 0);
  }
  EXPECT_EQ(occurrences(*fuseSoftmaxSums(fusion), "amax"), 0);
}

TEST_F(PassesTest, AnotherMaximumIsNotASoftmaxs) {
  TensorView* x = input({3, 3});
  TensorView* y = input({3, 3});
  // Of another tensor, along another axis, and of another row.
  for (TensorView* max : {amax(y, {1}, true), amax(x, {0}, true), amax(x, {1})}) {
    TensorView* total = sum(pointwise("exp", {sub(x, max)}), {1});
    EXPECT_EQ(left("softmax_sums", fuseSoftmaxSums, total, {counting(9), Elements(9, 1)}), 0);
  }
}

TEST_F(PassesTest, OneScatteredValueInEachRowBecomesAComparison) {
  TensorView* at = indices({2, 1});
  TensorView* scattered = scatter(zeros({2, 3}), 1, at, input({2, 1}));
  EXPECT_EQ(left("scatter", scatterToComparison, scattered, {{2, 0}, {5, 6}}), 0);
  EXPECT_THROW(resultOf(*scatterToComparison(fusion), {{3, 0}, {5, 6}}), InternalError) << "no bounds check";
}

TEST_F(PassesTest, OtherScattersStay) {
  TensorView* at = indices({2, 2});
  TensorView* column = slice(at, 1, 0, 1);
  Scalar* one = fusion.real(1);
  int64_t count = 0;
  // Into data, two to a row, into some of the rows, and at an index that may wrap.
  for (TensorView* scattered :
       {scatter(input({2, 3}), 1, column, one), scatter(zeros({2, 3}), 1, at, one),
        scatter(zeros({4, 3}), 1, column, one), indexPut(zeros({3}), {select(column, 0, 0)}, zeros({}))}) {
    EXPECT_EQ(left("scatter", scatterToComparison, scattered, {{2, 0, 1, 2}, counting(6)}), ++count);
  }
}

TEST_F(PassesTest, TheSumOfAOneHotRowIsItsValueIfTheIndexIsInRange) {
  TensorView* at = indices({3, 1});
  TensorView* hot = where(pointwise("eq", {iota(fusion, 4), at}), input({3, 1}), fusion.real(0));
  EXPECT_EQ(left("sum", simplifyOneHotSums, sum(hot, {1}), {{3, -1, 4}, {5, 6, 7}}), 0);
}

TEST_F(PassesTest, OtherSumsStay) {
  TensorView* column = indices({3, 1});
  TensorView* row = reshape(column, {3});
  TensorView* positions = iota(fusion, 3);
  const auto choose = [&](TensorView* position, TensorView* at, TensorView* value, double otherwise) {
    return where(pointwise("eq", {position, at}), value, fusion.real(otherwise));
  };
  int64_t count = 0;
  for (TensorView* total :
       {sum(choose(positions, column, column, 1), {1}), sum(choose(positions, column, row, 0), {1}),
        sum(choose(positions, column, column, 0), {0}),
        sum(choose(positions, expand(row, {3, 3}), column, 0), {1}),
        sum(choose(row, column, column, 0), {1})}) {
    EXPECT_EQ(left("sum", simplifyOneHotSums, total, {{2, 1, 2}}), ++count);
  }
}

TEST_F(PassesTest, CrossEntropysBackwardLosesItsScatterAndItsSum) {
  const Sym rows = fusion.makeSize();
  TensorView* at = indices({rows, 1});
  TensorView* gradient = input({rows, 1}, DataType::BFloat16);
  fusion.addOutput(sum(scatter(full({rows, 5}, fusion.real(0), DataType::BFloat16), 1, at, gradient), {1}));
  SizeOracle oracle({2});
  const std::unique_ptr<Fusion> simplified = simplify(fusion, oracle);
  EXPECT_EQ(occurrences(*simplified, "scatter") + occurrences(*simplified, "sum"), 0);
  EXPECT_EQ(resultOf(*simplified, {{4, 0}, {5, 6}}, {2}), (Elements{5, 6}));
}

TEST_F(PassesTest, AnUpdateIsWrittenByACastOfItsOwn) {
  TensorView* x = input({2, 2});
  TensorView* y = input({2, 2});
  TensorView* z = input({2, 2});
  TensorView* doubled = add(x, x);
  fusion.addOutput(doubled);
  fusion.addUpdate(x, doubled);
  fusion.addUpdate(y, x);
  fusion.addUpdate(z, permute(z, {1, 0}));
  const std::unique_ptr<Fusion> isolated = isolateUpdates(fusion);
  const auto written = [&](size_t i) { return isolated->updates()[i].value->definition()->tensorInput(); };
  EXPECT_EQ(written(0), isolated->outputs()[0]);
  // These would read an input that is being written.
  EXPECT_TRUE(written(1)->definition()->is<Cast>());
  EXPECT_TRUE(written(2)->definition()->is<Cast>());
}

TEST_F(PassesTest, ASliceAssignmentBecomesAScatter) {
  TensorView* cache = input({2, 4});
  TensorView* rows = input({2, 2});
  fusion.addUpdate(cache, sliceScatter(cache, rows, 1, 1, 2));
  fusion.addOutput(sliceScatter(cache, rows, 1, 0));
  SizeOracle oracle({});
  const std::unique_ptr<Fusion> isolated = scatterThroughViews(fusion, oracle);
  EXPECT_EQ(occurrences(*isolated, "scatter"), 1);
  EXPECT_EQ(occurrences(*isolated, "pad"), 1);
  const Interpreter values(*isolated, {counting(8), {-1, -2, -3, -4}}, {});
  EXPECT_EQ(values[isolated->updates()[0].value], (Elements{1, -1, 3, -2, 5, -3, 7, -4}));
}

TEST_F(PassesTest, AWriteThroughViewsBecomesOneScatter) {
  TensorView* cache = input({2, 2, 3});
  TensorView* layer = permute(select(cache, 0, 1), {1, 0});
  TensorView* written = permute(selectScatter(layer, input({2}), 0, 2), {1, 0});
  fusion.addUpdate(cache, selectScatter(cache, written, 0, 1));
  SizeOracle oracle({});
  const std::unique_ptr<Fusion> rewritten = scatterThroughViews(fusion, oracle);
  EXPECT_EQ(occurrences(*rewritten, "scatter"), 1);
  EXPECT_EQ(occurrences(*rewritten, "pad"), 0);
  const Interpreter values(*rewritten, {counting(12), {-1, -2}}, {});
  EXPECT_EQ(values[rewritten->updates()[0].value], (Elements{1, 2, 3, 4, 5, 6, 7, 8, -1, 10, 11, -2}));
}

}  // namespace
}  // namespace nvf::reference

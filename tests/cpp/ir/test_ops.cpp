// The builders: result types, shapes, elements and refusals.
#include "interpreter.h"
#include "ir/printer.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/broadcast.h"
#include "ops/indexing.h"
#include "ops/reductions.h"
#include "ops/type_promotion.h"
#include "passes/passes.h"

namespace nvf::reference {
namespace {

class OpsTest : public FusionTest {
 protected:
  using enum DataType;

  TensorView* vector(DataType dtype) { return input({3}, dtype); }
};

TEST_F(OpsTest, TypesPromoteAsInAten) {
  EXPECT_EQ(promoteTypes(UInt8, Int8), Int16);
  EXPECT_EQ(promoteTypes(BFloat16, Half), Float);
  EXPECT_EQ(promoteTypes(Int64, Half), Half);
  EXPECT_EQ(promoteTypes(Bool, UInt8), UInt8);
}

TEST_F(OpsTest, LesserOperandsCountOnlyInAHigherCategory) {
  EXPECT_EQ(add(vector(Half), input({}, Double))->dtype(), Half);
  EXPECT_EQ(add(vector(Int8), input({}, Int64))->dtype(), Int8);
  EXPECT_EQ(add(vector(Int64), input({}, Double))->dtype(), Double);
  EXPECT_EQ(add(vector(BFloat16), fusion.real(1))->dtype(), BFloat16);
  EXPECT_EQ(add(vector(Int32), fusion.real(1))->dtype(), Float);
  EXPECT_EQ(add(vector(Bool), fusion.integer(1))->dtype(), Int64);
  EXPECT_EQ(add(input({}, Int8), fusion.integer(1))->dtype(), Int8);
}

TEST_F(OpsTest, EachOpPromotesInItsOwnWay) {
  EXPECT_EQ(div(vector(Int32), vector(Int64))->dtype(), Float);
  EXPECT_EQ(pointwise("exp", {vector(Half)})->dtype(), Half);
  EXPECT_EQ(where(vector(Bool), vector(Int8), fusion.integer(0))->dtype(), Int8);
  EXPECT_EQ(pointwise("logical_and", {vector(Float), vector(Int8)})->definition()->tensorInput()->dtype(),
            Bool);
  const TensorView* less = pointwise("lt", {vector(Int64), vector(Half)});
  EXPECT_EQ(less->dtype(), Bool);
  EXPECT_EQ(less->definition()->as<Pointwise>()->operand_type, Half);
}

TEST_F(OpsTest, OpaqueOperandsAreNeverPromotedAway) {
  EXPECT_REFUSED(mul(vector(Opaque), fusion.real(2)), "not defined for opaque");
  EXPECT_REFUSED(mul(vector(Float), input({}, Opaque)), "not defined for opaque");
  EXPECT_REFUSED(pointwise("exp", {vector(Opaque)}), "not defined for opaque");
  EXPECT_REFUSED(pointwise("logical_not", {vector(Opaque)}), "not defined for opaque");
}

TEST_F(OpsTest, PointwiseRefusals) {
  Fusion other;
  EXPECT_REFUSED(pointwise("frobnicate", {vector(Float)}), "no pointwise op");
  EXPECT_REFUSED(pointwise("add", {vector(Float)}), "takes 2 operands");
  EXPECT_REFUSED(pointwise("bitwise_and", {vector(Float), vector(Float)}), "not defined for float32");
  EXPECT_REFUSED(add(fusion.real(1), fusion.real(2)), "must be a tensor");
  EXPECT_REFUSED(add(input({3}), input({4})), "3 and 4 do not broadcast");
  EXPECT_REFUSED(add(vector(Float), other.real(1)), "another fusion");
  EXPECT_REFUSED(where(vector(Float), vector(Float), vector(Float)), "the condition is float32");
}

TEST_F(OpsTest, OperandsBroadcast) {
  TensorView* column = input({fusion.makeSize(), 1});
  EXPECT_EQ(run(sub(column, input({3})), {{10, 20}, counting(3)}, {2}), (Elements{9, 8, 7, 19, 18, 17}));
}

TEST_F(OpsTest, ConstantPowersAndDivisorsBecomeCheaperOps) {
  TensorView* x = vector(Float);
  EXPECT_EQ(run(pointwise("pow", {x, fusion.integer(3)}), {counting(3)}), (Elements{1, 8, 27}));
  EXPECT_TRUE(pointwise("pow", {x, fusion.real(-0.5)})->definition()->isPointwise("rsqrt"));
  EXPECT_TRUE(pointwise("pow", {vector(Int32), fusion.integer(-1)})->definition()->isPointwise("pow"));
  TensorView* quarter = div(x, fusion.integer(4));
  EXPECT_TRUE(quarter->definition()->isPointwise("mul"));
  EXPECT_EQ(run(quarter, {counting(3)}), (Elements{0.25, 0.5, 0.75}));
}

TEST_F(OpsTest, ViewShapesAndRefusals) {
  const Sym s0 = fusion.makeSize();
  TensorView* x = input({s0, 1, 6});
  EXPECT_EQ(reshape(x, {-1, 3})->shape(), (Shape{2 * s0, 3}));
  EXPECT_EQ(unsqueeze(x, -1)->shape(), (Shape{s0, 1, 6, 1}));
  EXPECT_EQ(expand(x, {2, -1, 5, 6})->shape(), (Shape{2, s0, 5, 6}));
  EXPECT_EQ(permute(x, {-1, 0, 1})->shape(), (Shape{6, s0, 1}));
  EXPECT_EQ(permute(x, {0, 1, 2}), x);
  EXPECT_TRUE(fusion.requirements().empty());
  EXPECT_REFUSED(reshape(x, {-1, -1}), "only one extent");
  EXPECT_REFUSED(reshape(input({6}), {4, -1}), "cannot become");
  EXPECT_REFUSED(reshape(input({6}), {-2, -3}), "cannot become");
  EXPECT_REFUSED(expand(x, {s0, 1, 7}), "does not broadcast");
  EXPECT_REFUSED(expand(x, {-1, s0, 1, 6}), "no size");
  EXPECT_REFUSED(permute(x, {0, 2, -1}), "given twice");
}

TEST_F(OpsTest, ReductionsHaveAtensShapesAndTypes) {
  TensorView* x = input({2, 3, 4}, BFloat16);
  EXPECT_EQ(sum(x, {-1, 0})->shape(), Shape{3});
  EXPECT_EQ(amax(x, {1}, true)->shape(), (Shape{2, 1, 4}));
  EXPECT_EQ(mean(x, {})->shape(), Shape());
  EXPECT_EQ(sum(input({}), {0})->shape(), Shape());
  EXPECT_EQ(varMean(x, {2}, 1).first->dtype(), BFloat16);
  EXPECT_EQ(sum(x, {0})->definition()->tensorInput()->dtype(), Float);
  EXPECT_EQ(sum(vector(Bool), {})->dtype(), Int64);
  EXPECT_EQ(amin(vector(Int8), {})->dtype(), Int8);
  EXPECT_EQ(maxWithIndex(x, {1}).second->dtype(), Int64);
  EXPECT_EQ(run(mean(x, {0, 2}), {Elements(24, 5)}), Elements(3, 5));
  EXPECT_REFUSED(sum(x, {1, -2}), "given twice");
  EXPECT_REFUSED(sum(x, {3}), "out of range");
  EXPECT_REFUSED(amax(input({0, 2}), {0}), "size 0");
  EXPECT_REFUSED(mean(vector(Int32), {}), "not defined for int32");
}

TEST_F(OpsTest, Factories) {
  EXPECT_EQ(run(iota(3, fusion.real(0.5), fusion.integer(2), Float), {}), (Elements{0.5, 2.5, 4.5}));
  const auto draw = [&] {
    return random(fusion, {2}, Random::Distribution::Normal, Float)->definition()->as<Random>()->draw;
  };
  EXPECT_NE(draw(), draw());
  EXPECT_REFUSED(random(fusion, {2}, Random::Distribution::Uniform, Int32), "must be floating");
  EXPECT_REFUSED(full({-2}, fusion.real(0), Float), "cannot have the extent -2");
}

TEST_F(OpsTest, GatherAllowsAShorterIndex) {
  TensorView* x = input({3, 3});
  EXPECT_EQ(run(gather(x, 1, indices({2, 2})), {counting(9), {2, 0, 1, 1}}), (Elements{3, 1, 5, 5}));
}

TEST_F(OpsTest, TakeAlongDimBroadcastsBothWays) {
  TensorView* x = input({2, 1, 2});
  EXPECT_EQ(run(takeAlongDim(x, indices({1, 2, 1}), -1), {counting(4), {1, 0}}), (Elements{2, 1, 4, 3}));
}

TEST_F(OpsTest, TakeAlongDimBroadcastsSizesThatTurnOutToBeOne) {
  TensorView* table = slice(input({fusion.makeSize(), 2}), 0, 1, std::nullopt);
  fusion.addOutput(takeAlongDim(table, slice(indices({fusion.makeSize(), 1}), 0, 1, std::nullopt), 1));
  const auto result = [&](const std::vector<Elements>& inputs, const Numbers& sizes) {
    SizeOracle oracle(sizes);
    return resultOf(*concretize(fusion, oracle), inputs, sizes);
  };
  EXPECT_EQ(result({counting(4), {0, 1, 0, 1}}, {2, 4}), (Elements{4, 3, 4}));
  EXPECT_EQ(result({counting(8), {0, 1}}, {4, 2}), (Elements{4, 6, 8}));
}

TEST_F(OpsTest, IndexSelectPutsTheIndexInPlaceOfTheAxis) {
  TensorView* x = input({2, 3});
  TensorView* selected = indexSelect(x, 1, indices({2, 1}));
  EXPECT_EQ(selected->shape(), (Shape{2, 2, 1}));
  EXPECT_EQ(run(selected, {counting(6), {2, 0}}), (Elements{3, 1, 6, 4}));
}

TEST_F(OpsTest, IndicesThatAreApartMoveToTheFront) {
  TensorView* x = input({2, 2, 2, 2});
  TensorView* a = indices({3});
  TensorView* b = indices({1});
  const std::vector<Elements> inputs{counting(16), {0, -1, 0}, {1}};
  TensorView* adjacent = index(x, {nullptr, a, b});
  EXPECT_EQ(adjacent->shape(), (Shape{2, 3, 2}));
  EXPECT_EQ(run(adjacent, inputs), (Elements{3, 4, 7, 8, 3, 4, 11, 12, 15, 16, 11, 12}));
  TensorView* apart = index(x, {nullptr, a, nullptr, b});
  EXPECT_EQ(apart->shape(), (Shape{3, 2, 2}));
  EXPECT_EQ(run(apart, inputs), (Elements{2, 4, 10, 12, 6, 8, 14, 16, 2, 4, 10, 12}));
}

TEST_F(OpsTest, ScattersWriteIntoACopy) {
  TensorView* base = input({2, 3});
  TensorView* at = indices({2, 1});
  TensorView* source = input({2, 2});
  const std::vector<Elements> inputs{counting(6), {2, 0}, {-1, -2, -3, -4}};
  EXPECT_EQ(run(scatter(base, 1, at, source), inputs), (Elements{1, 2, -1, -3, 5, 6}));
  EXPECT_EQ(run(scatter(base, 1, at, fusion.real(0)), inputs), (Elements{1, 2, 0, 0, 5, 6}));
  EXPECT_EQ(run(indexCopy(base, 1, select(at, 1, 0), source), inputs), (Elements{-2, 2, -1, -4, 5, -3}));
  TensorView* put = indexPut(base, {nullptr, select(at, 1, 0)}, reshape(select(source, 0, 0), {1, 1, 2}));
  EXPECT_EQ(run(put, inputs), (Elements{-2, 2, -1, -2, 5, -1}));
  EXPECT_NE(put->definition()->tensorInput(), base);
}

TEST_F(OpsTest, IndexRefusals) {
  TensorView* x = input({2, 3});
  EXPECT_REFUSED(gather(x, 0, input({2, 3})), "must be int64 or int32, not float32");
  EXPECT_REFUSED(gather(x, 0, indices({2})), "the index has 1 dimensions, not 2");
  EXPECT_REFUSED(gather(x, 0, indices({2, 4})), "longer than the tensor in dimension 1");
  EXPECT_REFUSED(takeAlongDim(x, indices({2, 2}), 0), "do not broadcast");
  EXPECT_REFUSED(indexSelect(x, 2, indices({1})), "out of range");
  EXPECT_REFUSED(index(x, {nullptr}), "there is no index");
  EXPECT_REFUSED(index(x, {indices({2}), indices({3})}), "do not broadcast");
  EXPECT_REFUSED(index(x, {nullptr, nullptr, indices({1})}), "3 indices for 2 dimensions");
  EXPECT_REFUSED(scatter(x, 0, indices({2, 3}), input({1, 3})), "do not fit");
  EXPECT_REFUSED(indexPut(x, {indices({2})}, input({4})), "does not broadcast");
}

TEST_F(OpsTest, UpdatesMustFitAnInput) {
  TensorView* x = vector(Float);
  EXPECT_REFUSED(fusion.addUpdate(copy(x), x), "only an input");
  EXPECT_REFUSED(fusion.addUpdate(x, vector(Half)), "another rank or dtype");
  EXPECT_REFUSED(fusion.addUpdate(x, input({4})), "changes its size");
  fusion.addUpdate(x, copy(x));
  EXPECT_REFUSED(fusion.addUpdate(x, copy(x)), "updated twice");
}

TEST_F(OpsTest, OnlyLiveExpressionsPrint) {
  TensorView* x = input({fusion.makeSize(), 4});
  fusion.addOutput(select(x, 1, 2));
  flip(x, 0);
  EXPECT_EQ(concat(fusion),
            "input T0: float32[s0, 4]\n"
            "T1: float32[s0, b1] = slice(T0, axis=1, start=2, step=1)\n"
            "T2: float32[s0] = reshape(T1)\n"
            "return T2\n");
}

}  // namespace
}  // namespace nvf::reference

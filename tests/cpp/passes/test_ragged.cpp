// Ragged axes, asNested, and what is left of them after lowering.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "errors.h"
#include "ir/ragged_iter_domain.h"
#include "ops/arithmetic.h"
#include "ops/factories.h"
#include "ops/ragged.h"
#include "ops/reductions.h"
#include "passes/passes.h"

namespace nvf {
namespace {

auto refusedWith(const char* words) {
  return testing::ThrowsMessage<UserError>(testing::HasSubstr(words));
}

class Ragged : public testing::Test {
 protected:
  Fusion fusion;
  TensorView* data = tensorInput(fusion, {10, 4}, DataType::Float);
  TensorView* extents = tensorInput(fusion, {3}, DataType::Int64);
};

TEST_F(Ragged, PartitionGivesAComponentAndARaggedAxis) {
  IterDomain* axis = IterDomain::create(fusion, 10);
  const auto [component, ragged] = RaggedIterDomain::partition(axis, extents);
  EXPECT_EQ(component->extent(), 3);
  EXPECT_EQ(ragged->extents(), extents);
  EXPECT_EQ(ragged->definition()->kind, Transform::Kind::Partition);
  EXPECT_EQ(ragged->definition()->inputs, Axes{axis});
  EXPECT_EQ(ragged->definition()->outputs, (Axes{component, ragged}));
  EXPECT_EQ(RaggedIterDomain::combine(component, ragged)->extent(), 10);
}

TEST_F(Ragged, PartitionRefusesWhatItCannotSplit) {
  IterDomain* axis = IterDomain::create(fusion, 10);
  IterDomain* ragged = RaggedIterDomain::partition(axis, extents).second;
  const auto partition = [](IterDomain* input, TensorView* by) {
    return [=] { RaggedIterDomain::partition(input, by); };
  };
  EXPECT_THAT(partition(nullptr, extents), refusedWith("the axis is null"));
  EXPECT_THAT(partition(axis, nullptr), refusedWith("the extents are null"));
  EXPECT_THAT(partition(ragged, extents), refusedWith("ragged already"));
  EXPECT_THAT(partition(IterDomain::create(fusion, 10, IterType::Reduction), extents),
              refusedWith("not an iteration axis"));
  EXPECT_THAT(partition(IterDomain::create(fusion, 1), extents), refusedWith("not an iteration axis"));
  EXPECT_THAT(partition(axis, cast(extents, DataType::Float)), refusedWith("must be int64"));
}

TEST_F(Ragged, AsNestedPutsThePairInPlaceOfTheDimension) {
  const TensorView* nested = asNested(data, extents, 0);
  EXPECT_EQ(extentsOf(nested->domain().root()), data->shape());
  ASSERT_EQ(nested->rank(), 3);
  EXPECT_EQ(nested->shape()[0], 3);
  EXPECT_EQ(raggedAxis(nested->axes()), 1);
  EXPECT_EQ(nested->axes()[1]->definition()->inputs, Axes{nested->domain().root()[0]});
  EXPECT_EQ(nested->shape()[2], 4);

  EXPECT_EQ(raggedAxis(asNested(data, extents, -1)->axes()), 2);
  EXPECT_EQ(asNested(sum(data, {1}), extents, 0)->rank(), 2);
  EXPECT_EQ(asFlat(asNested(data, extents, 1))->shape(), data->shape());
}

TEST_F(Ragged, AsNestedNamesWhatIsWrong) {
  EXPECT_THAT([&] { asNested(nullptr, extents, 0); }, refusedWith("the data is null"));
  EXPECT_THAT([&] { asNested(data, nullptr, 0); }, refusedWith("the extents are null"));
  EXPECT_THAT([&] { asNested(data, cast(data, DataType::Int64), 0); },
              refusedWith("must have 1 dimension, not 2"));
  EXPECT_THAT([&] { asNested(data, extents, 2); }, refusedWith("dimension 2 is out of range"));
  EXPECT_THAT([&] { asNested(asNested(data, extents, 0), extents, 2); }, refusedWith("ragged already"));
  EXPECT_THAT([&] { fusion.addOutput(asNested(data, extents, 0)); }, refusedWith("flatten or pad it"));
}

TEST_F(Ragged, NestingAndFlatteningMoveNoData) {
  fusion.addOutput(asFlat(asNested(data, extents, 0)));
  SizeOracle oracle({});
  const std::unique_ptr<Fusion> lowered = simplify(fusion, oracle);
  EXPECT_EQ(lowered->outputs()[0], lowered->inputs()[0]);
}

TEST_F(Ragged, LoweringLeavesNoPaddedTensor) {
  TensorView* nested = asNested(data, extents, 0);
  fusion.addOutput(asFlat(softmax(sub(nested, mean(nested, {2}, true)), 1)));
  SizeOracle oracle({});
  const std::unique_ptr<Fusion> lowered = simplify(fusion, oracle);
  for (const Expr* expr : lowered->exprs()) {
    EXPECT_LE(expr->output()->numel().constantTerm(), 40) << opName(expr->op());
  }
  EXPECT_TRUE(std::ranges::any_of(lowered->exprs(), &Expr::is<WindowReduce>));
}

}  // namespace
}  // namespace nvf

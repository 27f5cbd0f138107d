// Resize, the ops built on it, and the concretization of the Symbolic axes that it makes.
#include "interpreter.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "passes/passes.h"

namespace nvf::reference {
namespace {

using enum IterType;

bool hasSymbolicAxis(const Fusion& fusion) {
  Axes axes;
  for (const Expr* expr : fusion.exprs()) {
    const TensorDomain& domain = expr->output()->domain();
    axes.insert(axes.end(), domain.root().begin(), domain.root().end());
    axes.insert(axes.end(), domain.logical().begin(), domain.logical().end());
    for (const Transform* transform : domain.transforms()) {
      axes.insert(axes.end(), transform->outputs.begin(), transform->outputs.end());
    }
  }
  return std::ranges::count(axes, Symbolic, &IterDomain::type) > 0;
}

// counting(extent)[start:stop:step]
Elements pythonSlice(int64_t extent, int64_t start, int64_t stop, int64_t step) {
  const auto clamped = [&](int64_t bound) {
    return std::clamp<int64_t>(bound < 0 ? bound + extent : bound, 0, extent);
  };
  Elements elements;
  for (int64_t i = clamped(start); i < clamped(stop); i += step) {
    elements.push_back(static_cast<double>(i + 1));
  }
  return elements;
}

class ResizeTest : public FusionTest {
 protected:
  IterDomain* axis(const Sym& extent) { return IterDomain::create(fusion, extent); }

  const Sym s0 = fusion.makeSize();
};

TEST_F(ResizeTest, TheTypeFollowsWhatIsProvedOfTheExtent) {
  EXPECT_EQ(IterDomain::resize(axis(5), -2, -2)->type(), Broadcast);
  EXPECT_EQ(IterDomain::resize(axis(s0), 0, 1 - s0)->type(), Broadcast);
  EXPECT_EQ(IterDomain::resize(axis(1), 1, 0)->type(), Iteration);
  EXPECT_EQ(IterDomain::resize(axis(5), -5, 0)->type(), Iteration);
  EXPECT_EQ(IterDomain::resize(axis(s0), 1, 1)->type(), Iteration);
  EXPECT_EQ(IterDomain::resize(axis(s0), s0, 0)->type(), Iteration);
  EXPECT_EQ(IterDomain::resize(axis(s0), 1, 0)->type(), Symbolic);
  EXPECT_EQ(IterDomain::resize(axis(s0), -1, 0)->type(), Symbolic);
  EXPECT_EQ(IterDomain::resize(axis(s0), -1, 0, Iteration)->type(), Iteration);
  EXPECT_EQ(IterDomain::resize(IterDomain::create(fusion, 5, Reduction), -4, 0)->type(), Reduction);
}

TEST_F(ResizeTest, RefusesWhatCannotBe) {
  EXPECT_REFUSED(IterDomain::resize(nullptr, 1, 1), "null");
  EXPECT_REFUSED(IterDomain::resize(axis(3), -2, -2), "an extent of 3 cannot change by -2 and -2");
  EXPECT_REFUSED(narrow(input({3}), 1, 0, 1), "dimension 1 is out of range");
  EXPECT_REFUSED(slice(input({3}), 0, 0, 3, 0), "must be positive");
  EXPECT_REFUSED(narrow(input({3}), 0, 2, 2), "do not fit");
  EXPECT_REFUSED(select(input({3}), 0, 3), "do not fit");
  EXPECT_REFUSED(select(input({3}), 0, -4), "do not fit");
  EXPECT_REFUSED(pad(input({3}), {1}, fusion.real(0)), "not pairs");
  EXPECT_REFUSED(cat({input({2, 3}), input({2, 4})}, 0), "sizes 3 and 4 differ in dimension 1");
  EXPECT_REFUSED(cat({input({2, 3}), input({2})}, 0), "2 and 1 dimensions");
  EXPECT_REFUSED(sliceScatter(input({5}), input({3}), 0, 1, 2), "do not fit");
}

TEST(Slice, BoundsWrapAndClampAsInPython) {
  const int64_t end = std::numeric_limits<int64_t>::max();
  Dice dice;
  for (int trial = 0; trial < 400; ++trial) {
    const Numbers sizes{dice.between(0, 6), dice.between(-8, 8), dice.oneIn(8) ? end : dice.between(-8, 8),
                        dice.between(1, 3)};
    Fusion fusion;
    std::vector<Sym> arguments;
    for (const int64_t size : sizes) {
      const Sym symbol = fusion.makeSize(arguments.empty() ? Range{.min = 0} : Range());
      arguments.push_back(size == end || dice.oneIn(2) ? Sym(size) : symbol);
    }
    TensorView* x = tensorInput(fusion, {arguments[0]}, DataType::Float);
    fusion.addOutput(slice(x, 0, arguments[1], arguments[2], arguments[3]));
    SCOPED_TRACE(concat(join(arguments), " at ", join(sizes)));
    for (const Requirement& requirement : fusion.requirements()) {
      ASSERT_TRUE(requirement.range.contains(requirement.value.evaluate(sizes))) << requirement.complaint;
    }
    SizeOracle oracle(sizes);
    const std::unique_ptr<Fusion> concrete = concretize(fusion, oracle);
    ASSERT_FALSE(hasSymbolicAxis(*concrete));
    ASSERT_EQ(resultOf(*concrete, {counting(sizes[0])}, sizes),
              pythonSlice(sizes[0], sizes[1], sizes[2], sizes[3]));
  }
}

TEST_F(ResizeTest, SlicesOfKnownSizesHavePlainExtents) {
  const Sym length = fusion.makeSize({2, 2048});
  EXPECT_EQ(slice(input({length}), 0, 1, std::nullopt)->shape()[0], length - 1);
  EXPECT_EQ(slice(input({length}), 0, -1, std::nullopt)->shape()[0], 1);
  EXPECT_EQ(slice(input({2048}), 0, std::nullopt, length)->shape()[0], length);
  EXPECT_EQ(slice(input({2 * length}), 0, 1, std::nullopt, 2)->shape()[0], length);
}

TEST_F(ResizeTest, PadAddsAndCutsFromTheLastAxisBack) {
  EXPECT_EQ(run(pad(input({2, s0}), {-1, 1, 1, 0}, fusion.real(9)), {counting(6)}, {3}),
            (Elements{9, 9, 9, 2, 3, 9, 5, 6, 9}));
}

TEST_F(ResizeTest, CatPromotesAndPassesOverEmptyPieces) {
  TensorView* joined = cat({input({2, 1}, DataType::Int64), input({2, s0}), input({2, 2})}, -1);
  EXPECT_EQ(joined->dtype(), DataType::Float);
  EXPECT_EQ(run(joined, {{1, 2}, {3, 4}, {5, 6, 7, 8}}, {1}), (Elements{1, 3, 5, 6, 2, 4, 7, 8}));
  EXPECT_EQ(run(joined, {{1, 2}, {}, {5, 6, 7, 8}}, {0}), (Elements{1, 5, 6, 2, 7, 8}));
}

TEST_F(ResizeTest, CatTakesAnEmptyVectorBesideAnyRank) {
  TensorView* joined = cat({input({0}, DataType::Double), input({2, 2})}, -2);
  EXPECT_EQ(joined->shape(), (Shape{2, 2}));
  EXPECT_EQ(joined->dtype(), DataType::Double);
  EXPECT_EQ(cat({input({0}), input({0})}, 0)->shape(), Shape{0});
}

TEST_F(ResizeTest, SliceScatterAndSelectScatterKeepTheRest) {
  TensorView* base = input({2, 4});
  TensorView* source = input({2, 2});
  const std::vector<Elements> inputs{counting(8), {-1, -2, -3, -4}};
  EXPECT_EQ(run(sliceScatter(base, source, 1, 1, 2), inputs), (Elements{1, -1, 3, -2, 5, -3, 7, -4}));
  EXPECT_EQ(run(selectScatter(base, select(source, 0, -1), 1, -2), inputs),
            (Elements{1, 2, -3, 4, 5, 6, -4, 8}));
}

TEST_F(ResizeTest, ConcretizationDecidesWhetherASliceBroadcasts) {
  TensorView* tail = slice(input({s0}), 0, 1, std::nullopt);
  fusion.addOutput(tail);
  fusion.addOutput(add(tail, input({3})));
  ASSERT_TRUE(hasSymbolicAxis(fusion));

  SizeOracle one({2});
  const std::unique_ptr<Fusion> broadcasting = concretize(fusion, one);
  EXPECT_EQ(broadcasting->outputs()[0]->asTensor()->axes()[0]->type(), Broadcast);
  EXPECT_EQ(resultOf(*broadcasting, {{10, 20}, counting(3)}, {2}), (Elements{21, 22, 23}));
  EXPECT_FALSE(one.guards().hold({4}));

  SizeOracle three({4});
  const std::unique_ptr<Fusion> matching = concretize(fusion, three);
  EXPECT_EQ(matching->outputs()[0]->asTensor()->axes()[0]->type(), Iteration);
  EXPECT_EQ(resultOf(*matching, {{10, 20, 30, 40}, counting(3)}, {4}), (Elements{21, 32, 43}));
  EXPECT_FALSE(three.guards().hold({2}));
}

TEST_F(ResizeTest, EitherOfTwoSymbolicAxesMayBroadcast) {
  TensorView* a = slice(input({s0}), 0, 1, std::nullopt);
  TensorView* b = slice(input({fusion.makeSize()}), 0, 1, std::nullopt);
  fusion.addOutput(sub(a, b));
  const auto at = [&](const Numbers& sizes) {
    SizeOracle oracle(sizes);
    return resultOf(*concretize(fusion, oracle), {counting(sizes[0]), counting(sizes[1])}, sizes);
  };
  EXPECT_EQ(at({2, 4}), (Elements{0, -1, -2}));
  EXPECT_EQ(at({4, 2}), (Elements{0, 1, 2}));
  EXPECT_EQ(at({3, 3}), (Elements{0, 0}));
  EXPECT_EQ(at({2, 1}), Elements());
}

TEST_F(ResizeTest, NothingAfterConcretizationMakesASymbolicAxis) {
  TensorView* base = input({s0, 4});
  fusion.addUpdate(base, sliceScatter(base, slice(input({s0, 4}), 0, 1, std::nullopt), 0, 1));
  SizeOracle oracle({5});
  const std::unique_ptr<Fusion> simplified = simplify(fusion, oracle);
  EXPECT_FALSE(hasSymbolicAxis(*simplified));

  EXPECT_EQ(IterDomain::resize(simplified->inputs()[0]->asTensor()->axes()[0], -1, 0)->type(), Iteration);
}

}  // namespace
}  // namespace nvf::reference

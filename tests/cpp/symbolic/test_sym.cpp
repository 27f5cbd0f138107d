// The canonical form, and the simplifications that fast kernels depend on.
#include "ir/coordinates.h"
#include "random_syms.h"

namespace nvf::reference {
namespace {

class SymTest : public testing::Test {
 protected:
  const Sym s0 = Sym::size("s0", 0);
  const Sym s1 = Sym::size("s1", 1, {.min = 2});
  const Sym i = Sym::index("i", s0);
  const Sym j = Sym::index("j", s1);
  const Sym lane = Sym::index("lane", 8);
  const Sym k = Sym::index("k", 1000);
};

TEST_F(SymTest, EqualPolynomialsAreEqual) {
  EXPECT_EQ((s0 + 1) * (s0 - 1), s0 * s0 - 1);
  EXPECT_EQ(((s0 + s1) * i).hash(), (i * s1 + s0 * i).hash());
  EXPECT_EQ((s0 + 3 - s0).constant(), 3);
  EXPECT_EQ(min(s0, s1), min(s1, s0));
  EXPECT_NE(Sym::index("i", 4), Sym::index("i", 5));
  EXPECT_EQ(Sym::index("i", 1), 0);
}

TEST_F(SymTest, PrintsAsPython) {
  EXPECT_EQ(Sym().toString(), "0");
  EXPECT_EQ((3 - 2 * s0).toString(), "-2 * s0 + 3");
  EXPECT_EQ(floorDiv(s0 + 1, 2 * s1).toString(), "((s0 + 1) // (2 * s1))");
  EXPECT_EQ(mod(k, 7).toString(), "(k % 7)");
}

TEST_F(SymTest, DivisionRoundsDown) {
  EXPECT_EQ(floorDiv(-7, 2), -4);
  EXPECT_EQ(mod(-7, 2), 1);
  EXPECT_EQ(ceilDiv(7, 2), 4);
  EXPECT_EQ(floorDiv(-1 - i, s0), -1);
}

TEST_F(SymTest, OverflowIsRefusedAndRangesSaturate) {
  const Sym huge = int64_t{1} << 62;
  EXPECT_THROW(huge + huge, UserError);
  EXPECT_THROW(huge * s0 * 2, UserError);
  EXPECT_THROW((s0 * s1).evaluate(Numbers{int64_t{1} << 40, int64_t{1} << 40}), UserError);
  EXPECT_EQ((huge * k).range().max, Range::kInfinity);
  EXPECT_EQ((-huge * k).range().min, -Range::kInfinity);
}

TEST_F(SymTest, DigitsComeApart) {
  EXPECT_EQ(floorDiv(i * s1 + j, s1), i);
  EXPECT_EQ(mod(i * s1 + j, s1), j);
  EXPECT_EQ(floorDiv(8 * k + lane, 64), floorDiv(k, 8));
  EXPECT_EQ(mod(8 * k + lane, 64), 8 * mod(k, 8) + lane);
  EXPECT_EQ(mod(8 * k + lane, 8 * s0), 8 * mod(k, s0) + lane);
  EXPECT_EQ(floorDiv(floorDiv(k, 3), s1), floorDiv(k, 3 * s1));
  EXPECT_EQ(mod(mod(k, 12), 4), mod(k, 4));
  EXPECT_EQ(floorDiv(s0 * s1 - 1 - (i * s1 + j), s1), s0 - 1 - i);
}

TEST_F(SymTest, ProvesBoundsThatAreSymbolic) {
  EXPECT_TRUE(provablyWithin(i * s1 + j, s0 * s1));
  EXPECT_TRUE(provablyWithin(s0 - 1 - i, s0));
  EXPECT_TRUE(provablyWithin(floorDiv(Sym::index("n", s0 * s1), s1), s0));
  EXPECT_TRUE(provablyNonNegative(s0 * s1 - s0));
  EXPECT_TRUE(provablyNonNegative(s0 - 2 * floorDiv(s0, 2)));
  EXPECT_TRUE(provablyNonNegative(s0 - min(s0, 5)));
  EXPECT_FALSE(provablyWithin(i + 1, s0));
  EXPECT_FALSE(provablyNonNegative(s0 * s1 - s1));
}

TEST_F(SymTest, GivesUpAProofThatWouldTakeTooLongOrOverflow) {
  Sym clamped;
  for (int crop = 0; crop < 60; ++crop) {
    clamped += min(1, s0 - 2 * crop);
  }
  EXPECT_FALSE(provablyNonNegative(30 - clamped));
  EXPECT_FALSE(provablyNonNegative(s1 * (int64_t{1} << 40) - floorDiv(s0, int64_t{1} << 40)));
}

TEST_F(SymTest, PositionsAndCoordinatesRoundTrip) {
  Dice dice;
  const std::vector<Sym> extents{
      1, 2, 3, 4, 12, 64, s0, s1, s0 + 1, 2 * s0, s1 - 1, s0 + s1, floorDiv(s1, 2)};
  for (int trial = 0; trial < 300; ++trial) {
    Shape shape(dice.between(1, 4));
    std::ranges::generate(shape, [&] { return dice.pick(extents); });
    const Sym position = Sym::index("n", product(shape));
    ASSERT_EQ(linearize(delinearize(position, shape), shape), position) << join(shape);
    const Coordinates point = indexVariables(shape, "i");
    ASSERT_EQ(delinearize(linearize(point, shape), shape), point) << join(shape);
  }
}

TEST_F(SymTest, AVectorsPositionSurvivesTheRoundTrip) {
  for (const Shape& shape : {Shape{6, 12, 64}, Shape{s0, s1, 768}, Shape{s0, 12, s1, 64}, Shape{s0, 3, s1},
                             Shape{4, s0 + 1, 2 * s1}, Shape{32, 10, 7, 7}}) {
    const Sym position = 8 * Sym::index("vector", floorDiv(product(shape), 8)) + lane;
    EXPECT_EQ(linearize(delinearize(position, shape), shape), position) << join(shape);
  }
}

}  // namespace
}  // namespace nvf::reference

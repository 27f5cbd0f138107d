// An answer of the oracle is right at all sizes that satisfy its guards.
#include "random_syms.h"
#include "symbolic/size_oracle.h"

namespace nvf::reference {
namespace {

class SizeOracleTest : public testing::Test {
 protected:
  const Sym s0 = Sym::size("s0", 0);
  const Sym s1 = Sym::size("s1", 1, {.min = 2});
};

TEST_F(SizeOracleTest, WhatRangesSettleNeedsNoGuard) {
  SizeOracle oracle({5, 7});
  EXPECT_TRUE(oracle.atLeast(s1, 2));
  EXPECT_TRUE(oracle.equal(s0 + s0, 2 * s0));
  EXPECT_FALSE(oracle.equal(s1, 1));
  EXPECT_TRUE(oracle.isMultiple(8 * s0 * Sym::index("i", s1), 4));
  EXPECT_EQ(oracle.upperBound(100), 100);
  EXPECT_EQ(oracle.estimate(s0 * s1), 35);
  EXPECT_EQ(oracle.scratch().pin(s0), 5);
  EXPECT_EQ(oracle.guards().count(), 0);
}

TEST_F(SizeOracleTest, UnequalDoesNotFixWhichIsLarger) {
  SizeOracle oracle({5, 7});
  EXPECT_FALSE(oracle.equal(s0, s1));
  EXPECT_TRUE(oracle.guards().hold({9, 7}));
  EXPECT_FALSE(oracle.guards().hold({7, 7}));
}

TEST_F(SizeOracleTest, SizeClassesArePowersOfTwo) {
  SizeOracle oracle({100, 3000});
  EXPECT_EQ(oracle.upperBound(s0), 128);
  EXPECT_EQ(oracle.upperBoundUpTo(s1, 1000), 1000);
  EXPECT_TRUE(oracle.guards().hold({65, 513}));
  EXPECT_TRUE(oracle.guards().hold({128, 1 << 30}));
  EXPECT_FALSE(oracle.guards().hold({64, 3000}));
  EXPECT_FALSE(oracle.guards().hold({129, 3000}));
  EXPECT_FALSE(oracle.guards().hold({100, 512}));
}

TEST_F(SizeOracleTest, FindsMultiplesThroughRemainders) {
  const Sym position = 8 * Sym::index("vector", s1);
  SizeOracle aligned({24, 7});
  EXPECT_TRUE(aligned.isMultiple(mod(position, s0), 8));
  EXPECT_TRUE(aligned.guards().hold({64, 3}));
  EXPECT_FALSE(aligned.guards().hold({28, 7}));

  SizeOracle odd({25, 7});
  EXPECT_FALSE(odd.isMultiple(mod(position, s0), 8));
  EXPECT_TRUE(odd.guards().hold({27, 7}));
  EXPECT_FALSE(odd.guards().hold({24, 7}));
}

TEST_F(SizeOracleTest, AnswersHoldWhereverTheGuardsDo) {
  Dice dice;
  int reuses = 0;
  for (int trial = 0; trial < 300; ++trial) {
    RandomSyms syms(dice);
    const Formula a = syms.formula(2, false);
    const Formula b = syms.formula(1, false);
    const Formula address = syms.formula(3);
    const Sym scale = syms.divisor().sym;
    const int64_t factor = int64_t{1} << dice.between(1, 3);
    const std::vector<Sample>& samples = syms.samples();
    SCOPED_TRACE(concat(a.sym, "; ", b.sym, "; ", address.sym, "; ", scale, "; ", factor));

    const auto check = [&](const auto& ask, const auto& is_right) {
      SizeOracle oracle(samples[0].sizes);
      const auto answer = ask(oracle);
      ASSERT_TRUE(oracle.guards().hold(samples[0].sizes));
      for (size_t at = 0; at < samples.size(); ++at) {
        if (oracle.guards().hold(samples[at].sizes)) {
          ASSERT_TRUE(is_right(answer, at)) << answer << " at " << join(samples[at].sizes);
          reuses += at > 0 && oracle.guards().count() > 0 ? 1 : 0;
        }
      }
    };
    check([&](SizeOracle& oracle) { return oracle.atLeast(a.sym, b.sym); },
          [&](bool answer, size_t at) { return answer == (a.values[at] >= b.values[at]); });
    check([&](SizeOracle& oracle) { return oracle.equal(a.sym, b.sym); },
          [&](bool answer, size_t at) { return answer == (a.values[at] == b.values[at]); });
    check([&](SizeOracle& oracle) { return oracle.pin(a.sym); },
          [&](int64_t answer, size_t at) { return answer == a.values[at]; });
    check([&](SizeOracle& oracle) { return oracle.upperBound(a.sym); },
          [&](int64_t answer, size_t at) { return answer >= a.values[at]; });
    check([&](SizeOracle& oracle) { return oracle.upperBoundUpTo(a.sym, 12); },
          [&](int64_t answer, size_t at) {
            return answer <= 12 && answer >= std::min<int64_t>(a.values[at], 12);
          });
    for (const Sym& value : {address.sym, mod(address.sym * factor, scale), address.sym * scale}) {
      check([&](SizeOracle& oracle) { return oracle.isMultiple(value, factor); },
            [&](bool answer, size_t at) {
              return !answer || valueAt(value, samples[at].sizes, samples[at].indices) % factor == 0;
            });
    }
  }
  EXPECT_GT(reuses, 3000);
}

}  // namespace
}  // namespace nvf::reference

// Whatever the simplifier says of a random expression holds in plain arithmetic.
#include "random_syms.h"

namespace nvf::reference {
namespace {

template <typename Check>
void forRandomFormulas(int count, const Check& check) {
  Dice dice;
  for (int done = 0; done < count && !testing::Test::HasFailure();) {
    RandomSyms syms(dice);
    for (int i = 0; i < 20; ++i, ++done) {
      const Formula formula = syms.formula(static_cast<int>(dice.between(1, 4)), !dice.oneIn(4));
      SCOPED_TRACE(concat(formula.text, " with indices below ", join(syms.extents()), " is ", formula.sym));
      check(syms, formula);
    }
  }
}

Numbers sampled(const RandomSyms& syms, const Sym& value) {
  Numbers values;
  for (const Sample& at : syms.samples()) {
    values.push_back(valueAt(value, at.sizes, at.indices));
  }
  return values;
}

TEST(SymSoundness, SimplifyingKeepsTheValue) {
  forRandomFormulas(4000, [](const RandomSyms& syms, const Formula& formula) {
    ASSERT_EQ(sampled(syms, formula.sym), formula.values);
    ASSERT_EQ(sampled(syms, recombine(formula.sym)), formula.values);
    Sym regrouped;
    for (const auto& [varying, fixed] : groupByIndex(formula.sym)) {
      ASSERT_FALSE(fixed.hasIndex());
      regrouped += varying * fixed;
    }
    ASSERT_EQ(regrouped, formula.sym);
    if (!formula.sym.hasIndex()) {
      ASSERT_EQ(formula.sym.evaluate(syms.samples()[0].sizes), formula.values[0]);
    }
  });
}

TEST(SymSoundness, RangesAndProofsHold) {
  int proofs = 0;
  forRandomFormulas(2000, [&](RandomSyms& syms, const Formula& formula) {
    const auto [least, most] = std::ranges::minmax(formula.values);
    ASSERT_TRUE(formula.sym.range().contains(least) && formula.sym.range().contains(most));
    for (const Sample& at : syms.samples()) {
      ASSERT_GE(magnitudeBound(formula.sym).evaluate(at.sizes),
                std::abs(valueAt(formula.sym, at.sizes, at.indices)));
    }
    // The nearest claims that are false.
    ASSERT_FALSE(provablyNonNegative(formula.sym - least - 1));
    ASSERT_FALSE(provablyNonNegative(most - 1 - formula.sym));
    for (const Formula& bound : {syms.divisor(), syms.formula(2)}) {
      const int64_t slack = std::ranges::min(sampled(syms, bound.sym - formula.sym));
      ASSERT_FALSE(provablyNonNegative(bound.sym - formula.sym - slack - 1)) << bound.sym;
      proofs += provablyNonNegative(bound.sym - formula.sym - slack) ? 1 : 0;
    }
  });
  EXPECT_GT(proofs, 400);
}

TEST(SymSoundness, ExactQuotientsAreExactAndAreFound) {
  forRandomFormulas(1000, [](RandomSyms& syms, const Formula& formula) {
    const Sym divisor = syms.divisor().sym;
    if (const std::optional<Sym> quotient = exactQuotient(formula.sym, divisor)) {
      ASSERT_EQ(sampled(syms, *quotient * divisor), formula.values) << divisor;
    }
    if (formula.sym.terms().size() < 16) {
      ASSERT_EQ(exactQuotient(formula.sym * divisor, divisor), formula.sym) << divisor;
    }
  });
}

TEST(SymSoundness, SubstitutingIsEvaluatingElsewhere) {
  forRandomFormulas(1000, [](RandomSyms& syms, const Formula& formula) {
    const Sym value = mod(syms.formula(2).sym, syms.extents()[0]);
    const Sym substituted = formula.sym.substitute(syms.indices()[0], value);
    for (const Sample& at : syms.samples()) {
      Numbers moved = at.indices;
      moved[0] = valueAt(value, at.sizes, at.indices);
      ASSERT_EQ(valueAt(substituted, at.sizes, at.indices), valueAt(formula.sym, at.sizes, moved)) << value;
    }
  });
}

}  // namespace
}  // namespace nvf::reference

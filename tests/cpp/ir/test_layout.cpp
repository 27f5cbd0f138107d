// Tensor descriptors: computed from strides, written by users, and held against inputs.
#include "interpreter.h"

namespace nvf::reference {
namespace {

constexpr std::optional<bool> kNone;

void expectDescriptor(const Numbers& sizes, const Numbers& strides, const TensorDescriptor& expected) {
  const TensorDescriptor descriptor = computeTensorDescriptor(sizes, strides);
  EXPECT_EQ(descriptor.contiguity, expected.contiguity) << join(sizes) << " / " << join(strides);
  EXPECT_EQ(descriptor.stride_order, expected.stride_order) << join(sizes) << " / " << join(strides);
}

void checkLayout(const TensorDescriptor& declared, const Numbers& sizes, const Numbers& strides) {
  checkDeclaredLayout(normalizeDescriptor(declared, sizes.size()), sizes, strides, "weights");
}

TEST(TensorDescriptor, ContiguityIsListedInMemoryOrder) {
  expectDescriptor({}, {}, {});
  expectDescriptor({2, 2, 2, 2}, {8, 4, 2, 1}, {{true, true, true, true}, {3, 2, 1, 0}});
  expectDescriptor({2, 3, 4, 5}, {60, 1, 15, 3}, {{true, true, true, true}, {3, 0, 2, 1}});
  expectDescriptor({4, 3}, {1, 5}, {{false, true}, {0, 1}});
  expectDescriptor({4, 3}, {6, 2}, {{true, false}, {1, 0}});
}

TEST(TensorDescriptor, SizeOneDimensionsAreRankedAndTiesKeepLogicalOrder) {
  expectDescriptor({2, 1, 3, 1, 4}, {24, 4, 8, 4, 2}, {{true, true, kNone, kNone, false}, {4, 2, 3, 1, 0}});
  expectDescriptor({3, 1}, {1, 3}, {{kNone, true}, {0, 1}});
  expectDescriptor({3, 3}, {1, 1}, {{false, true}, {1, 0}});
}

TEST(TensorDescriptor, ExpandedDimensionsStayWhereTheyAre) {
  expectDescriptor({2, 2, 2, 2}, {8, 4, 0, 2}, {{true, true, kNone, false}, {3, 2, 1, 0}});
  expectDescriptor({2, 5, 3}, {1, 0, 2}, {{true, kNone, true}, {0, 1, 2}});
}

TEST(TensorDescriptor, RefusesWhatNoTensorHas) {
  EXPECT_REFUSED(computeTensorDescriptor(Numbers{2, 2}, Numbers{1}), "2 sizes but 1 strides");
  EXPECT_REFUSED(computeTensorDescriptor(Numbers{2}, Numbers{-1}), "negative");
  EXPECT_REFUSED(computeTensorDescriptor(Numbers{-2}, Numbers{1}), "negative");
}

TEST(TensorDescriptor, NormalizingWrapsAndDefaultsTheStrideOrder) {
  const std::vector<std::optional<bool>> dense(3, true);
  EXPECT_EQ(normalizeDescriptor({dense, {}}, 3).stride_order, (Numbers{2, 1, 0}));
  EXPECT_EQ(normalizeDescriptor({dense, {-3, -1, 1}}, 3).stride_order, (Numbers{0, 2, 1}));
  EXPECT_REFUSED(normalizeDescriptor({dense, {0, 2, -1}}, 3), "duplicate entry 2");
  EXPECT_REFUSED(normalizeDescriptor({dense, {0, 1, 3}}, 3), "3 is out of range");
  EXPECT_REFUSED(normalizeDescriptor({dense, {-4, 1, 2}}, 3), "-4 is out of range");
  EXPECT_REFUSED(normalizeDescriptor({dense, {0, 1}}, 3), "stride_order has 2 entries");
  EXPECT_REFUSED(normalizeDescriptor({dense, {}}, 2), "contiguity has 3 entries");
}

TEST(DeclaredLayout, ARefusalNamesTheTensorTheDimensionAndBothStrides) {
  EXPECT_REFUSED(
      checkLayout({{true, true}}, {4, 3}, {5, 1}),
      "weights is declared contiguous in dimension 0, which means a stride of 3, but its stride is 5");
  EXPECT_REFUSED(checkLayout({{true, kNone}}, {4, 3}, {3, 1}),
                 "expanded in dimension 1, which means a stride of 0, but its stride is 1");
  EXPECT_REFUSED(checkLayout({{true, true}, {0, 1}}, {4, 3}, {3, 1}), "dimension 0");
  EXPECT_REFUSED(checkLayout({{true, false}}, {4, 3}, {3, 2}), "a stride of 6");
}

TEST(DeclaredLayout, StridesThatAddressNothingAreFree) {
  EXPECT_NO_THROW(checkLayout({{true, true, true}}, {4, 1, 3}, {3, 99, 1}));
  EXPECT_NO_THROW(checkLayout({{true, true}}, {0, 3}, {7, 2}));
}

TEST(DeclaredLayout, ATensorFitsItsOwnDescriptorAndEachFlagIsEnforced) {
  Dice dice;
  for (int trial = 0; trial < 300; ++trial) {
    Numbers sizes(dice.between(1, 5));
    Numbers strides(sizes.size());
    int64_t span = 1;
    for (const int64_t dim : dice.permutation(std::ssize(sizes))) {
      sizes[dim] = dice.between(1, 4);
      strides[dim] = dice.pick<int64_t>({span, span, span, span + 1, 0});
      span = std::max(span, strides[dim] * sizes[dim]);
    }
    SCOPED_TRACE(concat(join(sizes), " / ", join(strides)));
    TensorDescriptor descriptor = computeTensorDescriptor(sizes, strides);
    ASSERT_NO_THROW(checkLayout(descriptor, sizes, strides));
    if (const auto gap = std::ranges::find(descriptor.contiguity, false);
        gap != descriptor.contiguity.end()) {
      *gap = true;
      ASSERT_THROW(checkLayout(descriptor, sizes, strides), UserError);
    }
  }
}

TEST(DenseStrides, FollowTheMemoryOrder) {
  const Sym s0 = Sym::size("s0", 0);
  EXPECT_EQ(denseStrides(Shape{2, s0, 4}), (Shape{4 * s0, 4, 1}));
  EXPECT_EQ(denseStrides(Shape{2, s0, 4}, std::vector{0, 2, 1}), (Shape{4 * s0, 1, s0}));
  EXPECT_EQ(denseStrides(Shape{2, 0, 4}), (Shape{4, 4, 1}));
}

}  // namespace
}  // namespace nvf::reference

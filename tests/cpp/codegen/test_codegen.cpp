// Vector widths, guards and index types of generated kernels. The Python tests run them.
#include "codegen/lower.h"
#include "ops/reductions.h"
#include "ops/scans.h"
#include "ops/sorting.h"
#include "planning.h"

namespace nvf::reference {
namespace {

using testing::HasSubstr;
using testing::Not;

class CodegenTest : public PlanningTest {
 protected:
  std::string text(const Numbers& sizes = {}) {
    const KernelPlan plan = std::get<KernelPlan>(planWhole(sizes));
    lowered = lower(region, plan, oracle);
    EXPECT_EQ(lowered.kernels.front().shared_bytes, summaryOf(plan).shared_bytes);
    return lowered.kernels.front().text;
  }

  std::string textOf(TensorView* output, const Numbers& sizes = {}) {
    fusion.addOutput(output);
    return text(sizes);
  }

  bool reusableAt(const Numbers& sizes) const { return oracle.guards().hold(bind(sizes)); }

  LoweredKernels lowered;
};

TEST_F(CodegenTest, ContiguousTensorsMoveSixteenBytesAtATime) {
  const std::string floats = textOf(add(input({1024, 64}), input({1024, 64})));
  EXPECT_THAT(floats, HasSubstr("loadVector<4, 16>(in0"));
  EXPECT_THAT(floats, HasSubstr("loadVector<4, 16>(in1"));
  EXPECT_THAT(floats, HasSubstr("storeVector<4, 16>(out0"));
}

TEST_F(CodegenTest, NarrowerTypesGetMoreLanes) {
  EXPECT_THAT(textOf(copy(input({1 << 16}, DataType::BFloat16))), HasSubstr("loadVector<8, 16>(in0"));
}

TEST_F(CodegenTest, AMisalignedOperandDoesNotNarrowTheOthers) {
  const std::string source = textOf(add(input({1 << 16}), strided({1 << 16}, {1}, 4)));
  EXPECT_THAT(source, HasSubstr("loadVector<4, 16>(in0"));
  EXPECT_THAT(source, HasSubstr("<4, 4>(in1"));
  EXPECT_THAT(source, HasSubstr("storeVector<4, 16>(out0"));
}

TEST_F(CodegenTest, ASlicesOffsetDecidesItsAlignment) {
  TensorView* x = input({256, 1024});
  const std::string source = textOf(add(narrow(x, 1, 4, 512), narrow(input({256, 1024}), 1, 2, 512)));
  EXPECT_THAT(source, HasSubstr("loadVector<4, 16>(in0"));
  EXPECT_THAT(source, HasSubstr("loadVector<4, 8>(in1"));
}

TEST_F(CodegenTest, RowsOfOddLengthArePeeledAndStillVectorised) {
  EXPECT_THAT(textOf(sum(input({4096, 50257}), {1})), HasSubstr("loadVector<4, 16>(in0"));
}

TEST_F(CodegenTest, ASeamBetweenVectorsNeedsNoTestForEachLane) {
  EXPECT_THAT(textOf(pad(input({64, 256}), {4, 4}, fusion.real(0))), Not(HasSubstr("loadLanes")));
}

TEST_F(CodegenTest, ASeamInsideAVectorLoadsOnlyTheLanesThatExist) {
  EXPECT_THAT(textOf(pad(input({64, 256}), {3, 1}, fusion.real(0))), HasSubstr("loadLanes"));
}

TEST_F(CodegenTest, ASkeletonsHolesKeepTheirVectors) {
  const std::string source = textOf(mul(cumsum(input({64, 2048}), 1), input({64, 2048})));
  EXPECT_THAT(source,
              testing::ContainsRegex("loadVector<4, 16>.in0.*terms[0-9]+ = .*finish = .*given.*goAlongRow"));
  EXPECT_THAT(source, HasSubstr("storeVector<4, 16>(out0"));
}

TEST_F(CodegenTest, LoadedIndicesAreChecked) {
  EXPECT_THAT(textOf(indexSelect(input({64, 64}), 0, indices({8}))), HasSubstr("checkedIndex"));
}

TEST_F(CodegenTest, IndicesKnownToBeInRangeAreNot) {
  EXPECT_THAT(textOf(indexSelect(input({64, 64}), 0, iota(fusion, 8))), Not(HasSubstr("checkedIndex")));
}

TEST_F(CodegenTest, VectorsOverADynamicSizeAreGuarded) {
  const Sym columns = fusion.makeSize({.min = 2});
  EXPECT_THAT(textOf(add(input({64, columns}), input({columns})), {64}), HasSubstr("storeVector<4, 16>"));
  EXPECT_TRUE(reusableAt({68}));
  EXPECT_FALSE(reusableAt({67}));
}

TEST_F(CodegenTest, SizesThatShareGuardsShareTheText) {
  const Sym rows = fusion.makeSize({.min = 2});
  const std::string first = textOf(sum(input({rows, 1024}), {1}), {20000});
  EXPECT_TRUE(reusableAt({20001}));
  EXPECT_EQ(text({20001}), first);
}

TEST_F(CodegenTest, IndicesWidenUnderAGuard) {
  const Sym rows = fusion.makeSize({.min = 2});
  EXPECT_THAT(textOf(copy(input({rows, 1024})), {1 << 20}), HasSubstr("using Index = int;"));
  EXPECT_TRUE(reusableAt({(1 << 20) + 1}));
  EXPECT_FALSE(reusableAt({1 << 21}));
  EXPECT_THAT(text({1 << 21}), HasSubstr("using Index = Int64;"));
}

TEST_F(CodegenTest, FewElementsFarApartNeedWideIndices) {
  EXPECT_THAT(textOf(copy(strided({3, 8}, {1 << 30, 1}))), HasSubstr("using Index = Int64;"));
}

TEST_F(CodegenTest, TheAddressesOfIdleThreadsMustFitToo) {
  EXPECT_THAT(textOf(sum(strided({3, 8}, {1 << 29, 1}), {1})), HasSubstr("using Index = Int64;"));
}

TEST_F(CodegenTest, APositionThatIsNegativeInIdleThreadsIsDividedAsSuch) {
  TensorView* turned = reshape(permute(input({7, 9}), {1, 0}), {63});
  EXPECT_THAT(textOf(flip(turned, 0)), HasSubstr("signedQuotient"));
}

TEST_F(CodegenTest, ALargeSpaceOverSmallTensorsNeedsWideIndices) {
  EXPECT_THAT(textOf(sum(mul(input({1 << 16, 1}), input({1 << 16})), {1})),
              HasSubstr("using Index = Int64;"));
}

TEST_F(CodegenTest, ASplitReductionIsFinishedByASecondKernel) {
  EXPECT_THAT(textOf(sum(input({1 << 26}), {0})), Not(HasSubstr("out0")));
  ASSERT_EQ(lowered.kernels.size(), 2);
  EXPECT_THAT(lowered.kernels[1].text, HasSubstr("out0"));
  EXPECT_GE(oracle.estimate(lowered.workspace_bytes), 4 * oracle.estimate(lowered.kernels[0].blocks));
}

class DescribedDeviceTest : public CodegenTest {
 protected:
  void expectLaunchesFit(int64_t longest_row) {
    const DeviceProperties a100{.architecture = 80,
                                .multiprocessors = 108,
                                .shared_bytes_per_block = 166912,
                                .blocks_per_cluster = 1};
    const DeviceProperties l4{.architecture = 89,
                              .multiprocessors = 58,
                              .threads_per_multiprocessor = 1536,
                              .shared_bytes_per_block = 101376,
                              .blocks_per_cluster = 1};
    const DeviceProperties h20{.multiprocessors = 78, .blocks_per_cluster = 8};
    const DeviceProperties slice{.multiprocessors = 16, .blocks_per_cluster = 2};
    for (const DeviceProperties& device :
         {DeviceProperties{}, DeviceProperties::tiny(), a100, l4, h20, slice}) {
      options.device = device;
      for (int64_t length = 2; length < longest_row; length = length * 3 - 2) {
        SCOPED_TRACE(concat(length, " on ", device.multiprocessors, " multiprocessors"));
        text({length});
        const Kernel& kernel = lowered.kernels.front();
        EXPECT_LE(kernel.threads, device.threads_per_block);
        EXPECT_LE(kernel.shared_bytes, device.shared_bytes_per_block);
        EXPECT_LE(kernel.blocks_per_cluster, device.blocks_per_cluster);
        EXPECT_EQ(oracle.estimate(kernel.blocks) % kernel.blocks_per_cluster, 0);
      }
    }
  }

  const Sym columns = fusion.makeSize({.min = 2});
};

TEST_F(DescribedDeviceTest, LaunchesFitAtAnyRowLength) {
  TensorView* x = input({64, columns});
  fusion.addOutput(sub(x, mean(x, {1}, true)));
  expectLaunchesFit(1 << 24);
}

TEST_F(DescribedDeviceTest, LaunchesFitAtAnyLengthOfStridedRows) {
  TensorView* x = input({columns, 64});
  fusion.addOutput(sum(x, {0}));
  expectLaunchesFit(1 << 24);
}

TEST_F(DescribedDeviceTest, LaunchesFitAtAnyLengthOfSortedRows) {
  TensorView* sorted = sort(input({200, columns}), 1).first;
  fusion.addOutput(sub(sorted, mean(sorted, {1}, true)));
  expectLaunchesFit(4096);
}

TEST(MagicDivisorTest, DividesEveryIndexExactly) {
  constexpr int64_t kLargest = (int64_t{1} << 31) - 1;
  for (const int64_t divisor : Numbers{1, 2, 3, 7, 64, 641, 50257, (1 << 30) + 1, kLargest}) {
    const auto [multiplier, shift] = magicDivisor(divisor);
    const int64_t last_multiple = kLargest / divisor * divisor;
    for (const int64_t n : Numbers{0, 1, divisor - 1, divisor, last_multiple - 1, last_multiple, kLargest}) {
      EXPECT_EQ((((n * multiplier) >> 32) + n) >> shift, n / divisor) << n << " / " << divisor;
    }
  }
}

}  // namespace
}  // namespace nvf::reference

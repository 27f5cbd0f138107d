// Which large products get a kernel by default, at sizes that the emulator would take minutes for.
#include "codegen/lower.h"
#include "errors.h"
#include "jit/compile_to_cubin.h"
#include "jit/nvrtc_library.h"
#include "planning.h"

namespace nvf::reference {
namespace {

using testing::HasSubstr;
using testing::Not;
using Names = std::vector<std::string>;

class LargeProductTest : public PlanningTest {
 protected:
  TensorView* half(const Shape& shape) { return input(shape, DataType::BFloat16); }

  TensorView* call(const char* name, const std::vector<Val*>& operands, const Shape& shape) {
    const auto product = std::make_shared<AtenCall>();
    product->name = name;
    product->reason = "library";
    return fusion.addExpr(AtenOp{product}, operands, {fusion.makeTensor(DataType::BFloat16, shape)});
  }
  TensorView* linear(TensorView* x, int64_t columns) {
    return call("mm", {x, permute(half({columns, x->shape()[1]}), {1, 0})}, {x->shape()[0], columns});
  }

  // Each kernel's family, and the reason for each call.
  Names ways(const std::vector<TensorView*>& outputs) {
    std::ranges::for_each(outputs, [&](TensorView* output) { fusion.addOutput(output); });
    Names names;
    for (const Segment& each : segments = segment()) {
      if (each.plan || !each.region.exprs[0]->isView()) {
        names.push_back(each.plan ? summaryOf(*each.plan).scheduler : each.reason);
      }
    }
    return names;
  }

  std::vector<Segment> segments;
};

TEST_F(LargeProductTest, ALoneOneKeepsTheLibrary) {
  EXPECT_EQ(ways({linear(half({4096, 2048}), 2048)}), Names{"ATen's kernel is as fast here"});
}

TEST_F(LargeProductTest, AnEpilogueIsWorthAKernel) {
  EXPECT_EQ(ways({pointwise("tanh", {linear(half({8192, 768}), 3072)})}), Names{"TiledProduct"});
}

TEST_F(LargeProductTest, OnlyALongOneIsWorthClusters) {
  ways({pointwise("tanh", {linear(half({128, 768}), 3072)}),
        pointwise("tanh", {linear(half({8192, 768}), 3072)})});
  std::vector<int64_t> blocks;
  for (const Segment& each : segments) {
    if (each.plan) {
      blocks.push_back(std::get<TiledPlan>(*each.plan).tiling.blocks);
    }
  }
  EXPECT_EQ(blocks, (std::vector<int64_t>{1, 2}));
}

TEST_F(LargeProductTest, TheOptionKeepsTheLibraryEvenThen) {
  options.generate_products = false;
  EXPECT_EQ(ways({pointwise("tanh", {linear(half({8192, 768}), 3072)})}), (Names{"library", "PointWise"}));
}

TEST_F(LargeProductTest, AnEpilogueDoesNotPayForTooFewTiles) {
  EXPECT_EQ(ways({pointwise("tanh", {linear(half({256, 1 << 16}), 256)})}),
            (Names{"ATen's kernel is as fast here", "PointWise"}));
}

TEST_F(LargeProductTest, ANormKeepsItsResidualAndItsStatistics) {
  TensorView* x = half({8192, 768});
  TensorView* added = add(x, linear(x, 768));
  EXPECT_EQ(ways({added, sub(added, mean(added, {1}, true))}),
            (Names{"ATen's kernel is as fast here", "InnerPersistent"}));
}

TEST_F(LargeProductTest, ProductsThatAddMeetBeforeANormTakesTheirSum) {
  TensorView* added = add(linear(half({4096, 8192}), 2048), linear(half({4096, 8192}), 2048));
  EXPECT_EQ(ways({sub(added, mean(added, {1}, true))}), (Names{"TiledProduct", "InnerPersistent"}));
}

TEST_F(LargeProductTest, AShallowProductJoinsTheSumsOfADeepOne) {
  TensorView* adapted = mul(linear(half({8192, 16}), 2048), fusion.real(2));
  EXPECT_EQ(ways({add(linear(half({8192, 2048}), 2048), adapted)}), Names{"TiledProduct"});
}

TEST_F(LargeProductTest, SiblingsShareAKernelThroughViewsOfTheirOwn) {
  TensorView* x = half({16, 512, 768});
  const auto project = [&] { return linear(reshape(x, Shape{8192, 768}), 768); };
  EXPECT_EQ(ways({project(), project(), project()}), Names{"TiledProduct"});
}

// The compiler says C7510 and the like where it serialises the products, or ignores the warps' register
// counts.
TEST_F(LargeProductTest, TheKernelsCompileWithoutLoss) {
  try {
    NvrtcLibrary::get();
  } catch (const UserError& error) {
    GTEST_SKIP() << error.what();
  }
  TensorView* gradient = div(linear(half({4096, 2048}), 8192), pointwise("exp", {half({4096, 8192})}));
  TensorView* ends = input({32}, DataType::Int32);
  TensorView* grouped = call("_grouped_mm", {half({32768, 768}), half({32, 768, 2048}), ends}, {32768, 2048});
  ASSERT_EQ(ways({gradient, sum(gradient, {0}), pointwise("rsqrt", {cast(grouped, DataType::Float)})}),
            Names(2, "TiledProduct"));
  for (const Segment& each : segments) {
    if (each.plan) {
      const Kernel kernel = lower(each.region, *each.plan, oracle).kernels[0];
      const Cubin cubin = compileToCubin({kernel.name, kernel.text}, 90);
      EXPECT_THAT(cubin.log, Not(HasSubstr("C75")));
      EXPECT_EQ(cubin.resources.registers, 96);  // Which the warps then share out.
      EXPECT_EQ(cubin.resources.spilled_bytes, 0) << kernel.text;
    }
  }
}

}  // namespace
}  // namespace nvf::reference

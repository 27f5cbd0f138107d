// Which family takes a region, and why none does.
#include "ops/scans.h"
#include "planning.h"

namespace nvf::reference {
namespace {

class SchedulerTest : public PlanningTest {
 protected:
  // The family's name, or the reason for the refusal.
  std::string verdict(const std::vector<TensorView*>& outputs = {}) {
    std::ranges::for_each(outputs, [&](TensorView* output) { fusion.addOutput(output); });
    const std::variant<KernelPlan, Refusal> outcome = planWhole();
    if (const auto* refusal = std::get_if<Refusal>(&outcome)) {
      return refusal->reason;
    }
    if (const auto* rows = std::get_if<RowsPlan>(&std::get<KernelPlan>(outcome))) {
      plan = *rows;
    }
    return summaryOf(std::get<KernelPlan>(outcome)).scheduler;
  }

  const Tiling& tiling() const { return plan.tilings.front(); }

  static TensorView* centered(TensorView* x, const Dims& dims) { return sub(x, mean(x, dims, true)); }

  RowsPlan plan{};
};

TEST_F(SchedulerTest, MovementOpsArePointWise) {
  TensorView* x = input({64, 256});
  TensorView* joined = cat({flip(x, 0), pad(narrow(x, 1, 3, 100), {1, 2}, fusion.real(0))}, 1);
  EXPECT_EQ(verdict({indexSelect(joined, 0, indices({32}))}), "PointWise");
}

TEST_F(SchedulerTest, UnrelatedOutputsGetSpacesOfTheirOwn) {
  TensorView* x = input({100});
  TensorView* y = input({7, 9});
  EXPECT_EQ(verdict({add(x, x), mul(y, y), mul(x, x)}), "PointWise");
  EXPECT_EQ(plan.spaces.size(), 2);
}

TEST_F(SchedulerTest, OperandsThatDisagreeOnTheFastAxisAreTransposed) {
  EXPECT_EQ(verdict({add(input({512, 512}), strided({512, 512}, {1, 512}))}), "Transpose");
  EXPECT_EQ(tiling().staged.size(), 1);
}

TEST_F(SchedulerTest, OperandsThatAreAllTransposedNeedNoTiles) {
  EXPECT_EQ(verdict({add(strided({512, 512}, {1, 512}), strided({512, 512}, {1, 512}))}), "PointWise");
}

TEST_F(SchedulerTest, AnInnerReductionHasItsColumnsFastest) {
  EXPECT_EQ(verdict({sum(input({8192, 1024}), {1})}), "Reduction");
  EXPECT_FALSE(tiling().rows_fastest);
  EXPECT_FALSE(plan.finishing);
}

TEST_F(SchedulerTest, InnerAndOuterFollowMemoryNotAxisNumbers) {
  EXPECT_EQ(verdict({sum(strided({8192, 1024}, {1, 8192}), {1})}), "Reduction");
  EXPECT_TRUE(tiling().rows_fastest);
}

TEST_F(SchedulerTest, FewLongRowsAreSplitAcrossBlocks) {
  EXPECT_EQ(verdict({sum(input({2, 1 << 26}), {1})}), "Reduction");
  EXPECT_TRUE(tiling().splitsRows());
  EXPECT_TRUE(plan.finishing);
}

TEST_F(SchedulerTest, SplitColumnsOfHalvesHaveFourSumsAThread) {
  EXPECT_EQ(verdict({sum(input({1 << 18, 256}, DataType::BFloat16), {0})}), "Reduction");
  EXPECT_TRUE(tiling().splitsRows());
  EXPECT_EQ(tiling().rows.lanes, 4);
  EXPECT_EQ(tiling().tileHeight(), 64);
}

TEST_F(SchedulerTest, ABlockThatHasAMultiprocessorToItselfIsLarge) {
  EXPECT_EQ(verdict({sum(input({8, 1024, 640}, DataType::BFloat16), {1})}), "Reduction");
  EXPECT_FALSE(tiling().splitsRows());
  EXPECT_EQ(tiling().threads(), 512);
}

TEST_F(SchedulerTest, GathersCountAmongTheLoadsOfAColumnsStep) {
  TensorView* table = input({1000, 256});
  TensorView* total = input({1 << 18, 256});
  for (int i = 0; i < 4; ++i) {
    total = add(total, indexSelect(table, 0, indices({1 << 18})));
  }
  EXPECT_EQ(verdict({sum(total, {0})}), "Reduction");
  EXPECT_EQ(tiling().columns.steps, 2);
  EXPECT_EQ(tiling().blocks_per_multiprocessor, 2);
}

TEST_F(SchedulerTest, ARowThatIsUsedAgainStaysOnChip) {
  EXPECT_EQ(verdict({centered(input({4096, 1024}), {1})}), "InnerPersistent");
  EXPECT_NE(tiling().residence, Residence::Reread);
}

TEST_F(SchedulerTest, ARowTooLongForABlockTakesAClusterIfThereAreAny) {
  EXPECT_EQ(verdict({centered(input({4096, 1 << 17}), {1})}), "InnerPersistent");
  EXPECT_GT(tiling().blocksPerCluster(), 1);
  options.device.blocks_per_cluster = 1;
  EXPECT_EQ(verdict(), "InnerPersistent");
  EXPECT_EQ(tiling().blocksPerCluster(), 1);
  EXPECT_EQ(tiling().residence, Residence::Reread);
}

TEST_F(SchedulerTest, BatchNormIsOuterPersistent) {
  EXPECT_EQ(verdict({centered(input({32, 256, 14, 14}), {0, 2, 3})}), "OuterPersistent");
}

TEST_F(SchedulerTest, RowAndColumnReductionsShareOneRead) {
  TensorView* x = input({8192, 1024});
  EXPECT_EQ(verdict({centered(x, {1}), sum(x, {0})}), "InnerOuter");
  EXPECT_TRUE(plan.finishing);
}

TEST_F(SchedulerTest, RunningTotalsAreLeavesOfTheirOwnKind) {
  TensorView* x = input({64, 100});
  EXPECT_EQ(verdict({add(x, cumprod(cumsum(x, 1), 1))}), "Scan");
  const ElementGraph graph = summaryOf(std::get<KernelPlan>(planWhole())).spaces.at(0);
  const std::vector<NodeId> leaves = graph.leaves();
  ASSERT_EQ(leaves.size(), 2);
  EXPECT_EQ(graph.nodes[leaves[1]].operands, std::vector{leaves[0]});
  EXPECT_EQ(verdict({add(x, flip(cumsum(x, 1), 1))}), "needs running totals out of their order");
  EXPECT_EQ(verdict({sum(x, {1})}), "has both running totals and reductions");
}

TEST_F(SchedulerTest, APlanThatOutgrowsSharedMemoryIsRefused) {
  options.device.shared_bytes_per_block = 64;
  EXPECT_EQ(verdict({sum(input({4096, 4096}), {0})}), "needs more shared memory than the device has");
}

TEST_F(SchedulerTest, ColumnsBeyondABlocksRegistersAreRefused) {
  TensorView* x = input({64, 1 << 20});
  EXPECT_EQ(verdict({centered(x, {1}), sum(x, {0})}),
            "has more columns than a block can keep partial results for");
}

TEST_F(SchedulerTest, ReductionsOfDifferentLengthsAreRefused) {
  EXPECT_EQ(verdict({add(sum(input({64, 100}), {1}), sum(input({64, 200}), {1}))}),
            "has reductions over different numbers of elements");
}

TEST_F(SchedulerTest, AnotherRowsResultIsRefused) {
  TensorView* x = input({64, 64});
  EXPECT_EQ(verdict({add(x, sum(x, {1}))}), "needs a reduction's result outside the row that it belongs to");
}

TEST_F(SchedulerTest, AnOutputUnrelatedToTheReductionIsRefused) {
  EXPECT_EQ(verdict({sum(input({64, 100}), {1}), copy(input({7}))}),
            "has an output that matches neither the elements nor the rows of its reduction");
}

TEST_F(SchedulerTest, ReadingAScatterIsRefused) {
  EXPECT_EQ(verdict({flip(indexCopy(input({8, 4}), 0, indices({2}), input({2, 4})), 0)}),
            "reads the result of a scatter");
}

TEST_F(SchedulerTest, ExponentialRecomputationIsRefused) {
  TensorView* x = input({1 << 16});
  for (int level = 0; level < 12; ++level) {
    const Sym length = x->shape()[0] - (1 << level);
    x = add(narrow(x, 0, 0, length), narrow(x, 0, 1 << level, length));
  }
  EXPECT_EQ(verdict({x}), "computes the same values at too many different indices");
}

TEST_F(SchedulerTest, TooManyArgumentsAreRefused) {
  TensorView* total = input({8});
  for (int i = 0; i < 600; ++i) {
    total = add(total, input({8}));
  }
  EXPECT_EQ(verdict({total}), "is too large for one kernel");
}

TEST_F(SchedulerTest, AThreadMayOverwriteOnlyWhatItAloneReads) {
  TensorView* x = input({1024});
  fusion.addUpdate(x, add(x, x));
  EXPECT_EQ(verdict(), "PointWise");
  EXPECT_EQ(verdict({flip(x, 0)}), "PointWise");  // The same thread stores both.
  EXPECT_EQ(verdict({add(x, flip(x, 0))}), "would overwrite elements that other threads still read");
}

class ResizeWithIndexTest : public SchedulerTest {
 protected:
  void expectTakenUnlessForbidden(const std::string& family, const std::vector<TensorView*>& outputs) {
    EXPECT_EQ(verdict(outputs), family);
    options.fuse_resize_with_index = false;
    EXPECT_EQ(verdict(), "has resize-based ops and index ops");
  }

  TensorView* table = input({256, 256});
  TensorView* rows = indexSelect(table, 0, pad(indices({255}), {1, 0}, fusion.integer(0)));
};

TEST_F(ResizeWithIndexTest, PointWise) {
  expectTakenUnlessForbidden("PointWise", {rows});
}

TEST_F(ResizeWithIndexTest, Transpose) {
  expectTakenUnlessForbidden("Transpose", {add(rows, permute(table, {1, 0}))});
}

TEST_F(ResizeWithIndexTest, Reduction) {
  expectTakenUnlessForbidden("Reduction", {sum(rows, {1})});
}

TEST_F(ResizeWithIndexTest, InnerPersistent) {
  expectTakenUnlessForbidden("InnerPersistent", {centered(rows, {1})});
}

TEST_F(ResizeWithIndexTest, OuterPersistent) {
  expectTakenUnlessForbidden("OuterPersistent", {centered(rows, {0})});
}

TEST_F(ResizeWithIndexTest, InnerOuter) {
  expectTakenUnlessForbidden("InnerOuter", {centered(rows, {1}), sum(rows, {0})});
}

}  // namespace
}  // namespace nvf::reference

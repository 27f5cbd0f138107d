// Binding the inputs of a call, and planning every tensor's layout from them.
#include "interpreter.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "passes/passes.h"
#include "passes/plan_layouts.h"

namespace nvf::reference {
namespace {

struct Given {
  Numbers sizes;
  Numbers strides;
  int64_t alignment = kVectorBytes;
  int64_t integer = 0;
};

class LayoutsTest : public FusionTest {
 protected:
  SizeBindings bind(const std::vector<Given>& inputs) const {
    std::vector<InputFacts> facts;
    facts.reserve(inputs.size());
    for (const Given& given : inputs) {
      facts.push_back({given.sizes, given.strides, given.alignment, given.integer});
    }
    return InputBinder(fusion).bind(facts);
  }

  // Returns what `output` has become.
  TensorView* plan(TensorView* output, const std::vector<Given>& inputs,
                   const std::optional<ObservedLayout>& from_aten = std::nullopt) {
    fusion.addOutput(output);
    SizeOracle oracle(bind(inputs));
    planned = planLayouts(*simplify(fusion, oracle), InputBinder(fusion), oracle,
                          [&](const Expr&) { return std::vector{from_aten}; });
    guards = oracle.guards();
    return planned->outputs().back()->asTensor();
  }

  bool reusable(const std::vector<Given>& inputs) const { return guards.hold(bind(inputs)); }

  TensorView* aten(TensorView* x, bool needs_declared_strides = false) {
    const auto call = std::make_shared<AtenCall>();
    call->needs_declared_strides = needs_declared_strides;
    return fusion.addExpr(AtenOp{call}, {x}, {fusion.makeTensor(x->dtype(), x->shape())});
  }

  static TensorView* traced(TensorView* tensor, const std::vector<Sym>& strides) {
    tensor->declared.strides = strides;
    return tensor;
  }

  const Sym s0 = fusion.makeSize({.min = 2});
  std::unique_ptr<Fusion> planned;
  Guards guards;
};

TEST_F(LayoutsTest, SizesAreBoundFromExtentsAndIntegers) {
  const Sym s1 = fusion.makeSize();
  input({s0, s1 + 1});
  EXPECT_REFUSED(bind({}), "s1 is neither an input nor the extent of one");
  fusion.addInput(fusion.integer(s1));
  const SizeBindings sizes = bind({{{3, 5}, {7, 1}, 8}, {.integer = 4}});
  const InputBinder binder(fusion);
  EXPECT_EQ(valuesAt({s0, s1, binder.stride(0, 0), binder.alignment(0)}, sizes), (Numbers{3, 4, 7, 8}));
}

TEST_F(LayoutsTest, InputsThatDoNotFitAreRefused) {
  TensorView* x = tensorInput(fusion, {s0, 4}, DataType::Float, TensorDescriptor{{true, true}});
  fusion.addOutput(narrow(x, 0, 0, 3));
  EXPECT_NO_THROW(bind({{{3, 4}, {4, 1}}}));
  EXPECT_REFUSED(bind({}), "takes 1 inputs, not 0");
  EXPECT_REFUSED(bind({{{3}, {1}}}), "input 0 (T0) has 1 dimensions, not 2");
  EXPECT_REFUSED(bind({{{3, 5}, {5, 1}}}), "has size 5 in dimension 1, where 4 is expected");
  EXPECT_REFUSED(bind({{{1, 4}, {4, 1}}}), "outside the range");
  EXPECT_REFUSED(bind({{{3, 4}, {5, 1}}}), "input 0 (T0) is declared contiguous in dimension 0");
  EXPECT_REFUSED(bind({{{2, 4}, {4, 1}}}), "3 elements from 0 do not fit in s0; s0 is 2");
}

TEST_F(LayoutsTest, WhatOnlyAtenReadsNeedNotBeAsTraced) {
  fusion.addOutput(aten(traced(input({s0}), {1})));
  fusion.addOutput(copy(traced(input({s0}), {1})));
  EXPECT_EQ(bind({{{9, 9}, {9, 1}}, {{5}, {1}}})[0], 5);
}

TEST_F(LayoutsTest, AContiguousInputIsPlannedForAllSizes) {
  TensorView* y = plan(copy(input({4, 1, s0})), {{{4, 1, 6}, {6, 6, 1}}});
  EXPECT_EQ(y->layout.strides[0], s0);
  EXPECT_TRUE(reusable({{{4, 1, 9}, {9, 77, 1}}}));
  EXPECT_FALSE(reusable({{{4, 1, 9}, {10, 10, 1}}}));
  EXPECT_FALSE(reusable({{{4, 1, 9}, {9, 9, 1}, 4}}));
}

TEST_F(LayoutsTest, AStrideWithAGapIsAValueOfItsOwn) {
  TensorView* y = plan(copy(input({4, s0})), {{{4, 6}, {1, 8}}});
  EXPECT_EQ(planned->inputs()[0]->asTensor()->layout.strides, (Shape{1, InputBinder(fusion).stride(0, 1)}));
  EXPECT_EQ(y->layout.strides, (Shape{1, 4}));
  EXPECT_EQ(y->layout.descriptor.memoryOrder(), (std::vector{1, 0}));
  EXPECT_TRUE(reusable({{{4, 7}, {1, 11}}}));
  EXPECT_FALSE(reusable({{{4, 7}, {2, 11}}}));
}

TEST_F(LayoutsTest, ViewsAliasAndKnowTheirAlignment) {
  TensorView* x = input({3, s0});
  fusion.addOutput(slice(x, 1, 2, std::nullopt));
  TensorView* row = plan(select(x, 0, 1), {{{3, 8}, {8, 1}}});
  const TensorView* columns = planned->outputs()[0]->asTensor();
  EXPECT_EQ(columns->alias->offset, 2);
  EXPECT_EQ(columns->layout.alignment, 8);
  EXPECT_EQ(row->storageOwner(), planned->inputs()[0]);
  EXPECT_EQ(row->layout.alignment, 16);
  EXPECT_TRUE(reusable({{{3, 12}, {12, 1}}}));
  EXPECT_FALSE(reusable({{{3, 10}, {10, 1}}}));
}

TEST_F(LayoutsTest, AReshapeThatStridesCannotExpressOwnsItsMemory) {
  TensorView* flat = reshape(input({s0, 4}), {-1});
  EXPECT_TRUE(plan(flat, {{{3, 4}, {4, 1}}})->alias);
  EXPECT_FALSE(plan(flat, {{{3, 4}, {1, 3}}})->alias);
}

TEST_F(LayoutsTest, AnOutputIsCopiedOnlyIfItLacksItsDeclaredStrides) {
  TensorView* transposed = traced(permute(input({s0, 4}), {1, 0}), {1, 4});
  EXPECT_TRUE(plan(transposed, {{{3, 4}, {4, 1}}})->alias);
  const TensorView* copied = plan(transposed, {{{3, 4}, {1, 3}}});
  EXPECT_FALSE(copied->alias);
  EXPECT_EQ(copied->layout.strides, (Shape{1, 4}));
}

TEST_F(LayoutsTest, AtenResultsHaveTheLayoutThatWasObserved) {
  TensorView* result = traced(aten(input({s0, 4})), {4, 1});
  TensorView* view = slice(result, 1, 0, 2);
  const std::vector<Given> inputs{{{3, 4}, {4, 1}}};
  EXPECT_EQ(plan(view, inputs)->layout.strides, (Shape{4, 1}));
  const TensorView* observed = plan(view, inputs, ObservedLayout{{1, 3}, 4});
  EXPECT_EQ(observed->layout.strides, (Shape{1, s0}));
  EXPECT_EQ(observed->layout.alignment, 4);
  EXPECT_EQ(plan(view, inputs, ObservedLayout{{5, 1}})->layout.strides, (Shape{4, 1}));
}

TEST_F(LayoutsTest, BetweenAtenOpsOnlyThoseThatInsistGetACopy) {
  TensorView* result = traced(aten(input({s0, 4})), {4, 1});
  const auto argument = [&](bool insists) {
    return plan(aten(result, insists), {{{3, 4}, {4, 1}}}, ObservedLayout{{1, 3}})
        ->definition()
        ->tensorInput();
  };
  EXPECT_EQ(argument(false)->layout.strides, (Shape{1, s0}));
  EXPECT_EQ(argument(true)->layout.strides, (Shape{4, 1}));
}

TEST_F(LayoutsTest, ACustomOpGetsACopyOfAnInputWithOtherStrides) {
  TensorView* result = aten(traced(input({s0, 4}), {4, 1}), true);
  const TensorView* as_traced = plan(result, {{{3, 4}, {4, 1}}})->definition()->tensorInput();
  EXPECT_EQ(as_traced, planned->inputs()[0]);
  EXPECT_EQ(plan(result, {{{3, 4}, {1, 3}}})->definition()->tensorInput()->layout.strides, (Shape{4, 1}));
}

TEST_F(LayoutsTest, AScatterTakesOverItsTable) {
  TensorView* base = input({s0, 4});
  TensorView* scattered = traced(scatter(base, 0, indices({1, 4}), fusion.real(0)), {1, s0});
  const TensorView* output = plan(scattered, {{{3, 4}, {4, 1}}, {{1, 4}, {4, 1}}});
  EXPECT_EQ(output->storageOwner(), output->definition()->tensorInput());
  EXPECT_EQ(output->storageOwner()->layout.strides, (Shape{1, s0}));
}

TEST_F(LayoutsTest, AnUpdateHasItsTargetsLayoutUnlessElementsShareAnAddress) {
  TensorView* x = input({s0, 4});
  fusion.addUpdate(x, add(x, x));
  plan(x, {{{3, 4}, {1, 3}}});
  const Update& update = planned->updates()[0];
  EXPECT_EQ(update.value->storageOwner(), update.target);
  EXPECT_EQ(update.value->layout.strides, (Shape{1, s0}));
  EXPECT_REFUSED(plan(x, {{{3, 4}, {0, 1}}}), "share one address");
}

}  // namespace
}  // namespace nvf::reference

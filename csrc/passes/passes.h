// The rewrites between a fusion as it was built and one that can be segmented.
#pragma once

#include <memory>

#include "ir/fusion.h"
#include "symbolic/size_oracle.h"

namespace nvf {

// Settles each Symbolic axis as Broadcast or Iteration, and makes each extent of 0 a constant.
std::unique_ptr<Fusion> concretize(const Fusion& fusion, SizeOracle& oracle);

// Leaves no op that computes from an empty tensor, so that kernels never meet one.
std::unique_ptr<Fusion> removeEmptyOperands(const Fusion& fusion);

// max(x) and sum(exp(x - max(x))) become one reduction, so a softmax needs one pass less.
std::unique_ptr<Fusion> fuseSoftmaxSums(const Fusion& fusion);

// Ragged ops become dense ones on the flat data, gathers, and reductions over windows.
std::unique_ptr<Fusion> lowerRagged(const Fusion& fusion);

// A scatter of one value into each row of a constant becomes a comparison, which fuses with anything.
std::unique_ptr<Fusion> scatterToComparison(const Fusion& fusion);

// A scatter that must add in order, or is faster so, becomes a stable sort of its indices, and a sum of each
// run of equal ones.
std::unique_ptr<Fusion> scatterToRunSum(const Fusion& fusion, SizeOracle& oracle);

// The best k of a long row lie in the k groups with the best extremes, so only those are sorted.
std::unique_ptr<Fusion> selectByGroups(const Fusion& fusion, SizeOracle& oracle);

// Calls of mm and its relatives with few rows or few columns become IR, which a kernel may compute. The size
// of their larger operand must be among `elements`.
std::unique_ptr<Fusion> raiseProducts(const Fusion& fusion, SizeOracle& oracle, Range elements);

// Casts to `dtype` give ±`largest` for all that lies beyond, as some versions of PyTorch do.
std::unique_ptr<Fusion> saturateCasts(const Fusion& fusion, DataType dtype, double largest);
// Or they take all that is nearer to zero than `least` as zero.
std::unique_ptr<Fusion> flushCasts(const Fusion& fusion, DataType dtype, double least);

// The sum of a row in which one element is not zero is that element.
std::unique_ptr<Fusion> simplifyOneHotSums(const Fusion& fusion);

// A reduction over a short contiguous run and over outer axes, as in a channels-last group norm, takes
// the outer axes first. Its reads are then whole vectors.
std::unique_ptr<Fusion> splitInterleavedReductions(const Fusion& fusion, const SizeOracle& oracle);

// A reduction first takes only the axes that another takes of the same data, so that one kernel can do both:
// a weight's gradient beside that of a scale for each sample, or a total beside a norm or a product.
std::unique_ptr<Fusion> alignReductions(const Fusion& fusion, const SizeOracle& oracle);

// A write to part of an updated input, or one of many to a tensor, becomes a scatter into a view of the
// whole, which stores only the new elements.
std::unique_ptr<Fusion> scatterThroughViews(const Fusion& fusion, SizeOracle& oracle);

// Makes each update's value a Cast of a computed tensor, and used by nothing else. That Cast is the
// write to the input, and the segmenter may move or drop it.
std::unique_ptr<Fusion> isolateUpdates(const Fusion& fusion);

// All of the above, but for those on casts. Products are raised only if `products` is given.
std::unique_ptr<Fusion> simplify(const Fusion& fusion, SizeOracle& oracle,
                                 std::optional<Range> products = std::nullopt);

}  // namespace nvf

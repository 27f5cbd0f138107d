// Reductions, with ATen's result types. No axes means all of them.
#pragma once

#include <utility>
#include <vector>

#include "ir/fusion.h"

namespace nvf {

using Dims = std::vector<int64_t>;
using TensorPair = std::pair<TensorView*, TensorView*>;

TensorView* sum(TensorView* x, const Dims& dims, bool keepdim = false,
                std::optional<DataType> dtype = std::nullopt);
TensorView* prod(TensorView* x, const Dims& dims, bool keepdim = false,
                 std::optional<DataType> dtype = std::nullopt);
TensorView* mean(TensorView* x, const Dims& dims, bool keepdim = false,
                 std::optional<DataType> dtype = std::nullopt);
TensorView* amax(TensorView* x, const Dims& dims, bool keepdim = false);
TensorView* amin(TensorView* x, const Dims& dims, bool keepdim = false);
// (variance, mean)
TensorPair varMean(TensorView* x, const Dims& dims, double correction, bool keepdim = false);
// (values, positions). A position is row-major within the reduced axes.
TensorPair maxWithIndex(TensorView* x, const Dims& dims, bool keepdim = false);
TensorPair minWithIndex(TensorView* x, const Dims& dims, bool keepdim = false);

TensorView* softmax(TensorView* x, int64_t dim);

// The bare expression, for passes: `axes` ascend, and `x` has a type of at least 32 bits.
std::vector<TensorView*> reduce(Reduce::Kind kind, TensorView* x, const std::vector<int>& axes);
// The same results, by way of those over the axes `first`. Of the kinds with two results it takes only
// Welford.
std::vector<TensorView*> reduceInTwoStages(const Reduce& whole, TensorView* x, const std::vector<int>& first);

}  // namespace nvf

// Sorts and selections along an axis. Each gives (values, positions). Equal values keep their order, and NaN
// is the largest.
#pragma once

#include "ops/reductions.h"

namespace nvf {

TensorPair sort(TensorView* x, int64_t dim, bool descending = false);
// Always sorted.
TensorPair topk(TensorView* x, const Sym& count, int64_t dim, bool largest = true);
// `rank` counts from 1.
TensorPair kthValue(TensorView* x, const Sym& rank, int64_t dim, bool keepdim = false);
// The lower of two middle values, or the first NaN.
TensorPair median(TensorView* x, int64_t dim, bool keepdim = false);

}  // namespace nvf

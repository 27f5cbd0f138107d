// Ops that move elements without computing any. Negative axes count from the end.
#pragma once

#include <optional>
#include <vector>

#include "ir/fusion.h"

namespace nvf {

// An op that would change nothing returns its input.
TensorView* permute(TensorView* x, const std::vector<int64_t>& order);
// One extent may be -1.
TensorView* reshape(TensorView* x, Shape shape);
TensorView* unsqueeze(TensorView* x, int64_t axis);
TensorView* flip(TensorView* x, int64_t axis);

// The `length` elements at start, start + step, ...
TensorView* narrow(TensorView* x, int64_t axis, const Sym& start, const Sym& length, const Sym& step = 1);
// Bounds wrap and clamp as in Python.
TensorView* slice(TensorView* x, int64_t axis, const std::optional<Sym>& start,
                  const std::optional<Sym>& stop, const Sym& step = 1);
TensorView* select(TensorView* x, int64_t axis, const Sym& index);
// Where a Python slice bound falls on an axis.
Sym sliceBound(const Sym& bound, const Sym& extent);

// Widths are (left, right) pairs from the last axis back, as in torch; negative ones cut.
TensorView* pad(TensorView* x, const std::vector<Sym>& widths, Scalar* value);
TensorView* cat(const std::vector<TensorView*>& pieces, int64_t axis);
// `base` with `source` in place of the elements at start, start + step, ...
TensorView* sliceScatter(TensorView* base, TensorView* source, int64_t axis, const Sym& start,
                         const Sym& step = 1);
TensorView* selectScatter(TensorView* base, TensorView* source, int64_t axis, const Sym& index);

}  // namespace nvf

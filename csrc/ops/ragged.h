// Tensors with a ragged axis. They take pointwise ops, broadcasts, and reductions along any axis.
#pragma once

#include "ir/fusion.h"

namespace nvf {

// Puts (component, ragged) in place of `ragged_dim`, and moves no data. Extents that are negative, or do
// not add up to the dimension, are an error at run time.
TensorView* asNested(TensorView* data, TensorView* extents, int64_t ragged_dim);
// The same from where each component starts, and where the last ends, as torch.nested keeps them.
TensorView* asNestedByOffsets(TensorView* data, TensorView* offsets, int64_t ragged_dim);
// With the components of the ragged tensor `like`.
TensorView* asNestedLike(TensorView* data, const TensorView* like, int64_t ragged_dim);
// The inverse of all three.
TensorView* asFlat(TensorView* nested);
TensorView* offsetsOf(const TensorView* nested);

// Cuts or fills each component to `length`. Without `fill`, the result may only be reduced along that axis.
TensorView* toPadded(TensorView* nested, const Sym& length, Scalar* fill);
// Takes the start of each row of `padded` as a component of a tensor like `like`.
TensorView* fromPadded(TensorView* padded, const TensorView* like);

// Both again, between tensors that have no ragged axis.
TensorView* padComponents(TensorView* data, TensorView* offsets, int axis, const Sym& length, Scalar* fill);
TensorView* unpadComponents(TensorView* padded, TensorView* offsets, int axis, const Sym& total);
Shape unpaddedShape(const TensorView* padded, int axis, const Sym& total);

// The differences of neighbouring offsets.
TensorView* extentsBetween(TensorView* offsets);

}  // namespace nvf

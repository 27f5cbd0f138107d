// Matrix products and attention. Their operands have one floating type, and nothing broadcasts but as stated.
#pragma once

#include "ir/fusion.h"

namespace nvf {

// `left` and `right` are both matrices, or both batches of them. `addend` may be null, and broadcasts.
TensorView* matrixProduct(TensorView* left, TensorView* right, TensorView* addend = nullptr);

// As scaled_dot_product_attention with grouped heads, on 4 axes. `mask` may be null, and broadcasts.
TensorView* attention(TensorView* query, TensorView* key, TensorView* value, TensorView* mask, double scale);

}  // namespace nvf

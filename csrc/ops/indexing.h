// Ops that address a tensor with another. An index out of range is an error at run time.
#pragma once

#include <vector>

#include "ir/fusion.h"

namespace nvf {

TensorView* gather(TensorView* x, int64_t axis, TensorView* index);
TensorView* takeAlongDim(TensorView* x, TensorView* index, int64_t axis);
// The axes of `index` take the place of `axis`, so on axis 0 this is also an embedding.
TensorView* indexSelect(TensorView* x, int64_t axis, TensorView* index);
// NumPy's integer indexing, where a null index is a full slice. Negative indices wrap.
TensorView* index(TensorView* x, const std::vector<TensorView*>& indices);
// The vector `x`, read at an index that is out of range where `wrong`.
TensorView* failingWhere(TensorView* wrong, TensorView* x, const char* complaint);

// Each returns an updated copy of `base`. Without a combination, where indices repeat any one value wins.
TensorView* scatter(TensorView* base, int64_t axis, TensorView* index, Val* source,
                    std::optional<Combination> combination = std::nullopt);
TensorView* indexCopy(TensorView* base, int64_t axis, TensorView* index, TensorView* source,
                      std::optional<Combination> combination = std::nullopt);
TensorView* indexPut(TensorView* base, const std::vector<TensorView*>& indices, TensorView* values,
                     std::optional<Combination> combination = std::nullopt);

// From "sum", "prod", "amax" or "amin".
Combination combinationNamed(const std::string& name, bool in_order);

}  // namespace nvf

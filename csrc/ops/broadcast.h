// Repeating a tensor along new axes and those of extent 1.
#pragma once

#include <string_view>
#include <vector>

#include "ir/fusion.h"

namespace nvf {

// An extent of -1 keeps the input's.
TensorView* expand(TensorView* x, const Shape& shape);
TensorView* expandAs(TensorView* x, const Axes& axes);

IterDomain* broadcastAxis(IterDomain* a, IterDomain* b, std::string_view op);
// The axes of operands broadcast against each other. They belong to no tensor.
Axes broadcastAxes(const std::vector<TensorView*>& operands, std::string_view op);

}  // namespace nvf

// An operand of a product as the copy engine sees it.
#pragma once

#include "scheduler/elements/region.h"
#include "symbolic/size_oracle.h"

namespace nvf {

struct BoxedOperand {
  // Throws a Refusal unless the region finds it in memory, with strides that the engine takes.
  BoxedOperand(const Region& region, TensorView* operand, bool is_left, SizeOracle& oracle);

  TensorView* base;
  Sym offset;     // Like the strides, in elements.
  bool down;      // The depth is not its fastest axis.
  Shape sizes;    // Fastest first, and the batches last: 1 if all are the same.
  Shape strides;  // Of the slower two.

  bool operator==(const BoxedOperand&) const = default;
};

// The input of the region that a tensor is or views, and its place there. Throws a Refusal if there is none.
Alias placeInMemory(const Region& region, TensorView* tensor);

}  // namespace nvf

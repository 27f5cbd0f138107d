// Products that add into one result share its accumulator, as those of a low-rank adapter or of a gradient
// do.
#pragma once

#include "ir/product_call.h"
#include "scheduler/elements/element_graph.h"

namespace nvf {

struct Summand {
  ProductCall call;
  double factor;
};

// If the graph only adds all its leaves, each perhaps times a number, one leaf stands for their sum from now
// on. Returns the others, which the graph no longer needs.
std::vector<Summand> shareSums(ElementGraph& results);

}  // namespace nvf

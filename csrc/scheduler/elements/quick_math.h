// Decides where approximate functions cannot be told from precise ones.
#pragma once

#include "scheduler/elements/element_graph.h"

namespace nvf {

// Marks the results of ops on 16-bit floats, and the steps inside such ops from which only continuous ones
// lead to the result. Their error hides in its rounding. Float32 arithmetic of the user's is never marked.
void markQuickNodes(ElementGraph& graph);

}  // namespace nvf

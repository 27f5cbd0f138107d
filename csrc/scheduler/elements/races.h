// Keeps a kernel from overwriting an input that some of its threads still read.
#pragma once

#include <vector>

#include "scheduler/elements/element_graph.h"

namespace nvf {

// Refuses unless each location that is written in place is read only by the thread that writes it.
void checkInPlaceWrites(const std::vector<ElementGraph>& spaces);

}  // namespace nvf

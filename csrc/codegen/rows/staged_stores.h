// Stores that go through shared memory: to be turned in tiles, or to be combined within the block first.
#pragma once

#include "codegen/rows/emission.h"

namespace nvf {

// At the start of the kernel, and at its end.
void divertStagedStores(Emission& out);
void flushStagedStores(Emission& out);

}  // namespace nvf

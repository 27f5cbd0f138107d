// Orders the writes to updated inputs after all reads of their old values, and removes the copies
// that this makes needless.
#pragma once

#include "segmenter/partition.h"

namespace nvf {

// Before merging.
void orderUpdates(const Fusion& fusion, Partition& partition);

// After merging. A value that one kernel stores both to a temporary and to an input goes to the input
// alone, and later segments read it there.
void storeUpdatesOnce(const Fusion& fusion, Partition& partition);

}  // namespace nvf

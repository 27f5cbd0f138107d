// What a CUDA graph may record, and what it then depends on besides its inputs.
#pragma once

#include "torch_integration/runtime.h"

namespace nvf {

// Whether all that it runs is known to do the same at every replay.
bool isRecordable(const Runtime& runtime);

// Adds the settings by which PyTorch and its libraries choose their kernels.
void appendLibraryFlags(std::vector<int64_t>& key);

}  // namespace nvf

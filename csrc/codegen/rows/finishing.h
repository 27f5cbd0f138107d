// The second kernel of a split reduction.
#pragma once

#include "codegen/elements/indexer.h"
#include "codegen/rows/workspace.h"
#include "scheduler/rows/tiling.h"

namespace nvf {

Kernel lowerFinishing(const std::string& name, KernelContext context, const ElementGraph& graph,
                      const Tiling& tiling, const WorkspaceLayout& workspace);

}  // namespace nvf

// A step with its sizes worked out for one input signature.
#pragma once

#include "torch_integration/runtime.h"
#include "torch_integration/tensors.h"

namespace nvf {

LaunchShape launchShape(const Kernel& kernel, const SizeBindings& sizes);

struct SizedStep {
  struct Launch {
    LaunchShape shape;
    std::vector<uint64_t> arguments;  // Those that depend on sizes alone are filled in.
    std::vector<BoxedTensor> boxed;   // Likewise, for each tensor map.
  };

  SizedStep(const Step& step, const SizeBindings& sizes);

  const Step* step;
  std::vector<Geometry> outputs;
  std::vector<Launch> launches;
  int64_t workspace_bytes;
  int64_t offset;  // Of a view.
};

}  // namespace nvf

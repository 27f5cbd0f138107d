// Compiles a kernel with NVRTC, which needs no GPU.
#pragma once

#include <string>

#include "jit/launch.h"

namespace nvf {

struct Cubin {
  std::string image;          // PTX, with no report, for a GPU that is newer than NVRTC.
  std::string log;            // Warnings, and the report of ptxas.
  KernelResources resources;  // From that report.
};

// `architecture` is as in sm_90. Throws InternalError, with the log, if the kernel does not compile,
// and UserError if NVRTC is not installed.
Cubin compileToCubin(const KernelSource& source, int architecture);

// Everything besides the source that the image depends on.
std::string cubinCompilerIdentity(int architecture);

}  // namespace nvf

// How one kind of target compiles and loads kernels.
#pragma once

#include <memory>
#include <string>

#include "jit/launch.h"
#include "scheduler/device_properties.h"

namespace nvf {

// A kernel's own failure is an InternalError. A missing tool is a UserError.
class Toolchain {
 public:
  virtual ~Toolchain() = default;

  // Everything besides the source that a binary depends on.
  virtual std::string identity() const = 0;

  // Called from several threads at once.
  virtual std::string compile(const KernelSource& source) const = 0;

  virtual std::shared_ptr<const LoadedKernel> load(const std::string& name,
                                                   const std::string& binary) const = 0;
};

// NVRTC compiles, and the driver loads.
std::unique_ptr<Toolchain> makeCudaToolchain(int device_index, const DeviceProperties& properties);
// The host's C++ compiler ($CXX, or c++) compiles, and the dynamic linker loads.
std::unique_ptr<Toolchain> makeEmulatorToolchain(const DeviceProperties& properties);

}  // namespace nvf

// The text of csrc/device, embedded at build time.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "jit/launch.h"

namespace nvf {

struct DeviceLibrary {
  struct File {
    std::string_view name;
    std::string_view text;
  };

  std::span<const File> files;
  std::string_view digest;

  // A whole translation unit: core/, rows/, what the kernel includes, and the kernel. Diagnostics count each
  // one's lines from 1.
  std::string followedBy(const KernelSource& source) const;
};

extern const DeviceLibrary kCudaLibrary;
extern const DeviceLibrary kEmulatorLibrary;  // With host twins in place of the files that hold PTX.

}  // namespace nvf

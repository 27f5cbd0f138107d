// A kernel that the host compiler has made into a shared object, loaded into this process.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "jit/emulator/interface.h"
#include "jit/launch.h"
#include "scheduler/device_properties.h"

namespace nvf::emulator {

class EmulatedKernel final : public LoadedKernel {
 public:
  EmulatedKernel(std::string name, const std::string& shared_object, const DeviceProperties& device);

  // Returns when the kernel has ended. The stream is ignored.
  void launch(const LaunchShape& shape, void** arguments, std::span<const BufferExtent> buffers,
              void* stream) const override;
  TensorMap mapOf(const BoxedTensor& tensor) const override;
  KernelResources resources() const override { return {}; }

 private:
  void checkLimits(const LaunchShape& shape) const;

  std::string name_;
  DeviceProperties device_;
  std::unique_ptr<void, int (*)(void*)> library_;
  const ExportedKernel* exported_ = nullptr;
  mutable std::mutex launching_;  // The shared object knows one machine at a time.
};

}  // namespace nvf::emulator

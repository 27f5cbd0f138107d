// A cubin, loaded on one GPU.
#pragma once

#include <atomic>
#include <string>

#include "jit/cuda_driver.h"
#include "jit/launch.h"

namespace nvf {

// It must outlive any CUDA graph that has captured a launch of it.
class CudaKernel final : public LoadedKernel {
 public:
  CudaKernel(const CudaDriver& driver, CudaDriver::Context context, std::string name,
             const std::string& image, int64_t shared_bytes_per_block);
  ~CudaKernel() override;
  CudaKernel(const CudaKernel&) = delete;
  CudaKernel& operator=(const CudaKernel&) = delete;

  void launch(const LaunchShape& shape, void** arguments, std::span<const BufferExtent> buffers,
              void* stream) const override;
  TensorMap mapOf(const BoxedTensor& tensor) const override;
  KernelResources resources() const override { return resources_; }
  // Whether the device has room for one cluster of such a launch.
  bool fitsCluster(const LaunchShape& shape) const;

 private:
  void raiseLimitsFor(const LaunchShape& shape) const;
  void allow(std::atomic<bool>& allowed, CudaDriver::FunctionAttribute attribute, int value) const;

  const CudaDriver& driver_;
  CudaDriver::Context context_;
  std::string name_;
  int shared_bytes_per_block_;
  CudaDriver::Module module_ = nullptr;
  CudaDriver::Function function_ = nullptr;
  KernelResources resources_;
  mutable std::atomic<bool> allows_large_shared_ = false;
  mutable std::atomic<bool> allows_large_clusters_ = false;
};

}  // namespace nvf

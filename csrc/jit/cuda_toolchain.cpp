#include "jit/compile_to_cubin.h"
#include "jit/cuda_kernel.h"
#include "jit/nvrtc_library.h"
#include "jit/toolchain.h"

namespace nvf {
namespace {

class CudaToolchain final : public Toolchain {
 public:
  CudaToolchain(int device_index, const DeviceProperties& properties)
      : driver_(CudaDriver::get()), properties_(properties), context_(driver_.primaryContext(device_index)) {
    // A cubin runs on any driver of its compiler's major version, or of a later one.
    const int needed = NvrtcLibrary::get().major;
    NVF_CHECK(driver_.version / 1000 >= needed, "the NVIDIA driver supports CUDA ", driver_.version / 1000,
              " but NVRTC is from CUDA ", needed, ". Install a newer driver, or a build of PyTorch for CUDA ",
              driver_.version / 1000, ".");
  }

  std::string identity() const override { return cubinCompilerIdentity(properties_.architecture); }

  std::string compile(const KernelSource& source) const override {
    return compileToCubin(source, properties_.architecture).image;
  }

  std::shared_ptr<const LoadedKernel> load(const std::string& name,
                                           const std::string& binary) const override {
    return std::make_shared<CudaKernel>(driver_, context_, name, binary, properties_.shared_bytes_per_block);
  }

 private:
  const CudaDriver& driver_;
  DeviceProperties properties_;
  CudaDriver::Context context_;
};

}  // namespace

std::unique_ptr<Toolchain> makeCudaToolchain(int device_index, const DeviceProperties& properties) {
  return std::make_unique<CudaToolchain>(device_index, properties);
}

}  // namespace nvf

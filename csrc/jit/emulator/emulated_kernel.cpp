#include "jit/emulator/emulated_kernel.h"

#include <dlfcn.h>

#include <charconv>
#include <limits>
#include <utility>

#include "errors.h"
#include "jit/emulator/grid.h"
#include "jit/environment.h"
#include "jit/temporary_folder.h"

namespace nvf::emulator {
namespace {

constexpr int64_t kParameterByteLimit = 4096;

uint64_t configuredSeed() {
  const std::string text = environmentVariable("NVFUSER_EMULATOR_SEED").value_or("0");
  const char* const end = text.data() + text.size();
  uint64_t seed = 0;
  const std::from_chars_result parsed = std::from_chars(text.data(), end, seed);
  NVF_CHECK(parsed.ec == std::errc() && parsed.ptr == end,
            "NVFUSER_EMULATOR_SEED must be a non-negative integer, not '", text, "'");
  return seed;
}

}  // namespace

EmulatedKernel::EmulatedKernel(std::string name, const std::string& shared_object,
                               const DeviceProperties& device)
    : name_(std::move(name)), device_(device), library_(nullptr, dlclose) {
  // A private copy has its own variables, and cannot change after its checksum was verified.
  const TemporaryFolder folder;
  library_.reset(dlopen(folder.write("kernel.so", shared_object).c_str(), RTLD_NOW | RTLD_LOCAL));
  NVF_ASSERT(library_, "cannot load ", name_, ": ", dlerror());
  exported_ = static_cast<const ExportedKernel*>(dlsym(library_.get(), "nvf_exported_kernel"));
  NVF_ASSERT(exported_ != nullptr, "cannot load ", name_, ": ", dlerror());
}

void EmulatedKernel::checkLimits(const LaunchShape& shape) const {
  const auto require = [&](const char* what, int64_t value, int64_t least, int64_t most, const char* whose) {
    if (value < least || value > most) {
      throw InternalError(concat("kernel ", name_, ": launched with ", value, " ", what, ", but ", whose,
                                 " allows ", least, " to ", most));
    }
  };
  require("blocks", shape.blocks, 1, std::numeric_limits<int>::max(), "the device");
  require("threads", shape.threads, 1, device_.threads_per_block, "the device");
  require("threads", shape.threads, 1, exported_->thread_limit, "NVF_KERNEL");
  require("shared bytes", shape.shared_bytes, 0, device_.shared_bytes_per_block, "the device");
  require("blocks per cluster", shape.blocks_per_cluster, 1, device_.blocks_per_cluster, "the device");
  require("bytes of parameters", exported_->parameter_bytes, 0, kParameterByteLimit, "the device");
  if (shape.blocks % shape.blocks_per_cluster != 0) {
    throw InternalError(concat("kernel ", name_, ": launched with ", shape.blocks,
                               " blocks, which do not divide into clusters of ", shape.blocks_per_cluster));
  }
}

TensorMap EmulatedKernel::mapOf(const BoxedTensor& tensor) const {
  return encodeTensorMap(tensor);
}

void EmulatedKernel::launch(const LaunchShape& shape, void** arguments, std::span<const BufferExtent> buffers,
                            void* /*stream*/) const {
  checkLimits(shape);
  const std::lock_guard lock(launching_);
  Grid(name_, *exported_, shape, arguments, buffers, configuredSeed()).run();
}

}  // namespace nvf::emulator

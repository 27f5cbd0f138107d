#include "jit/cuda_kernel.h"

#include <limits>
#include <utility>

namespace nvf {
namespace {

using Attribute = CudaDriver::FunctionAttribute;

// What a kernel gets without asking for more.
constexpr int64_t kDefaultSharedBytes = 49152;
constexpr int64_t kPortableClusterBlocks = 8;

// Makes a context current. A thread that had none, such as a new autograd thread, keeps it, as it
// would after any call of the CUDA runtime; a thread that had another gets that back.
class ContextScope {
 public:
  ContextScope(const CudaDriver& driver, CudaDriver::Context context) : driver_(driver) {
    CudaDriver::Context current = nullptr;
    driver.check(driver.context_get_current(&current), "find", "the current context");
    if (current != context) {
      driver.check(driver.context_set_current(context), "enter", "the primary context");
      displaced_ = current;
    }
  }
  ~ContextScope() {
    if (displaced_ != nullptr) {
      driver_.context_set_current(displaced_);
    }
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const CudaDriver& driver_;
  CudaDriver::Context displaced_ = nullptr;
};

struct Launch {
  Launch(const LaunchShape& shape, void* stream)
      : config{.grid = {static_cast<unsigned>(shape.blocks), 1, 1},
               .block = {static_cast<unsigned>(shape.threads), 1, 1},
               .shared_bytes = static_cast<unsigned>(shape.shared_bytes),
               .stream = stream,
               .attributes = attributes.data(),
               .attribute_count = 0} {
    using Kind = CudaDriver::LaunchAttribute::Kind;
    if (shape.blocks_per_cluster > 1) {
      attributes.at(config.attribute_count++) = {Kind::ClusterDimensions,
                                                 {static_cast<unsigned>(shape.blocks_per_cluster), 1, 1}};
    }
    if (shape.starts_early) {
      attributes.at(config.attribute_count++) = {Kind::ProgrammaticStreamSerialization, {1}};
    }
  }
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  std::array<CudaDriver::LaunchAttribute, 2> attributes{};
  CudaDriver::LaunchConfig config;
};

}  // namespace

CudaKernel::CudaKernel(const CudaDriver& driver, CudaDriver::Context context, std::string name,
                       const std::string& image, int64_t shared_bytes_per_block)
    : driver_(driver),
      context_(context),
      name_(std::move(name)),
      shared_bytes_per_block_(static_cast<int>(shared_bytes_per_block)) {
  const ContextScope scope(driver, context);
  driver.check(driver.module_load_data(&module_, image.data()), "load", name_);
  try {
    driver.check(driver.module_get_function(&function_, module_, name_.c_str()), "find", name_);
    driver.check(driver.function_get_attribute(&resources_.registers, Attribute::Registers, function_),
                 "describe", name_);
    driver.check(driver.function_get_attribute(&resources_.spilled_bytes, Attribute::LocalBytes, function_),
                 "describe", name_);
  } catch (const InternalError&) {
    driver.module_unload(module_);
    throw;
  }
}

CudaKernel::~CudaKernel() {
  try {
    const ContextScope scope(driver_, context_);
    driver_.module_unload(module_);
  } catch (const InternalError&) {  // NOLINT(bugprone-empty-catch)
    // At exit the driver may have shut down first, and taken the module with it.
  }
}

void CudaKernel::allow(std::atomic<bool>& allowed, Attribute attribute, int value) const {
  // Threads that race here set the same value.
  if (!allowed) {
    driver_.check(driver_.function_set_attribute(function_, attribute, value), "raise a limit of", name_);
    allowed = true;
  }
}

void CudaKernel::raiseLimitsFor(const LaunchShape& shape) const {
  if (shape.shared_bytes > kDefaultSharedBytes) {
    allow(allows_large_shared_, Attribute::DynamicSharedLimit, shared_bytes_per_block_);
  }
  if (shape.blocks_per_cluster > kPortableClusterBlocks) {
    allow(allows_large_clusters_, Attribute::NonPortableClusters, 1);
  }
}

bool CudaKernel::fitsCluster(const LaunchShape& shape) const {
  const ContextScope scope(driver_, context_);
  raiseLimitsFor(shape);
  const Launch launch(shape, nullptr);
  int clusters = 0;
  return driver_.count_active_clusters(&clusters, function_, &launch.config) == 0 && clusters > 0;
}

TensorMap CudaKernel::mapOf(const BoxedTensor& tensor) const {
  // As cuda.h numbers them.
  constexpr int kUInt8 = 0;
  constexpr int kUInt16 = 1;
  constexpr int kNoInterleave = 0;
  constexpr int kSwizzleOf128Bytes = 3;
  constexpr int kFetchesOf256Bytes = 3;
  constexpr int kZerosOutside = 0;
  const std::array<uint32_t, 3> box{BoxedTensor::kRowBytes / tensor.element_bytes, tensor.box_rows, 1};
  const std::array<uint32_t, 3> steps{1, 1, 1};
  const ContextScope scope(driver_, context_);
  TensorMap map{};
  driver_.check(driver_.encode_tensor_map(&map, tensor.element_bytes == 1 ? kUInt8 : kUInt16, box.size(),
                                          tensor.address, tensor.sizes.data(), tensor.strides.data(),
                                          box.data(), steps.data(), kNoInterleave, kSwizzleOf128Bytes,
                                          kFetchesOf256Bytes, kZerosOutside),
                "describe an operand of", name_);
  return map;
}

void CudaKernel::launch(const LaunchShape& shape, void** arguments, std::span<const BufferExtent> /*buffers*/,
                        void* stream) const {
  NVF_ASSERT(shape.blocks <= std::numeric_limits<int>::max(), name_, " has too many blocks: ", shape.blocks);
  const ContextScope scope(driver_, context_);
  raiseLimitsFor(shape);
  const Launch launch(shape, stream);
  const CudaDriver::LaunchConfig& config = launch.config;
  const CudaDriver::Result result =
      config.attribute_count == 0 ? driver_.launch_kernel(function_, config.grid[0], 1, 1, config.block[0], 1,
                                                          1, config.shared_bytes, stream, arguments, nullptr)
                                  : driver_.launch_kernel_ex(&config, function_, arguments, nullptr);
  NVF_ASSERT(result == 0, "the CUDA driver cannot launch ", name_, " with ", shape.blocks, " blocks of ",
             shape.threads, " threads, ", shape.shared_bytes, " shared bytes and clusters of ",
             shape.blocks_per_cluster, ": ", driver_.describe(result));
}

}  // namespace nvf

#include "jit/cuda_driver.h"

#include <map>
#include <mutex>

#include "jit/cuda_kernel.h"

namespace nvf {
namespace {

// A cluster must lie within one group of multiprocessors, and no attribute gives the groups' size: an H100
// takes 16 blocks, a cut-down chip or a MIG slice fewer. So the driver is asked about an empty kernel whose
// blocks each fill a multiprocessor.
int64_t largestCluster(const CudaDriver& driver, int index, const DeviceProperties& device) {
  constexpr const char* kEmptyKernel =
      ".version 7.8\n.target sm_90\n.address_size 64\n.entry empty() { ret; }";
  constexpr int64_t kMostBlocks = 16;
  const CudaKernel kernel(driver, driver.primaryContext(index), "empty", kEmptyKernel,
                          device.shared_bytes_per_block);
  int64_t blocks = kMostBlocks;
  while (blocks > 1 &&
         !kernel.fitsCluster({blocks, device.threads_per_block, device.shared_bytes_per_block, blocks})) {
    blocks /= 2;
  }
  return blocks;
}

}  // namespace

DeviceProperties queryDevice(int index) {
  static std::mutex mutex;
  static std::map<int, DeviceProperties> known;
  const std::scoped_lock lock(mutex);
  if (!known.contains(index)) {
    known[index] = queryDevice(CudaDriver::get(), index);
  }
  return known[index];
}

DeviceProperties queryDevice(const CudaDriver& driver, int index) {
  using Attribute = CudaDriver::DeviceAttribute;
  const CudaDriver::Device device = driver.device(index);
  const auto ask = [&](Attribute attribute) {
    int value = 0;
    driver.check(driver.device_get_attribute(&value, attribute, device), "describe", "the device");
    return value;
  };

  DeviceProperties properties;
  properties.architecture = 10 * ask(Attribute::CapabilityMajor) + ask(Attribute::CapabilityMinor);
  properties.multiprocessors = ask(Attribute::Multiprocessors);
  properties.threads_per_block = ask(Attribute::ThreadsPerBlock);
  properties.threads_per_multiprocessor = ask(Attribute::ThreadsPerMultiprocessor);
  properties.registers_per_multiprocessor = ask(Attribute::RegistersPerMultiprocessor);
  properties.shared_bytes_per_block = ask(Attribute::OptInSharedBytesPerBlock);
  properties.cache_bytes = ask(Attribute::CacheBytes);
  try {
    properties.blocks_per_cluster =
        ask(Attribute::ClusterLaunch) != 0 ? largestCluster(driver, index, properties) : 1;
  } catch (const InternalError&) {
    properties.blocks_per_cluster = 1;  // Every schedule can do without.
  }

  // Graphs keep such launches from CUDA 12.3 on.
  properties.overlaps_kernels = properties.architecture >= 90 && driver.version >= 12030;
  properties.has_warpgroups = properties.architecture == 90;

  // Two transfers a clock, of which a good kernel gets nine tenths. Integrated GPUs may report no clock.
  const double peak = ask(Attribute::MemoryKilohertz) / 1e3 * ask(Attribute::MemoryBusBits) / 8 * 2;
  if (peak > 0) {
    properties.bytes_per_microsecond = 0.9 * peak;
  }
  return properties;
}

}  // namespace nvf

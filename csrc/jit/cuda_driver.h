// The few functions of the CUDA driver that are used, loaded at run time so that importing the
// package needs no GPU. Types and numbers follow the driver's stable binary interface.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "errors.h"
#include "scheduler/device_properties.h"

namespace nvf {

struct CudaDriver {
  using Result = int;  // Zero is success.
  using Device = int;
  using Context = struct OpaqueCudaContext*;
  using Module = struct OpaqueCudaModule*;
  using Function = struct OpaqueCudaFunction*;

  enum class DeviceAttribute {
    ThreadsPerBlock = 1,
    Multiprocessors = 16,
    MemoryKilohertz = 36,
    MemoryBusBits = 37,
    CacheBytes = 38,
    ThreadsPerMultiprocessor = 39,
    CapabilityMajor = 75,
    CapabilityMinor = 76,
    RegistersPerMultiprocessor = 82,
    OptInSharedBytesPerBlock = 97,
    ClusterLaunch = 120,
  };

  enum class FunctionAttribute {
    LocalBytes = 3,
    Registers = 4,
    DynamicSharedLimit = 8,
    NonPortableClusters = 14,
  };

  // A CUlaunchAttribute, with its 64-byte union.
  struct LaunchAttribute {
    enum class Kind { Ignored = 0, ClusterDimensions = 4, ProgrammaticStreamSerialization = 6 };

    Kind kind;
    alignas(8) std::array<unsigned, 16> value{};
  };

  struct LaunchConfig {
    std::array<unsigned, 3> grid;
    std::array<unsigned, 3> block;
    unsigned shared_bytes;
    void* stream;
    const LaunchAttribute* attributes;
    unsigned attribute_count;
  };

  // Initialised. Throws UserError if there is no driver, no GPU, or a driver older than CUDA 12.
  static const CudaDriver& get();
  // The same, from a given library.
  static CudaDriver load(const char* file);

  // The name and the meaning of an error.
  std::string describe(Result result) const;

  // Throws InternalError unless `result` is success.
  void check(Result result, const char* action, std::string_view subject) const {
    NVF_ASSERT(result == 0, "the CUDA driver cannot ", action, " ", subject, ": ", describe(result));
  }

  // Throws UserError if there is no such device.
  Device device(int index) const;

  // Never released: like torch, the kernels use it until the process ends.
  Context primaryContext(int index) const;

  int version = 0;  // 12040 is CUDA 12.4.

  Result (*init)(unsigned flags) = nullptr;
  Result (*driver_get_version)(int*) = nullptr;
  Result (*get_error_name)(Result, const char**) = nullptr;
  Result (*get_error_string)(Result, const char**) = nullptr;
  Result (*device_get)(Device*, int index) = nullptr;
  Result (*device_get_attribute)(int*, DeviceAttribute, Device) = nullptr;
  Result (*primary_context_retain)(Context*, Device) = nullptr;
  Result (*context_get_current)(Context*) = nullptr;
  Result (*context_set_current)(Context) = nullptr;
  Result (*module_load_data)(Module*, const void* image) = nullptr;
  Result (*module_unload)(Module) = nullptr;
  Result (*module_get_function)(Function*, Module, const char* name) = nullptr;
  Result (*function_get_attribute)(int*, FunctionAttribute, Function) = nullptr;
  Result (*function_set_attribute)(Function, FunctionAttribute, int) = nullptr;
  Result (*count_active_clusters)(int*, Function, const LaunchConfig*) = nullptr;
  Result (*encode_tensor_map)(void* map, int type, uint32_t rank, const void* address, const uint64_t* sizes,
                              const uint64_t* strides, const uint32_t* box, const uint32_t* steps,
                              int interleave, int swizzle, int promotion, int fill) = nullptr;
  Result (*launch_kernel)(Function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                          void** arguments, void** extra) = nullptr;
  Result (*launch_kernel_ex)(const LaunchConfig*, Function, void** arguments, void** extra) = nullptr;
};

// Asks the driver. Throws UserError if there is no driver, or no such device.
DeviceProperties queryDevice(int index);
DeviceProperties queryDevice(const CudaDriver& driver, int index);

}  // namespace nvf

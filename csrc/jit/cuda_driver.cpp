#include "jit/cuda_driver.h"

#include <dlfcn.h>

#include "jit/shared_library.h"

namespace nvf {
namespace {

constexpr const char* kDriverAdvice = "Install an NVIDIA driver for CUDA 12 or later (release 525 or later).";

}  // namespace

CudaDriver CudaDriver::load(const char* file) {
  void* const library = dlopen(file, RTLD_LAZY);
  NVF_CHECK(library != nullptr, "cannot load the CUDA driver (", dlerror(), "). ", kDriverAdvice);

  CudaDriver driver;
  bindFunction(driver.driver_get_version, library, "cuDriverGetVersion", kDriverAdvice);
  NVF_CHECK(driver.driver_get_version(&driver.version) == 0 && driver.version >= 12000,
            "the CUDA driver is too old, or a stub. ", kDriverAdvice);
  bindFunction(driver.init, library, "cuInit", kDriverAdvice);
  bindFunction(driver.get_error_name, library, "cuGetErrorName", kDriverAdvice);
  bindFunction(driver.get_error_string, library, "cuGetErrorString", kDriverAdvice);
  bindFunction(driver.device_get, library, "cuDeviceGet", kDriverAdvice);
  bindFunction(driver.device_get_attribute, library, "cuDeviceGetAttribute", kDriverAdvice);
  bindFunction(driver.primary_context_retain, library, "cuDevicePrimaryCtxRetain", kDriverAdvice);
  bindFunction(driver.context_get_current, library, "cuCtxGetCurrent", kDriverAdvice);
  bindFunction(driver.context_set_current, library, "cuCtxSetCurrent", kDriverAdvice);
  bindFunction(driver.module_load_data, library, "cuModuleLoadData", kDriverAdvice);
  bindFunction(driver.module_unload, library, "cuModuleUnload", kDriverAdvice);
  bindFunction(driver.module_get_function, library, "cuModuleGetFunction", kDriverAdvice);
  bindFunction(driver.function_get_attribute, library, "cuFuncGetAttribute", kDriverAdvice);
  bindFunction(driver.function_set_attribute, library, "cuFuncSetAttribute", kDriverAdvice);
  bindFunction(driver.count_active_clusters, library, "cuOccupancyMaxActiveClusters", kDriverAdvice);
  bindFunction(driver.encode_tensor_map, library, "cuTensorMapEncodeTiled", kDriverAdvice);
  bindFunction(driver.launch_kernel, library, "cuLaunchKernel", kDriverAdvice);
  bindFunction(driver.launch_kernel_ex, library, "cuLaunchKernelEx", kDriverAdvice);

  const CudaDriver::Result result = driver.init(0);
  NVF_CHECK(result == 0, "the CUDA driver does not start: ", driver.describe(result));
  return driver;
}

const CudaDriver& CudaDriver::get() {
  static const CudaDriver kDriver = load("libcuda.so.1");
  return kDriver;
}

std::string CudaDriver::describe(Result result) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  return get_error_name(result, &name) == 0 && get_error_string(result, &meaning) == 0
             ? concat(name, " (", meaning, ")")
             : concat("error ", result);
}

CudaDriver::Device CudaDriver::device(int index) const {
  Device handle = 0;
  const Result result = device_get(&handle, index);
  NVF_CHECK(result == 0, "cannot use CUDA device ", index, ": ", describe(result));
  return handle;
}

CudaDriver::Context CudaDriver::primaryContext(int index) const {
  Context context = nullptr;
  check(primary_context_retain(&context, device(index)), "open", "the primary context");
  return context;
}

}  // namespace nvf

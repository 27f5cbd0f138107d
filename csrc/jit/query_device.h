// Describes a real GPU.
#pragma once

#include "jit/cuda_driver.h"
#include "scheduler/device_properties.h"

namespace nvf {

// Asks the driver. Throws UserError if there is no driver, or no such device.
DeviceProperties queryDevice(int index);
DeviceProperties queryDevice(const CudaDriver& driver, int index);

}  // namespace nvf

# The target LibTorch::cuda: torch's CUDA libraries, and the CUDA runtime that their headers use.
# The driver and NVRTC are loaded at run time, never linked.

cmake_path(GET TORCH_ROOT PARENT_PATH site_packages)
file(GLOB wheel_includes ${site_packages}/nvidia/*/include)
file(GLOB wheel_libraries ${site_packages}/nvidia/*/lib)

set(toolkits $ENV{CUDA_HOME} $ENV{CUDA_PATH})
find_program(NVF_NVCC nvcc)
if(NVF_NVCC)
  cmake_path(GET NVF_NVCC PARENT_PATH nvcc_directory)
  list(APPEND toolkits ${nvcc_directory}/..)
endif()
list(APPEND toolkits /usr/local/cuda)

# The wheels that torch depends on come first, since they hold the very version it was built with. They
# lack the crt/ headers, which any toolkit has, and Triton too.
string(REGEX MATCH "^[0-9]+" cuda_major ${TORCH_CUDA_VERSION})
find_path(cuda_runtime_include cuda_runtime_api.h NO_CACHE
  HINTS ${wheel_includes} ${toolkits} PATH_SUFFIXES include)
find_path(cuda_crt_include crt/host_defines.h NO_CACHE
  HINTS ${wheel_includes} ${toolkits} ${site_packages}/triton/backends/nvidia PATH_SUFFIXES include)
find_library(cuda_runtime_library libcudart.so.${cuda_major} NO_CACHE
  HINTS ${wheel_libraries} ${toolkits} PATH_SUFFIXES lib64 lib)
if(NOT cuda_runtime_include OR NOT cuda_crt_include OR NOT cuda_runtime_library)
  message(FATAL_ERROR
    "torch ${TORCH_VERSION} is a CUDA build, but the headers and runtime of CUDA ${cuda_major} were not "
    "found. Install the CUDA Toolkit ${TORCH_CUDA_VERSION} and point CUDA_HOME at it, or build without "
    "GPU support by setting CMAKE_ARGS=-DNVF_WITH_CUDA=OFF.")
endif()
message(STATUS "Found CUDA headers: ${cuda_runtime_include}")

add_library(LibTorch::cuda INTERFACE IMPORTED)
target_include_directories(LibTorch::cuda INTERFACE
  ${cuda_runtime_include} ${wheel_includes} ${cuda_crt_include})
link_torch_libraries(LibTorch::cuda torch_cuda c10_cuda)
target_link_libraries(LibTorch::cuda INTERFACE ${cuda_runtime_library} LibTorch::cpu)

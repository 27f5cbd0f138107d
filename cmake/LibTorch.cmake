# Describes the torch that Python_EXECUTABLE imports. find_package(Torch) would demand nvcc.
#
# Targets:   LibTorch::cpu, LibTorch::python
# Function:  link_torch_libraries(target name...)
# Variables: TORCH_ROOT, TORCH_VERSION, TORCH_CUDA_VERSION (empty unless torch is a CUDA build)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c [[
import torch
abi = int(torch.compiled_with_cxx11_abi())
print(torch.__path__[0], torch.__version__, torch.version.cuda or "", abi, sep=";", end="")
]]
  OUTPUT_VARIABLE torch_facts ERROR_VARIABLE torch_error RESULT_VARIABLE torch_failed)
if(torch_failed)
  message(FATAL_ERROR
    "${Python_EXECUTABLE} cannot import torch. Choose an interpreter with -DPython_EXECUTABLE=..., or "
    "build the compiler alone with -DNVF_WITH_TORCH=OFF.\n${torch_error}")
endif()
list(POP_FRONT torch_facts TORCH_ROOT TORCH_VERSION TORCH_CUDA_VERSION torch_cxx11_abi)
message(STATUS "Found torch ${TORCH_VERSION}: ${TORCH_ROOT}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${TORCH_ROOT}/version.py)

# conda keeps torch's headers in the environment's prefix.
set(torch_include ${TORCH_ROOT}/include)
if(NOT EXISTS ${torch_include}/ATen)
  cmake_path(SET torch_include NORMALIZE ${TORCH_ROOT}/../../../../include)
endif()
if(NOT EXISTS ${torch_include}/ATen)
  message(FATAL_ERROR "This PyTorch has no C++ headers. On Debian or Ubuntu: sudo apt-get install libtorch-dev")
endif()

# conda's are symbolic links, and a library finds its own dependencies beside the path that it was opened by.
function(link_torch_libraries target)
  foreach(name ${ARGN})
    file(REAL_PATH ${TORCH_ROOT}/lib/lib${name}.so library)
    target_link_libraries(${target} INTERFACE ${library})
  endforeach()
endfunction()

# The headers of an imported target are system headers, so their warnings stay quiet.
add_library(LibTorch::cpu INTERFACE IMPORTED)
target_include_directories(LibTorch::cpu INTERFACE ${torch_include} ${torch_include}/torch/csrc/api/include)
target_compile_definitions(LibTorch::cpu INTERFACE _GLIBCXX_USE_CXX11_ABI=${torch_cxx11_abi})
link_torch_libraries(LibTorch::cpu torch_cpu c10)
# torch may need a newer libstdc++ than the compiler's, and then brings it for the loader to find.
target_link_options(LibTorch::cpu INTERFACE LINKER:--allow-shlib-undefined)

add_library(LibTorch::python INTERFACE IMPORTED)
link_torch_libraries(LibTorch::python torch_python)
target_link_libraries(LibTorch::python INTERFACE LibTorch::cpu)
# Types cross between two extensions only if their pybind11 matches, so torch's own copy comes first.
if(NOT EXISTS ${torch_include}/pybind11)
  find_package(pybind11 CONFIG REQUIRED HINTS ${TORCH_ROOT}/../pybind11)
  target_link_libraries(LibTorch::python INTERFACE pybind11::headers)
endif()
# torch's headers include fmt's, which a distribution's PyTorch leaves to the system.
if(NOT EXISTS ${torch_include}/fmt)
  find_path(FMT_INCLUDE_DIR fmt/format.h)
  if(NOT FMT_INCLUDE_DIR)
    message(FATAL_ERROR
      "This PyTorch needs the headers of fmt, and has none. On Debian or Ubuntu: sudo apt-get install libfmt-dev")
  endif()
  target_include_directories(LibTorch::python INTERFACE ${FMT_INCLUDE_DIR})
endif()

cmake_minimum_required(VERSION 3.22)
project(nvfuser_backend LANGUAGES CXX)

option(NVF_WITH_TORCH "Build the LibTorch integration and the Python extension" ON)
option(NVF_WITH_CUDA "Use torch's CUDA runtime, if torch has one" ON)
option(NVF_BUILD_TESTS "Build the C++ tests" ON)
option(NVF_WERROR "Treat compiler warnings as errors" OFF)
option(NVF_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
set(NVF_EXTENSION_DIR "${PROJECT_SOURCE_DIR}/backend/nvfuser_backend" CACHE PATH
    "Where the Python extension is written")

include(cmake/CompilerSettings.cmake)

# The compiler. It knows neither torch nor Python.
find_package(Threads REQUIRED)
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS csrc/*.cpp)
add_library(nvfuser_core STATIC ${core_sources})
target_include_directories(nvfuser_core PUBLIC csrc)
target_link_libraries(nvfuser_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(nvfuser_core PRIVATE ${NVF_STANDARD_HEADERS})
add_subdirectory(csrc/jit)

if(NVF_WITH_TORCH)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  include(cmake/LibTorch.cmake)

  file(GLOB torch_sources CONFIGURE_DEPENDS torch_integration/*.cpp)
  add_library(nvfuser_torch STATIC ${torch_sources})
  target_include_directories(nvfuser_torch PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(nvfuser_torch PUBLIC nvfuser_core LibTorch::cpu)
  target_precompile_headers(nvfuser_torch PRIVATE
    ${NVF_STANDARD_HEADERS} <ATen/ATen.h> <ATen/core/dispatch/Dispatcher.h>)

  if(NVF_WITH_CUDA AND TORCH_CUDA_VERSION)
    include(cmake/LibTorchCuda.cmake)
    # A target of its own, so that no other file can include a CUDA header.
    add_library(nvfuser_torch_cuda OBJECT torch_integration/cuda/with_cuda.cpp
                                          torch_integration/cuda/cuda_graph.cpp)
    target_include_directories(nvfuser_torch_cuda PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(nvfuser_torch_cuda PRIVATE nvfuser_core LibTorch::cuda)
    target_link_libraries(nvfuser_torch PRIVATE nvfuser_torch_cuda)
  else()
    target_sources(nvfuser_torch PRIVATE torch_integration/cuda/without_cuda.cpp)
  endif()

  file(GLOB binding_sources CONFIGURE_DEPENDS torch_integration/python/*.cpp)
  Python_add_library(_C MODULE WITH_SOABI ${binding_sources})
  target_link_libraries(_C PRIVATE nvfuser_torch LibTorch::python)
  # Only once the extension is linked, so that a build that stops early claims nothing.
  file(CONFIGURE OUTPUT _built_for.py CONTENT "TORCH_VERSION = \"${TORCH_VERSION}\"\n")
  add_custom_command(TARGET _C POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_BINARY_DIR}/_built_for.py ${NVF_EXTENSION_DIR})
  set_property(TARGET _C APPEND PROPERTY LINK_DEPENDS ${PROJECT_BINARY_DIR}/_built_for.py)
  target_precompile_headers(_C REUSE_FROM nvfuser_torch)
  # As one unit, since each file would spend most of its time on the same templates of pybind11.
  set_target_properties(_C PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 LIBRARY_OUTPUT_DIRECTORY ${NVF_EXTENSION_DIR})

  add_executable(rms_norm EXCLUDE_FROM_ALL examples/rms_norm.cpp)
  target_link_libraries(rms_norm PRIVATE nvfuser_torch)
  # With the library's -fPIC in place of -fPIE, its precompiled header fits.
  set_target_properties(rms_norm PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(rms_norm PRIVATE -fPIC)
  target_precompile_headers(rms_norm REUSE_FROM nvfuser_torch)
endif()

if(NVF_BUILD_TESTS)
  find_package(GTest CONFIG REQUIRED)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(nvfuser_tests ${test_sources})
  target_include_directories(nvfuser_tests PRIVATE tests/cpp)
  target_link_libraries(nvfuser_tests PRIVATE nvfuser_core GTest::gmock_main)
  # Optimising GoogleTest's macros takes longer than running the tests.
  target_compile_options(nvfuser_tests PRIVATE -O0)
  target_precompile_headers(nvfuser_tests PRIVATE ${NVF_STANDARD_HEADERS} <gmock/gmock.h> <gtest/gtest.h>)

  enable_testing()
  include(GoogleTest)
  gtest_discover_tests(nvfuser_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  if(NVF_WITH_TORCH)
    add_dependencies(nvfuser_tests rms_norm)
    add_test(NAME Examples.RmsNorm COMMAND rms_norm)
    set_tests_properties(Examples.RmsNorm PROPERTIES
      PASS_REGULAR_EXPRESSION "21 rows agree.*InnerPersistent" ENVIRONMENT NVFUSER_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
  endif()
endif()

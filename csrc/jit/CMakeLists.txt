# Adds the text that kernels are compiled against to nvfuser_core.

file(GLOB library_files CONFIGURE_DEPENDS ../device/*/*.cuh emulator/*.cuh emulator/interface.h)

set(embedded ${CMAKE_CURRENT_BINARY_DIR}/device_files.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_device_library.cmake
  DEPENDS ${library_files} embed_device_library.cmake
  COMMENT "Embedding the device library"
  VERBATIM)

# A target of its own, because a generated file's rule is visible only in this directory.
add_library(nvfuser_device_library OBJECT ${embedded})
target_include_directories(nvfuser_device_library PRIVATE ..)
target_compile_features(nvfuser_device_library PRIVATE cxx_std_20)
set_target_properties(nvfuser_device_library PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

target_sources(nvfuser_core PRIVATE $<TARGET_OBJECTS:nvfuser_device_library>)

// The few functions of NVRTC that are used, loaded at run time so that building needs no CUDA Toolkit.
#pragma once

#include <cstddef>
#include <vector>

namespace nvf {

struct NvrtcLibrary {
  using Result = int;  // Zero is success.
  using Program = struct OpaqueNvrtcProgram*;

  // Throws UserError if NVRTC is not installed.
  static const NvrtcLibrary& get();
  // The same, from the first library that is found under one of these names.
  static NvrtcLibrary load(const std::vector<const char*>& names);

  bool isAtLeast(int wanted_major, int wanted_minor) const {
    return major != wanted_major ? major > wanted_major : minor >= wanted_minor;
  }

  int major = 0;
  int minor = 0;
  std::vector<int> architectures;  // Those that it compiles for, ascending.

  Result (*version)(int* major, int* minor) = nullptr;
  const char* (*get_error_string)(Result) = nullptr;
  Result (*create_program)(Program*, const char* text, const char* name, int header_count,
                           const char* const* headers, const char* const* header_names) = nullptr;
  Result (*destroy_program)(Program*) = nullptr;
  Result (*compile_program)(Program, int option_count, const char* const* options) = nullptr;
  Result (*get_program_log_size)(Program, size_t*) = nullptr;
  Result (*get_program_log)(Program, char*) = nullptr;
  Result (*get_cubin_size)(Program, size_t*) = nullptr;
  Result (*get_cubin)(Program, char*) = nullptr;
  Result (*get_ptx_size)(Program, size_t*) = nullptr;
  Result (*get_ptx)(Program, char*) = nullptr;
};

}  // namespace nvf

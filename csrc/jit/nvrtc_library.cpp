#include "jit/nvrtc_library.h"

#include <dlfcn.h>

#include <array>
#include <climits>
#include <filesystem>
#include <vector>

#include "jit/environment.h"
#include "jit/shared_library.h"

namespace nvf {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNvrtcAdvice =
    "Install a CUDA 12 or 13 build of PyTorch, which brings NVRTC; or `pip install nvidia-cuda-nvrtc` "
    "(nvidia-cuda-nvrtc-cu12 for CUDA 12); or set CUDA_HOME to a CUDA Toolkit.";

// Empty if `library` is null.
fs::path folderOf(void* library) {
  std::array<char, PATH_MAX> folder{};
  return library != nullptr && dlinfo(library, RTLD_DI_ORIGIN, folder.data()) == 0 ? folder.data() : "";
}

// Torch's own NVRTC comes first: it is the one most likely to suit the driver.
std::vector<fs::path> searchFolders() {
  std::vector<fs::path> folders;
  if (const fs::path torch = folderOf(dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD)); !torch.empty()) {
    folders = {torch / "../../nvidia/cu13/lib", torch / "../../nvidia/cuda_nvrtc/lib", torch};
  }
  if (const auto toolkit = environmentPath("CUDA_HOME")) {
    folders.emplace_back(*toolkit + "/lib64");
  }
  folders.emplace_back();  // The dynamic linker's own search.
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

void* openNvrtc(const std::vector<const char*>& names) {
  for (const char* name : names) {
    if (void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {
      return library;
    }
  }
  for (const fs::path& folder : searchFolders()) {
    for (const char* name : names) {
      if (void* library = dlopen((folder / name).c_str(), RTLD_LAZY)) {
        return library;
      }
    }
  }
  throw UserError(concat("cannot find NVRTC (", join(names, " or "), "). ", kNvrtcAdvice));
}

std::vector<int> architecturesOf(void* library) {
  NvrtcLibrary::Result (*get_count)(int*) = nullptr;
  NvrtcLibrary::Result (*get_list)(int*) = nullptr;
  bindFunction(get_count, library, "nvrtcGetNumSupportedArchs", kNvrtcAdvice);
  bindFunction(get_list, library, "nvrtcGetSupportedArchs", kNvrtcAdvice);
  int count = 0;
  get_count(&count);
  std::vector<int> architectures(count);
  NVF_CHECK(count > 0 && get_list(architectures.data()) == 0, "NVRTC lists no architecture. ", kNvrtcAdvice);
  return architectures;
}

}  // namespace

NvrtcLibrary NvrtcLibrary::load(const std::vector<const char*>& names) {
  void* const library = openNvrtc(names);
  NvrtcLibrary nvrtc;
  bindFunction(nvrtc.version, library, "nvrtcVersion", kNvrtcAdvice);
  bindFunction(nvrtc.get_error_string, library, "nvrtcGetErrorString", kNvrtcAdvice);
  bindFunction(nvrtc.create_program, library, "nvrtcCreateProgram", kNvrtcAdvice);
  bindFunction(nvrtc.destroy_program, library, "nvrtcDestroyProgram", kNvrtcAdvice);
  bindFunction(nvrtc.compile_program, library, "nvrtcCompileProgram", kNvrtcAdvice);
  bindFunction(nvrtc.get_program_log_size, library, "nvrtcGetProgramLogSize", kNvrtcAdvice);
  bindFunction(nvrtc.get_program_log, library, "nvrtcGetProgramLog", kNvrtcAdvice);
  bindFunction(nvrtc.get_cubin_size, library, "nvrtcGetCUBINSize", kNvrtcAdvice);
  bindFunction(nvrtc.get_cubin, library, "nvrtcGetCUBIN", kNvrtcAdvice);
  bindFunction(nvrtc.get_ptx_size, library, "nvrtcGetPTXSize", kNvrtcAdvice);
  bindFunction(nvrtc.get_ptx, library, "nvrtcGetPTX", kNvrtcAdvice);
  nvrtc.architectures = architecturesOf(library);
  NVF_CHECK(nvrtc.version(&nvrtc.major, &nvrtc.minor) == 0, "NVRTC does not report its version. ",
            kNvrtcAdvice);

  // NVRTC opens this by its bare name, which in a pip package works only if it is loaded already.
  const std::string builtins = concat("libnvrtc-builtins.so.", nvrtc.major, ".", nvrtc.minor);
  NVF_CHECK(dlopen((folderOf(library) / builtins).c_str(), RTLD_LAZY) || dlopen(builtins.c_str(), RTLD_LAZY),
            "cannot find ", builtins, ", which NVRTC needs. ", kNvrtcAdvice);
  return nvrtc;
}

const NvrtcLibrary& NvrtcLibrary::get() {
  static const NvrtcLibrary kLibrary = load({"libnvrtc.so.13", "libnvrtc.so.12"});
  return kLibrary;
}

}  // namespace nvf

#include "jit/temporary_folder.h"

#include <ftw.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "errors.h"
#include "jit/environment.h"

namespace nvf {

TemporaryFolder::TemporaryFolder() {
  const std::string parent = environmentPath("TMPDIR").value_or("/tmp");
  std::string pattern = parent + "/nvfuser-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    const std::string reason = std::generic_category().message(errno);
    throw UserError(
        concat("cannot make a folder in ", parent, ": ", reason, ". Set TMPDIR to a writable one."));
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  // Not std::filesystem::remove_all: libtorch exports a copy that crashes, and the loader may pick it.
  constexpr int kOpenFolders = 8;
  const auto remove = [](const char* entry, const struct stat*, int, FTW*) { return std::remove(entry); };
  nftw(path_.c_str(), remove, kOpenFolders, FTW_DEPTH | FTW_PHYS);
}

std::filesystem::path TemporaryFolder::write(const std::string& name, std::string_view bytes) const {
  std::ofstream file(path_ / name, std::ios::binary);
  NVF_ASSERT(file << bytes << std::flush, "cannot write ", path_ / name);
  return path_ / name;
}

std::string TemporaryFolder::read(const std::string& name) const {
  const std::ifstream file(path_ / name, std::ios::binary);
  NVF_ASSERT(file, "cannot read ", path_ / name);
  return concat(file.rdbuf());
}

}  // namespace nvf

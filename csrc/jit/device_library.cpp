#include "jit/device_library.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "errors.h"

namespace nvf {
namespace {

// Appends the file, once, after those that it includes.
void append(const DeviceLibrary& library, const DeviceLibrary::File& file, std::set<std::string_view>& seen,
            std::string& unit) {
  constexpr std::string_view kInclude = "#include \"";
  if (!seen.insert(file.name).second) {
    return;
  }
  std::string body = concat("#line 1 \"", file.name, "\"\n");
  std::istringstream lines{std::string(file.text)};
  for (std::string line; std::getline(lines, line); body += '\n') {
    if (line.starts_with(kInclude)) {
      const std::string name = line.substr(kInclude.size(), line.rfind('"') - kInclude.size());
      const auto included = std::ranges::find(library.files, name, &DeviceLibrary::File::name);
      NVF_ASSERT(included != library.files.end(), "the device library has no ", name);
      append(library, *included, seen, unit);
    } else if (line != "#pragma once") {
      body += line;
    }
  }
  unit += body;
}

}  // namespace

std::string DeviceLibrary::followedBy(const KernelSource& source) const {
  std::set<std::string_view> seen;
  std::string unit;
  for (const File& file : files) {
    if (file.name.starts_with("core/") || file.name.starts_with("rows/")) {
      append(*this, file, seen, unit);
    }
  }
  const std::string name = source.name + ".cu";
  append(*this, {name, source.text}, seen, unit);
  return unit;
}

}  // namespace nvf

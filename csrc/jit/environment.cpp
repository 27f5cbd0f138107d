#include "jit/environment.h"

#include <glob.h>

#include <cstdlib>

namespace nvf {

std::optional<std::string> environmentVariable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::optional<std::string> environmentPath(const char* name) {
  std::optional<std::string> path = environmentVariable(name);
  if (path && path->starts_with('~')) {
    const std::string owner = path->substr(0, path->find('/'));
    glob_t home{};
    if (glob(owner.c_str(), GLOB_TILDE, nullptr, &home) == 0) {
      path->replace(0, owner.size(), home.gl_pathv[0]);
    }
    globfree(&home);
  }
  return path;
}

}  // namespace nvf

// Environment variables.
#pragma once

#include <optional>
#include <string>

namespace nvf {

// An empty variable counts as unset.
std::optional<std::string> environmentVariable(const char* name);

// The same for one that starts with a path. No shell has seen a `~` that was quoted or set from Python.
std::optional<std::string> environmentPath(const char* name);

}  // namespace nvf

// Builds strings from anything that prints.
#pragma once

#include <sstream>
#include <string>

namespace nvf {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  ((text << parts), ...);
  return text.str();
}

template <typename Range, typename Show>
std::string join(const Range& items, const char* separator, const Show& show) {
  std::ostringstream text;
  const char* before = "";
  for (const auto& item : items) {
    text << before << show(item);
    before = separator;
  }
  return text.str();
}

template <typename Range>
std::string join(const Range& items, const char* separator = ", ") {
  return join(items, separator, [](const auto& item) { return item; });
}

}  // namespace nvf

// SHA-256, for the caches' keys and for checking what the disk returns.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace nvf {

constexpr size_t kDigestLength = 64;

// In hexadecimal.
std::string sha256(std::string_view bytes);

// Covers where each part ends, so that ("ab", "c") and ("a", "bc") differ.
std::string digestOf(std::initializer_list<std::string_view> parts);

}  // namespace nvf

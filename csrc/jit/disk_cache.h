// Compiled kernels on disk, shared by all of one user's processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace nvf {

// Never fails: with a folder that is missing, full, read-only or somebody else's, it merely misses.
// A key is any text. Safe to use from several threads at once.
class DiskCache {
 public:
  static constexpr int64_t kDefaultCapacity = int64_t{256} << 20;

  // NVFUSER_CACHE_DIR, or nvfuser_backend in the user's cache folder. Empty if there is neither.
  static std::filesystem::path configuredRoot();

  // Entries go in a private subfolder, so the user's own files in `root` are never touched.
  explicit DiskCache(const std::filesystem::path& root, int64_t capacity_bytes = kDefaultCapacity);
  ~DiskCache();
  DiskCache(const DiskCache&) = delete;
  DiskCache& operator=(const DiskCache&) = delete;

  std::optional<std::string> read(const std::string& key) const;
  void write(const std::string& key, std::string_view payload) const;

  // Removes the entries that were used longest ago, until the rest fit.
  void trim() const { trimTo(capacity_bytes_); }
  void clear() const { trimTo(-1); }

  struct Usage {
    int64_t entries = 0;
    int64_t bytes = 0;
  };
  // Nothing if there is no usable folder.
  std::optional<Usage> usage() const;

 private:
  void trimTo(int64_t most_bytes) const;

  // Files are reached through the descriptor whose owner was checked, never again by path.
  // It is -1 if there is no usable folder, which makes every system call fail.
  int folder_;
  int64_t capacity_bytes_;
};

}  // namespace nvf

// What tuning has chosen: in memory, then on disk beside the kernels.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

namespace nvf {

// Safe to use from several threads at once.
class ChoiceCache {
 public:
  std::optional<std::string> find(const std::string& key);
  void keep(const std::string& key, const std::string& choice);

  void useDisk(bool uses) { uses_disk_ = uses; }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::string> choices_;
  std::atomic<bool> uses_disk_ = true;
};

}  // namespace nvf

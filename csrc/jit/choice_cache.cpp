#include "jit/choice_cache.h"

#include "jit/disk_cache.h"

namespace nvf {

std::optional<std::string> ChoiceCache::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = choices_.find(key); known != choices_.end()) {
    return known->second;
  }
  std::optional<std::string> choice =
      uses_disk_ ? DiskCache(DiskCache::configuredRoot()).read(key) : std::nullopt;
  if (choice) {
    choices_[key] = *choice;
  }
  return choice;
}

void ChoiceCache::keep(const std::string& key, const std::string& choice) {
  const std::scoped_lock lock(mutex_);
  choices_[key] = choice;
  if (uses_disk_) {
    DiskCache(DiskCache::configuredRoot()).write(key, choice);
  }
}

}  // namespace nvf

#include "jit/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <iomanip>
#include <random>
#include <tuple>
#include <vector>

#include "errors.h"
#include "jit/environment.h"

namespace nvf {
namespace {

constexpr int kHashDigits = 16;

// It only spreads entries over files and notices damage. Keys are told apart by their whole text.
std::string hashOf(std::string_view bytes) {
  return concat(std::hex, std::setfill('0'), std::setw(kHashDigits), std::hash<std::string_view>()(bytes));
}

// An entry is the payload's hash, this, and the payload.
std::string headerOf(const std::string& key) {
  return concat(" nvfuser_backend kernel 2 ", key.size(), " ", key);
}

// Entries are code that will be run, so nobody else may have had a chance to write them.
bool isTrusted(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

int openPrivateFolder(const std::filesystem::path& path) {
  std::filesystem::path partial;
  for (const auto& component : path) {
    partial /= component;
    mkdir(partial.c_str(), S_IRWXU);
  }
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (folder < 0) {
    return -1;
  }
  struct stat status {};
  if (fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
      ((status.st_mode & (S_IRWXG | S_IRWXO)) == 0 || fchmod(folder, status.st_mode & S_IRWXU) == 0)) {
    return folder;
  }
  close(folder);
  return -1;
}

struct Entry {
  std::string name;
  int64_t bytes;
  timespec last_use;
};

std::vector<Entry> listEntries(int folder) {
  std::vector<Entry> entries;
  const int descriptor = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR* const listing = descriptor < 0 ? nullptr : fdopendir(descriptor);
  if (listing == nullptr) {
    return entries;
  }
  while (const dirent* item = readdir(listing)) {
    // Also matches the drafts that killed processes have left, and other versions' entries.
    const std::string name = item->d_name;
    const bool is_ours = std::min(name.find_first_not_of("0123456789abcdef"), name.size()) >= kHashDigits;
    struct stat status {};
    if (is_ours && fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
      entries.push_back({name, status.st_size, status.st_mtim});
    }
  }
  closedir(listing);
  return entries;
}

}  // namespace

std::filesystem::path DiskCache::configuredRoot() {
  if (const auto root = environmentPath("NVFUSER_CACHE_DIR")) {
    return *root;
  }
  if (const auto caches = environmentPath("XDG_CACHE_HOME")) {
    return *caches + "/nvfuser_backend";
  }
  if (const auto home = environmentVariable("HOME")) {
    return *home + "/.cache/nvfuser_backend";
  }
  return {};
}

DiskCache::DiskCache(const std::filesystem::path& root, int64_t capacity_bytes)
    : folder_(root.empty() ? -1 : openPrivateFolder(root / "kernels")), capacity_bytes_(capacity_bytes) {}

DiskCache::~DiskCache() {
  if (folder_ >= 0) {
    close(folder_);
  }
}

std::optional<std::string> DiskCache::read(const std::string& key) const {
  const int file = openat(folder_, hashOf(key).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) {
    return std::nullopt;
  }
  std::optional<std::string> payload;
  struct stat status {};
  if (fstat(file, &status) == 0 && isTrusted(status) && status.st_size <= capacity_bytes_) {
    std::string entry(status.st_size, '\0');
    const std::string header = headerOf(key);
    const size_t start = kHashDigits + header.size();
    if (::read(file, entry.data(), entry.size()) == status.st_size && entry.size() >= start &&
        entry.starts_with(hashOf(std::string_view(entry).substr(start)) + header)) {
      payload = entry.substr(start);
      futimens(file, nullptr);
    }
  }
  close(file);
  return payload;
}

void DiskCache::write(const std::string& key, std::string_view payload) const {
  const std::string name = hashOf(key);
  const std::string entry = concat(hashOf(payload), headerOf(key), payload);
  const std::string draft = concat(name, ".", std::random_device()(), ".draft");
  const int file = openat(folder_, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) {
    return;
  }
  // No fsync: an entry that a power cut tears fails its checksum.
  const bool whole = ::write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) != 0 || !whole || renameat(folder_, draft.c_str(), folder_, name.c_str()) != 0) {
    unlinkat(folder_, draft.c_str(), 0);
  }
}

std::optional<DiskCache::Usage> DiskCache::usage() const {
  Usage usage;
  for (const Entry& entry : listEntries(folder_)) {
    ++usage.entries;
    usage.bytes += entry.bytes;
  }
  return folder_ >= 0 ? std::optional(usage) : std::nullopt;
}

void DiskCache::trimTo(int64_t most_bytes) const {
  std::vector<Entry> entries = listEntries(folder_);
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.last_use.tv_sec, a.last_use.tv_nsec) > std::tie(b.last_use.tv_sec, b.last_use.tv_nsec);
  });
  int64_t bytes = 0;
  for (const Entry& entry : entries) {
    bytes += entry.bytes;
    if (bytes > most_bytes) {
      unlinkat(folder_, entry.name.c_str(), 0);
    }
  }
}

}  // namespace nvf

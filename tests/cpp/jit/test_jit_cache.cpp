// Kernels compile once, and no state of the disk makes the cache fail or lie.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "handwritten_kernels.h"
#include "jit/disk_cache.h"

namespace nvf::handwritten {
namespace {

namespace fs = std::filesystem;

KernelSource storing(int value) {
  return {"constant", concat("NVF_KERNEL(1, 1) constant(int* out) { store(out, ", value, "); }")};
}

int storedBy(const LoadResult& result) {
  NVF_ASSERT(result.kernel, result.error);
  int value = 0;
  int* pointer = &value;
  void* argument = &pointer;
  const BufferExtent buffer{pointer, sizeof(value), true};
  result.kernel->launch({}, &argument, {&buffer, 1}, nullptr);
  return value;
}

std::vector<fs::path> entriesOf(const TemporaryFolder& root) {
  return {fs::directory_iterator(root.path() / "kernels"), fs::directory_iterator()};
}

TEST(KernelCache, CompilesEachTextOnceAcrossThreadsAndCaches) {
  const ScratchCache scratch;
  const std::vector sources = {storing(1), storing(2), storing(1)};
  {
    KernelCache cache;
    auto other = std::async(std::launch::async, [&] { return cache.load(sources, emulated()); });
    const auto results = cache.load(sources, emulated());
    EXPECT_EQ(results[0].kernel, results[2].kernel);
    EXPECT_EQ(results[1].kernel, other.get()[1].kernel);
    EXPECT_EQ(cache.counters().kernels_compiled, 2);
    EXPECT_EQ(cache.counters().disk_cache_hits, 0);
    EXPECT_NE(results[0].kernel, cache.load(sources, emulated(DeviceProperties::tiny()))[0].kernel);
  }
  KernelCache later;
  const auto results = later.load(sources, emulated());
  EXPECT_EQ(storedBy(results[0]), 1);
  EXPECT_EQ(storedBy(results[1]), 2);
  EXPECT_EQ(later.counters().kernels_compiled, 0);
  EXPECT_EQ(later.counters().disk_cache_hits, 2);
}

TEST(KernelCache, KeepsLiveAndRecentKernelsOnly) {
  const ScratchCache scratch;
  KernelCache cache;
  const std::vector sources = {storing(1)};
  // Each device gets a kernel of its own, from the same entry on disk.
  const auto load = [&](int device) {
    return cache.load(sources, emulated({.shared_bytes_per_block = device})).front().kernel;
  };
  const auto live = load(0);
  const std::weak_ptr recent = load(1);
  EXPECT_FALSE(recent.expired());
  for (int device = 2; device < 1000 && !recent.expired(); ++device) {
    load(device);
  }
  EXPECT_TRUE(recent.expired());
  EXPECT_EQ(load(0), live);
}

TEST(KernelCache, ABadKernelFailsAlone) {
  const ScratchCache scratch;
  const std::vector sources = {KernelSource{"bad", "\nNVF_KERNEL(1, 1) bad() { nonsense(); }"}, storing(3)};
  const auto results = KernelCache().load(sources, emulated());
  EXPECT_EQ(results[0].kernel, nullptr);
  EXPECT_THAT(results[0].error,
              testing::AllOf(testing::HasSubstr("bad.cu:2"), testing::HasSubstr("nonsense")));
  EXPECT_EQ(storedBy(results[1]), 3);
  EXPECT_EQ(entriesOf(scratch.folder).size(), 1U);
}

TEST(KernelCache, TheCompilerIsPartOfTheKeyAndMustExist) {
  const ScratchCache scratch;
  const std::vector sources = {KernelSource{"flag", "NVF_KERNEL(1, 1) flag(int* out) { store(out, FLAG); }"}};
  KernelCache cache;
  {
    const ScopedVariable compiler("CXX", "no-such-compiler");
    EXPECT_THAT([&] { cache.load(sources, emulated()); },
                failsWith<UserError>("no-such-compiler", "Install"));
  }
  const ScopedVariable first("CXX", "c++ -DFLAG=1");
  EXPECT_EQ(storedBy(cache.load(sources, emulated())[0]), 1);
  const ScopedVariable second("CXX", "c++ -DFLAG=2");
  EXPECT_EQ(storedBy(KernelCache().load(sources, emulated())[0]), 2);
}

TEST(KernelCache, ReplacesADamagedEntry) {
  const ScratchCache scratch;
  const std::vector sources = {storing(4)};
  KernelCache().load(sources, emulated());
  fs::resize_file(entriesOf(scratch.folder).at(0), 1000);
  for (const int compilations : {1, 0}) {
    KernelCache cache;
    EXPECT_EQ(storedBy(cache.load(sources, emulated())[0]), 4);
    EXPECT_EQ(cache.counters().kernels_compiled, compilations);
  }
}

TEST(KernelCache, WorksWithoutADisk) {
  const TemporaryFolder folder;
  const ScopedVariable root("NVFUSER_CACHE_DIR", folder.write("file", "") / "cache");
  EXPECT_EQ(storedBy(KernelCache().load(std::vector{storing(5)}, emulated())[0]), 5);
}

TEST(DiskCache, FindsItsRootInTheEnvironment) {
  const ScopedVariable home("HOME", "/h"), no_caches("XDG_CACHE_HOME", ""), no_root("NVFUSER_CACHE_DIR", "");
  EXPECT_EQ(DiskCache::configuredRoot(), "/h/.cache/nvfuser_backend");
  const ScopedVariable caches("XDG_CACHE_HOME", "/x");
  EXPECT_EQ(DiskCache::configuredRoot(), "/x/nvfuser_backend");
  const ScopedVariable root("NVFUSER_CACHE_DIR", "/n");
  EXPECT_EQ(DiskCache::configuredRoot(), "/n");
}

TEST(DiskCache, ItsRootMayLieUnderATilde) {
  const TemporaryFolder folder;
  const ScopedVariable home("HOME", folder.path().c_str()), root("NVFUSER_CACHE_DIR", "~/not yet [made]/~");
  EXPECT_EQ(DiskCache::configuredRoot(), folder.path() / "not yet [made]/~");
}

TEST(DiskCache, MissesOnAnyDamage) {
  const TemporaryFolder root;
  const DiskCache disk(root.path());
  const std::string key = "key";
  disk.write(key, "payload");
  const std::string file = entriesOf(root).at(0).lexically_relative(root.path());
  const std::string entry = root.read(file);
  EXPECT_EQ(disk.read(key), "payload");

  // As if two keys had one hash.
  disk.write("other", "payload");
  for (const fs::path& path : entriesOf(root)) {
    root.write(path.lexically_relative(root.path()), entry);
  }
  EXPECT_FALSE(disk.read("other"));
  for (size_t i = 0; i < entry.size(); ++i) {
    std::string flipped = entry;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, entry.substr(0, i)}) {
      root.write(file, damaged);
      EXPECT_FALSE(disk.read(key));
    }
  }
}

TEST(DiskCache, IsPrivateAndDistrustsWhatOthersCouldWrite) {
  const TemporaryFolder root;
  const fs::path folder = root.path() / "kernels";
  const std::string key = "key";
  fs::create_directory(folder);
  fs::permissions(folder, fs::perms::all);
  const DiskCache disk(root.path());
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  disk.write(key, "payload");

  const TemporaryFolder linking;
  fs::create_directory_symlink(folder, linking.path() / "kernels");
  EXPECT_FALSE(DiskCache(linking.path()).read(key));

  EXPECT_TRUE(disk.read(key));
  fs::permissions(entriesOf(root).at(0), fs::perms::others_write, fs::perm_options::add);
  EXPECT_FALSE(disk.read(key));
}

TEST(DiskCache, IgnoresAnotherUsersFolder) {
  const TemporaryFolder root;
  DiskCache(root.path()).write("old", "payload");
  if (chown((root.path() / "kernels").c_str(), geteuid() + 1, getegid()) != 0) {
    GTEST_SKIP() << "only root can give a folder away";
  }
  const DiskCache disk(root.path());
  disk.write("new", "payload");
  EXPECT_FALSE(disk.read("old"));
  EXPECT_EQ(entriesOf(root).size(), 1U);
}

TEST(DiskCache, AWriteThatRunsOutOfRoomLeavesNothing) {
  const TemporaryFolder root;
  rlimit original{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &original), 0);
  const rlimit small{100, original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  DiskCache(root.path()).write("key", std::string(1000, 'x'));
  setrlimit(RLIMIT_FSIZE, &original);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(entriesOf(root), testing::IsEmpty());
}

TEST(DiskCache, AReaderNeverSeesHalfAWrite) {
  const TemporaryFolder root;
  const std::string key = "key";
  const auto count_hits = [&](char filler) {
    const DiskCache disk(root.path());
    int hits = 0;
    for (int round = 0; round < 50; ++round) {
      disk.write(key, std::string(50000, filler));
      hits += disk.read(key) ? 1 : 0;
    }
    return hits;
  };
  auto other = std::async(std::launch::async, count_hits, 'a');
  EXPECT_EQ(count_hits('b'), 50);
  EXPECT_EQ(other.get(), 50);
}

TEST(DiskCache, EvictsWhatWasUsedLongestAgo) {
  const TemporaryFolder root;
  const DiskCache disk(root.path(), 2500);
  const fs::path stranger = root.write("kernels/notes.txt", std::string(5000, 'x'));
  for (const int hours : {3, 2, 1}) {
    disk.write(std::to_string(hours), std::string(1000, 'x'));
    for (const fs::path& path : entriesOf(root)) {
      fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
    }
  }
  disk.read("3");
  disk.trim();
  EXPECT_TRUE(disk.read("3"));
  EXPECT_FALSE(disk.read("2"));
  EXPECT_TRUE(disk.read("1"));
  EXPECT_EQ(disk.usage()->entries, 2);
  disk.clear();
  EXPECT_EQ(disk.usage()->bytes, 0);
  EXPECT_TRUE(fs::exists(stranger));
}

}  // namespace
}  // namespace nvf::handwritten

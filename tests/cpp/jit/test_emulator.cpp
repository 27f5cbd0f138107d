// The emulator runs what a GPU would run, and refuses what a GPU might get wrong.
#include <cmath>
#include <future>
#include <numeric>

#include "handwritten_kernels.h"

namespace nvf::handwritten {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(Emulator, PassesArgumentsOfEverySizeToEveryThread) {
  const Probe probe(R"(
    NVF_KERNEL(128, 1) probe(const float* __restrict__ in, bool flag, float* __restrict__ out, Int16 small,
                             double wide, Divisor pair, int size) {
      const int i = (blockIndex() * 128 + threadIndex()) * 4;
      const auto vector = loadVector<4, 16>(in + i, i < size);
      float values[4];
      for (int lane = 0; lane < 4; ++lane) values[lane] = vector[lane] + flag + small + wide + pair.shift;
      if (i < size) storeVector<4, 16>(out + i, values);
    })");
  constexpr int kSize = 1000000;
  std::vector<float> in(kSize), out(kSize), expected(kSize);
  std::iota(in.begin(), in.end(), 0.0F);
  std::iota(expected.begin(), expected.end(), 4321.0F);
  probe({kSize / 512 + 1, 128}, std::as_const(in), true, out, int16_t{20}, 300.0,
        std::array<uint32_t, 2>{7, 4000}, kSize);
  EXPECT_TRUE(out == expected);
}

TEST(Emulator, RefusesSignedOverflow) {
  const Probe probe(R"(
    NVF_KERNEL(1, 1) probe(int* out, int a, int b, int op) {
      store(out, op == 0 ? a + b : op == 1 ? a - -b : op == 2 ? a * b : -~a);
    })");
  std::vector<int> out(1);
  for (int op = 0; op < 4; ++op) {
    probe({}, out, 5, 2, op);
    EXPECT_THAT([&] { probe({}, out, std::numeric_limits<int>::max(), 2, op); },
                failsWith("thread 0", "overflows"));
  }
}

TEST(Emulator, ChecksGlobalAccesses) {
  const Probe probe(R"(
    NVF_KERNEL(8, 1) probe(char* data, int offset, bool write) {
      Word words[4] = {};
      if (blockIndex() == 2 && threadIndex() == 5) {
        write ? storeWords<16>(data + offset, words) : loadWords<16>(data + offset, words);
      }
    })");
  std::vector<char> data(40);
  for (const bool write : {false, true}) {
    probe({3, 8}, data, 16, write);
    EXPECT_THAT([&] { probe({3, 8}, data, 8, write); }, failsWith("probe, block 2, thread 5", "misaligned"));
    EXPECT_THAT([&] { probe({3, 8}, data, 32, write); }, failsWith("outside every buffer", "offset 32"));
    EXPECT_THAT([&] { probe({3, 8}, data, -16, write); }, failsWith("outside every buffer", "offset -16"));
  }
  probe({3, 8}, std::as_const(data), 0, false);
  EXPECT_THAT([&] { probe({3, 8}, std::as_const(data), 0, true); }, failsWith("read-only"));
}

TEST(Emulator, EnclosingLoadsAndPrefetchesStayBeforeTheBuffersEnd) {
  const Probe probe(R"(
    NVF_KERNEL(1, 1) probe(const char* data, Word* out, int loaded, int prefetched) {
      Word words[4];
      loadEnclosing(data + loaded, words);
      storeWords<16>(out, words);
      prefetch(data + prefetched);
    })");
  const std::vector<char> data(21, 1);
  std::vector<uint32_t> out(4);
  probe({}, data, out, 13, 20);
  EXPECT_THAT(out, ElementsAre(0x01010101, 0x01010101, 0x01010101, 0x01010101));
  EXPECT_THAT([&] { probe({}, data, out, 20, 0); }, failsWith("outside every buffer"));
  EXPECT_THAT([&] { probe({}, data, out, 0, 21); }, failsWith("outside every buffer"));
}

TEST(Emulator, SharedMemoryIsBoundedAndPoisonedForEachBlock) {
  const Probe probe(R"(
    NVF_KERNEL(1, 1) probe(int* out, int index) {
      int* const slot = reinterpret_cast<int*>(sharedMemory()) + index;
      store(out + blockIndex(), load(slot));
      store(slot, 0);
    })");
  std::vector<int> out(3);
  probe({3, 1, 64}, out, 15);
  EXPECT_THAT(out, Each(-1));
  EXPECT_THAT([&] { probe({3, 1, 64}, out, 16); }, failsWith("outside shared memory", "offset 64 of 64"));
  EXPECT_THAT([&] { probe({3, 1, 64}, out, -1); }, failsWith("outside shared memory"));
}

TEST(Emulator, AsynchronousCopiesLandAtTheWait) {
  const Probe probe(R"(
    NVF_KERNEL(1, 1) probe(const int* in, int* out, int offset, bool valid, bool to_global) {
      int* const tile = to_global ? out : reinterpret_cast<int*>(sharedMemory());
      store(tile, 5);
      copyVectorAsync<4>(tile, in + offset, valid);
      store(out, load(tile));
      waitForCopies();
      store(out + 1, load(tile));
    })");
  const std::vector<int> in(4, 7);
  std::vector<int> out(2);
  probe({1, 1, 16}, in, out, 0, true, false);
  EXPECT_THAT(out, ElementsAre(-1, 7));
  probe({1, 1, 16}, in, out, 4, false, false);
  EXPECT_THAT(out, ElementsAre(-1, 0));
  EXPECT_THAT([&] { probe({1, 1, 16}, in, out, 4, true, false); }, failsWith("outside every buffer"));
  EXPECT_THAT([&] { probe({1, 1, 16}, in, out, 0, true, true); }, failsWith("must be to shared memory"));
}

TEST(Emulator, RejectsBarriersAndShufflesThatAThreadMisses) {
  const Probe probe(R"(
    NVF_KERNEL(64, 1) probe(int kind, int absent) {
      if (threadIndex() == absent) return;
      if (kind == 0) syncBlock();
      if (kind == 1) shuffle(0, 0);
      if (kind == 2) arriveAtCluster<true>(), waitForCluster();
      if (kind == 3) arriveAtCluster<true>(), arriveAtCluster<true>();
      if (kind == 4) waitForCluster();
    })");
  const LaunchShape shape{2, 64, 0, 2};
  EXPECT_THAT([&] { probe(shape, 0, 40); }, failsWith("a block barrier that not all threads reach"));
  EXPECT_THAT([&] { probe(shape, 1, 40); }, failsWith("thread 32", "a shuffle that not all threads reach"));
  EXPECT_THAT([&] { probe({1, 48}, 1, -1); }, failsWith("a shuffle that not all threads reach"));
  EXPECT_THAT([&] { probe(shape, 2, 40); }, failsWith("a cluster barrier that not all threads reach"));
  EXPECT_THAT([&] { probe(shape, 3, -1); }, failsWith("twice"));
  EXPECT_THAT([&] { probe(shape, 4, -1); }, failsWith("without arriving"));
  for (const int kind : {0, 1, 2}) {
    EXPECT_NO_THROW(probe(shape, kind, -1));
  }
}

TEST(Emulator, LoadsFromAPeerOnlyWhileItRuns) {
  const Probe probe(R"(
    NVF_KERNEL(1, 1) probe(Word* out, bool after) {
      Word* const slot = reinterpret_cast<Word*>(sharedMemory());
      store(slot, blockIndex());
      arriveAtCluster<true>(), waitForCluster();
      store(out + blockIndex(), loadFromPeer(slot, blockIndex() ^ 1));
      if (after) arriveAtCluster<false>(), waitForCluster();
    })");
  std::vector<uint32_t> out(2);
  probe({2, 1, 4, 2}, out, true);
  EXPECT_THAT(out, ElementsAre(1, 0));
  EXPECT_THAT([&] { probe({2, 1, 4, 2}, out, false); }, failsWith("loadFromPeer", "may have ended"));
}

TEST(Emulator, StoresToAPeerOnlyBetweenClusterBarriers) {
  const Probe probe(R"(
    NVF_KERNEL(1, 1) probe(Word* out, int step, bool before, bool publish, bool after) {
      Word* const slot = reinterpret_cast<Word*>(sharedMemory());
      if (before) arriveAtCluster<false>(), waitForCluster();
      storeToPeer(slot, blockIndex() % 2 ^ step, blockIndex());
      publish ? arriveAtCluster<true>() : arriveAtCluster<false>();
      if (after) waitForCluster();
      store(out + blockIndex(), load(slot));
    })");
  const LaunchShape shape{4, 1, 4, 2};
  std::vector<uint32_t> out(4);
  probe(shape, out, 1, true, true, true);
  EXPECT_THAT(out, ElementsAre(1, 0, 3, 2));
  EXPECT_THAT([&] { probe(shape, out, 1, false, true, true); }, failsWith("may not have started"));
  EXPECT_THAT([&] { probe(shape, out, 1, true, true, false); }, failsWith("may have ended"));
  EXPECT_THAT([&] { probe(shape, out, 1, true, false, true); }, failsWith("without publishing"));
  EXPECT_THAT([&] { probe(shape, out, 2, true, true, true); }, failsWith("outside the cluster"));
}

TEST(Emulator, AKernelThatStartsEarlyWaitsBeforeItTouchesMemory) {
  const Probe probe(R"(
    NVF_KERNEL(1, 1) probe(int* out, const int* in, int mistake) {
      int value = mistake == 1 ? load(in) : 0;
      if (mistake == 2) store(out, 0);
      if (mistake == 3) return;
      followEarlierKernels();
      store(out, value + load(in));
    })");
  std::vector<int> out(1);
  const std::vector<int> in{7};
  const LaunchShape early{.starts_early = true};
  probe(early, out, in, 0);
  EXPECT_THAT(out, ElementsAre(7));
  EXPECT_THAT([&] { probe(early, out, in, 1); }, failsWith("thread 0", "before it waits"));
  EXPECT_THAT([&] { probe(early, out, in, 2); }, failsWith("thread 0", "before it waits"));
  EXPECT_THAT([&] { probe(early, out, in, 3); }, failsWith("thread 0", "without waiting"));
}

TEST(Emulator, RejectsLaunchesPastTheLimits) {
  const DeviceProperties tiny = DeviceProperties::tiny();
  const Probe probe("NVF_KERNEL(96, 1) probe() {}", tiny);
  probe({8, 64, tiny.shared_bytes_per_block, 4});
  EXPECT_THAT([&] { probe({0, 1}); }, failsWith("probe", "0 blocks"));
  EXPECT_THAT([&] { probe({int64_t{1} << 31, 1}); }, failsWith("2147483648 blocks"));
  EXPECT_THAT([&] { probe({1, 65}); }, failsWith("65 threads", "device"));
  EXPECT_THAT([&] { probe({1, 1, tiny.shared_bytes_per_block + 1}); }, failsWith("shared bytes"));
  EXPECT_THAT([&] { probe({8, 1, 0, 8}); }, failsWith("8 blocks per cluster"));
  EXPECT_THAT([&] { probe({6, 1, 0, 4}); }, failsWith("do not divide"));
  EXPECT_THAT([] { Probe("NVF_KERNEL(96, 1) probe() {}")({1, 97}); }, failsWith("97 threads", "NVF_KERNEL"));
}

TEST(Emulator, CountsParameterBytesWithTheirPadding) {
  const std::string type = "struct Big { double values[511]; };";
  const std::array<double, 511> big{};
  Probe(type + "NVF_KERNEL(1, 1) probe(bool, Big) {}")({}, true, big);
  EXPECT_THAT([&] { Probe(type + "NVF_KERNEL(1, 1) probe(bool, Big, bool) {}")({}, true, big, true); },
              failsWith("4097 bytes of parameters"));
}

TEST(Emulator, RefusesAFrameThatWouldOverflowItsStack) {
  EXPECT_THAT([] { Probe("NVF_KERNEL(1, 1) probe() { Word huge[1 << 17]; forget(huge[0]); }"); },
              failsWith("frame"));
}

TEST(Emulator, AFailedIndexCheckIsTheUsersError) {
  const Probe probe(R"(NVF_KERNEL(1, 1) probe(Int64 index, bool live) {
    Assertion in_range{"index out of bounds"};
    checkedIndex(in_range, index, 10, live);
  })");
  probe({}, int64_t{9}, true);
  probe({}, int64_t{10}, false);
  for (const int64_t index : {int64_t{10}, int64_t{-1}, int64_t{1} << 32}) {
    EXPECT_THAT([&] { probe({}, index, true); }, failsWith<UserError>("index out of bounds", "probe"));
  }
}

TEST(Emulator, TheSeedDecidesTheOrderOfBlocksAndThreads) {
  const Probe probe(R"(
    NVF_KERNEL(16, 1) probe(int* log) {
      store(log, load(log) + 1);
      store(log + load(log), blockIndex() + threadIndex());
    })");
  for (const LaunchShape& shape : {LaunchShape{16, 1}, LaunchShape{1, 16}}) {
    const auto order = [&](const char* seed) {
      const ScopedVariable variable("NVFUSER_EMULATOR_SEED", seed);
      std::vector<int> log(17);
      probe(shape, log);
      return log;
    };
    EXPECT_EQ(order(""), order(""));
    EXPECT_NE(order(""), order("1"));
    EXPECT_THAT([&] { order("1x"); }, failsWith<UserError>("NVFUSER_EMULATOR_SEED"));
  }
}

TEST(Emulator, AMissingBarrierShowsEvenFromSeveralHostThreads) {
  const Probe probe(R"(
    NVF_KERNEL(64, 1) probe(int* out, int value, bool synchronise) {
      int* const tile = reinterpret_cast<int*>(sharedMemory());
      store(tile + threadIndex(), value);
      if (synchronise) syncBlock();
      store(out + blockIndex() * 64 + threadIndex(), load(tile + 63 - threadIndex()));
    })");
  const auto count = [&](int value, bool synchronise) {
    std::vector<int> out(64000);
    probe({1000, 64, 256}, out, value, synchronise);
    return std::count(out.begin(), out.end(), value);
  };
  auto racy = std::async(std::launch::async, count, 1, false);
  EXPECT_EQ(count(2, true), 64000);
  EXPECT_EQ(racy.get(), 32000);
}

TEST(Emulator, ApproximationsFlushSubnormalsAndNothingContracts) {
  std::vector<float> out(5);
  Probe(R"(
    NVF_KERNEL(1, 1) probe(float* out, float x) {
      store(out, approximateExp2(-127.0F));
      store(out + 1, approximateReciprocal(-0x1p-127F));
      store(out + 2, approximateReciprocal(0x1p127F));
      store(out + 3, x * x - 1);
      store(out + 4, fma(x, x, -1.0F));
    })")({}, out, 1 + 0x1p-13F);
  EXPECT_THAT(out, ElementsAre(0, -INFINITY, 0, 0x1p-12F, 0x1p-12F + 0x1p-26F));
}

TEST(Emulator, InverseErrorFunctionInverts) {
  const std::vector<double> in = {0, 1e-300, -0.1, 0.5, 0.51, -0.9, 1 - 1e-9, 1 - 0x1p-53, -1, 1.5};
  std::vector<double> out(in.size());
  Probe(R"(
    NVF_KERNEL(1, 1) probe(const double* in, double* out) {
      store(out + blockIndex(), erfinv(load(in + blockIndex())));
    })")({std::ssize(in), 1}, in, out);
  for (size_t i = 0; i + 2 < in.size(); ++i) {
    EXPECT_DOUBLE_EQ(std::erf(out[i]), in[i]);
    EXPECT_NEAR(std::erfc(std::abs(out[i])) / (1 - std::abs(in[i])), 1, 1e-13);
  }
  EXPECT_EQ(out[8], -INFINITY);
  EXPECT_TRUE(std::isnan(out[9]));
}

}  // namespace
}  // namespace nvf::handwritten

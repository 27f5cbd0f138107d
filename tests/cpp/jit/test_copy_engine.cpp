// What the emulator's copy engine and barriers do, and what they refuse.
#include <numeric>

#include "handwritten_kernels.h"

namespace nvf::handwritten {
namespace {

class CopyEngine : public testing::Test {
 protected:
  CopyEngine() { std::iota(matrix_.begin(), matrix_.end(), 1); }

  // Thread 0 runs `body`, with a barrier for one arrival. The result is the box's 8 rows in shared memory.
  std::vector<int16_t> run(const std::string& body, uint64_t pitch_bytes = 48) {
    const Probe probe(R"(
#include "mma/box_copies.cuh"
#include "mma/shared_tile.cuh"
      NVF_KERNEL(1, 1) probe(NVF_TENSOR_MAP map, const Int16*, Int16* out) {
        const SharedTile<Int16, 8, 64> tile{sharedMemory()};
        Barrier* const barrier = reinterpret_cast<Barrier*>(sharedMemory() + 1024);
        createBarrier(barrier, 1);
        const auto look = [&] { for (int i = 0; i < 512; ++i) store(out + i, load(tile.at(i / 64, i % 64))); };
      )" + body + "}");
    const TensorMap map =
        probe.kernel().mapOf({matrix_.data(), 2, 8, {20, 5, 1}, {pitch_bytes, pitch_bytes}});
    std::vector<int16_t> out(512);
    probe({.shared_bytes = 1032}, map, std::as_const(matrix_), out);
    return out;
  }

 private:
  std::vector<int16_t> matrix_ = std::vector<int16_t>(120);
};

TEST_F(CopyEngine, WhatLiesOutsideTheTensorIsZero) {
  const std::vector<int16_t> box =
      run("arriveExpecting(barrier, 1024); copyBox<1>(tile.start, map, {8, -1, 0}, barrier); "
          "waitForPhase(barrier, 0); look();");
  for (int at = 0; at < 512; ++at) {
    const int row = at / 64 - 1;
    const int column = at % 64 + 8;
    ASSERT_EQ(box[at], row >= 0 && row < 5 && column < 20 ? row * 24 + column + 1 : 0) << at;
  }
}

TEST_F(CopyEngine, ABoxIsPoisonUntilItIsWaitedFor) {
  EXPECT_THAT(run("arriveExpecting(barrier, 1024); copyBox<1>(tile.start, map, {}, barrier); look(); "
                  "waitForPhase(barrier, 0);"),
              testing::Each(-1));
}

TEST_F(CopyEngine, RefusesWhatAGpuWould) {
  EXPECT_THAT([&] { run("", 40); }, failsWith("multiples of 16 bytes"));
  EXPECT_THAT([&] { run("copyBox<1>(tile.start, map, {4, 0, 0}, barrier);"); },
              failsWith("does not start at a multiple"));
  EXPECT_THAT([&] { run("copyBox<1>(tile.start + 128, map, {}, barrier);"); },
              failsWith("does not start a swizzle"));
  EXPECT_THAT([&] { run("copyBox<1>(tile.start, map, {0, 4, 0}, barrier);", 64); },
              failsWith("outside every buffer"));
  EXPECT_THAT([&] { run("copyBox<1>(tile.start, map, {}, barrier);"); }, failsWith("copies in flight"));
}

TEST_F(CopyEngine, RefusesAWaitThatNothingCanEnd) {
  run("waitForPhase(barrier, 1);");
  EXPECT_THAT(
      [&] {
        run("arriveExpecting(barrier, 2048); copyBox<1>(tile.start, map, {}, barrier); waitForPhase(barrier, "
            "0);");
      },
      failsWith("waits at a barrier's phase"));
  EXPECT_THAT([&] { run("arriveExpecting(barrier, 16); arrive(barrier);"); }, failsWith("more often"));
}

}  // namespace
}  // namespace nvf::handwritten

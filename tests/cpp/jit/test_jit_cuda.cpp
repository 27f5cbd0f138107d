// What can be checked of the CUDA path without a GPU: NVRTC itself, and the calls that the driver gets.
#include <dlfcn.h>

#include "handwritten_kernels.h"
#include "jit/compile_to_cubin.h"
#include "jit/cuda_driver.h"
#include "jit/cuda_kernel.h"
#include "jit/emulator/subprocess.h"
#include "jit/nvrtc_library.h"

namespace nvf::handwritten {
namespace {

class Nvrtc : public testing::Test {
 protected:
  void SetUp() override {
    try {
      NvrtcLibrary::get();
    } catch (const UserError& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

constexpr const char* kEveryPrimitive = R"(
#include "float8/casts.cuh"
#include "halves/keep_nan_bits.cuh"
#include "scatter/combine.cuh"
#include "sort/network_sort.cuh"
#include "sort/radix_sort.cuh"
  template <typename... T>
  NVF_DEVICE void addAndMultiply(void* target, int i) {
    const auto each = [&](auto* table, auto term) {
      const decltype(term) terms[8] = {term};
      combineVector<Sum, 8, 16>(table, terms), combineVector<Sum, 4, 8>(table, terms);
      combineVector<Sum, 1, sizeof(*table)>(table, terms), combineVector<Product, 1, sizeof(*table)>(table, terms);
    };
    (each(static_cast<T*>(target), static_cast<Widened<T>>(i)), ...);
  }
  NVF_KERNEL(128, 1) probe(const Half* in, BFloat16* out, const Int64* index, Divisor divisor, RandomState random) {
    Half* const tile = reinterpret_cast<Half*>(sharedMemory());
    Word* const scratch = reinterpret_cast<Word*>(tile + 1024);
    Assertion in_range{"index out of bounds"};
    const int i = checkedIndex(in_range, load(index + quotient(threadIndex(), divisor)), 1000);
    prefetch(in + blockIndex());
    copyVectorAsync<8>(tile + 8 * threadIndex(), in + 8 * i);
    waitForCopies();
    Vector<Half, 8> kept[2] = {loadVector<8, 16>(tile + 8 * threadIndex()), loadVector<8, 2>(in + i)};
    keepPacked(kept);
    Max<float> largest;
    largest.add(minimum(kept[0][1], kept[1][2]) + normal<float>(philox(random, 0, i), 1));
    mergeAlongThreads<128, kBlocks>(scratch, largest);
    const float x = roundTo<Half>(largest.first());
    addAndMultiply<bool, Int16, int, Int64, Half, BFloat16, float, double>(out, i);
    const auto before = [&](const auto& take) { take(0, fromFloat8(toFloat8<Float8E4M3>(fromFloat8(toFloat8<Float8E5M2>(x)))), i); };
    const auto after = [&](const auto& value, const auto& position) { store(out + position(i), value(i)); };
    networkSort<SortOrder<double, true, 16>, 128, 2, 256>(scratch, before, after);
    radixSort<SortOrder<float, false, 8>, 128, 2, kBlocks>(scratch, before, after);
    store(out + i, approximateDivide(quickSin(x), quickCos(x)) + quickTanh(approximateSquareRoot(x)));
  })";

TEST_F(Nvrtc, CompilesEveryPrimitiveForThreeArchitectures) {
  for (const int architecture : {80, 90, 100}) {
    if (architecture == 100 && !NvrtcLibrary::get().isAtLeast(12, 8)) {
      continue;
    }
    const std::string blocks = concat("constexpr int kBlocks = ", architecture == 80 ? 1 : 4, ";");
    const Cubin cubin = compileToCubin({"probe", blocks + kEveryPrimitive}, architecture);
    EXPECT_THAT(cubin.image, testing::StartsWith("\177ELF"));
    EXPECT_THAT(cubin.log, testing::HasSubstr(concat("sm_", architecture)));
    EXPECT_THAT(cubin.log, testing::Not(testing::HasSubstr("warning")));
    EXPECT_GE(cubin.resources.registers, 16);
  }
  EXPECT_NE(cubinCompilerIdentity(80), cubinCompilerIdentity(90));
}

TEST_F(Nvrtc, AGpuThatItDoesNotKnowGetsPtx) {
  const Cubin cubin = compileToCubin({"probe", concat("constexpr int kBlocks = 4;", kEveryPrimitive)}, 990);
  EXPECT_THAT(cubin.image,
              testing::HasSubstr(concat(".target sm_", NvrtcLibrary::get().architectures.back())));
  EXPECT_THAT(cubin.image, testing::HasSubstr(".entry probe"));
}

TEST_F(Nvrtc, ReportsLocalMemory) {
  const auto spilled = [](const char* position) {
    const std::string text = concat(
        "NVF_KERNEL(32, 1) probe(float* data, int i) { float row[512];"
        "_Pragma(\"unroll\") for (int j = 0; j < 512; ++j) row[j] = data[j]; *data = row[",
        position, "]; }");
    return compileToCubin({"probe", text}, 90).resources.spilled_bytes;
  };
  EXPECT_EQ(spilled("3"), 0);
  EXPECT_GE(spilled("i"), 2048);
}

TEST_F(Nvrtc, AKernelThatSpillsGetsMoreRegistersUnlessItSaysThatItMay) {
  const auto registers = [](const char* comment) {
    const std::string text = concat(comment, R"(
      NVF_KERNEL(1024, 2) probe(volatile float* data) {
        float row[40];
        _Pragma("unroll") for (int j = 0; j < 40; ++j) row[j] = data[j];
        _Pragma("unroll") for (int j = 0; j < 40; ++j) data[j] = row[39 - j];
      })");
    return compileToCubin({"probe", text}, 90).resources.registers;
  };
  EXPECT_GT(registers(""), 40);
  EXPECT_LE(registers("// 512 bytes may spill."), 32);
}

TEST_F(Nvrtc, ErrorsCarryTheLogWithTheKernelsOwnLines) {
  const KernelSource source{"bad", "\nNVF_KERNEL(1, 1) bad() { nonsense(); }"};
  EXPECT_THAT([&] { compileToCubin(source, 90); }, failsWith("bad.cu(2)", "nonsense"));
}

TEST(CudaDriver, ItsAbsenceSaysWhatToInstall) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) {
    GTEST_SKIP() << "there is a driver";
  }
  const std::vector sources = {KernelSource{"probe", ""}};
  EXPECT_THAT([] { queryDevice(0); }, failsWith<UserError>("Install an NVIDIA driver"));
  EXPECT_THAT([&] { KernelCache().load(sources, {}); }, failsWith<UserError>("Install an NVIDIA driver"));
}

TEST(CudaDriver, AnOldOneSaysWhatToInstall) {
  const TemporaryFolder folder;
  const std::string library = folder.path() / "old_driver.so";
  const std::string source = folder.write(
      "old_driver.cpp", R"(extern "C" int cuDriverGetVersion(int* out) { *out = 11080; return 0; })");
  ASSERT_TRUE(emulator::runProcess({"c++", "-shared", "-fPIC", source, "-o", library}).succeeded);
  EXPECT_THAT([&] { CudaDriver::load(library.c_str()); },
              failsWith<UserError>("too old", "release 525 or later"));
}

TEST(NvrtcLibrary, ItsAbsenceSaysWhatToInstall) {
  EXPECT_THAT([] { NvrtcLibrary::load({"libnvrtc.so.0"}); },
              failsWith<UserError>("cannot find NVRTC", "pip install nvidia-cuda-nvrtc"));
}

// A kernel on a driver that only takes notes.
class CudaLaunch : public testing::Test {
 protected:
  using Calls = std::vector<std::string>;

  template <typename... Parts>
  static int note(const Parts&... parts) {
    calls.push_back(concat(parts..., current == kPrimary ? "" : " in the wrong context"));
    return result;
  }

  CudaLaunch() {
    current = nullptr;
    result = 0;
    driver.get_error_name = [](int, const char**) { return 1; };
    driver.context_get_current = [](auto* context) { return *context = current, 0; };
    driver.context_set_current = [](auto context) { return current = context, 0; };
    driver.module_load_data = [](auto...) { return note("load"); };
    driver.module_unload = [](auto) { return note("unload"); };
    driver.module_get_function = [](auto...) { return 0; };
    driver.function_get_attribute = [](auto...) { return 0; };
    driver.function_set_attribute = [](auto, auto attribute, int value) {
      return note("set ", static_cast<int>(attribute), " to ", value);
    };
    driver.launch_kernel = [](auto, auto blocks, auto, auto, auto threads, auto, auto, auto shared, auto...) {
      return note(blocks, " x ", threads, " with ", shared);
    };
    driver.launch_kernel_ex = [](const auto* config, auto...) {
      return note(config->grid[0], " x ", config->block[0], " with ", config->shared_bytes, " in ",
                  config->attributes->value[0]);
    };
    kernel.emplace(driver, kPrimary, "probe", "", 200000);
  }

  Calls launch(const LaunchShape& shape) {
    calls.clear();
    kernel->launch(shape, nullptr, {}, nullptr);
    return calls;
  }

  static inline const auto kPrimary = reinterpret_cast<CudaDriver::Context>(1);
  static inline CudaDriver::Context current = nullptr;
  static inline int result = 0;
  static inline Calls calls;
  CudaDriver driver;
  std::optional<CudaKernel> kernel;
};

TEST_F(CudaLaunch, RaisesEachLimitOnceAndOnlyWhenNeeded) {
  EXPECT_EQ(launch({16, 64, 49152}), Calls{"16 x 64 with 49152"});
  EXPECT_EQ(launch({16, 64, 0, 8}), Calls{"16 x 64 with 0 in 8"});
  EXPECT_EQ(launch({16, 64, 49153, 16}),
            (Calls{"set 8 to 200000", "set 14 to 1", "16 x 64 with 49153 in 16"}));
  EXPECT_EQ(launch({16, 64, 99999, 16}), Calls{"16 x 64 with 99999 in 16"});
}

TEST_F(CudaLaunch, AsksForEachAttributeThatTheShapeNeeds) {
  driver.launch_kernel_ex = [](const auto* config, auto...) {
    for (const auto& [kind, value] : std::span(config->attributes, config->attribute_count)) {
      note(static_cast<int>(kind), " is ", value[0]);
    }
    return 0;
  };
  EXPECT_EQ(launch({.starts_early = true}), Calls{"6 is 1"});
  EXPECT_EQ(launch({.blocks = 4, .blocks_per_cluster = 4, .starts_early = true}),
            (Calls{"4 is 4", "6 is 1"}));
}

TEST_F(CudaLaunch, GivesAThreadAContextButNeverTakesOneAway) {
  current = nullptr;
  EXPECT_EQ(launch({}), Calls{"1 x 1 with 0"});
  EXPECT_EQ(current, kPrimary);

  const auto other = current = reinterpret_cast<CudaDriver::Context>(2);
  launch({});
  kernel.reset();
  EXPECT_EQ(calls, (Calls{"1 x 1 with 0", "unload"}));
  EXPECT_EQ(current, other);
}

TEST_F(CudaLaunch, ClustersAreAsLargeAsTheDriverAllows) {
  static unsigned most_blocks = 0;
  driver.device_get = [](auto...) { return 0; };
  driver.primary_context_retain = [](auto* context, auto) { return *context = kPrimary, 0; };
  driver.device_get_attribute = [](int* value, auto...) { return *value = 1, 0; };
  driver.count_active_clusters = [](int* clusters, auto, const auto* config) {
    return *clusters = config->attributes->value[0] <= most_blocks ? 1 : 0, 0;
  };
  for (const auto& [group, expected] : {std::pair(18U, 16), {10U, 8}, {3U, 2}, {0U, 1}}) {
    most_blocks = group;
    EXPECT_EQ(queryDevice(driver, 0).blocks_per_cluster, expected);
  }
  most_blocks = 16;
  result = 222;
  EXPECT_EQ(queryDevice(driver, 0).blocks_per_cluster, 1);
}

TEST_F(CudaLaunch, ReportsTheDriversErrors) {
  result = 701;
  EXPECT_THAT([&] { launch({3, 64}); }, failsWith("probe", "3 blocks of 64", "error 701"));
  EXPECT_THAT([&] { CudaKernel(driver, kPrimary, "other", "", 0); }, failsWith("load other", "error 701"));
}

}  // namespace
}  // namespace nvf::handwritten

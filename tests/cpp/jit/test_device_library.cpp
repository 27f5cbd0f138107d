// Each kernel here runs on the emulator against a host reference, and must also satisfy NVRTC.
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include "handwritten_kernels.h"
#include "jit/compile_to_cubin.h"
#include "jit/nvrtc_library.h"

namespace nvf::handwritten {
namespace {

bool hasNvrtc() {
  try {
    return NvrtcLibrary::get().major > 0;
  } catch (const UserError&) {
    return false;
  }
}

Probe portableProbe(const std::string& text) {
  if (hasNvrtc()) {
    EXPECT_NO_THROW(compileToCubin({"probe", text}, 90));
  }
  return Probe(text);
}

template <typename T>
std::vector<T> randomIntegers(size_t count, int least, int most) {
  std::mt19937 engine(count);
  std::vector<T> values(count);
  for (T& value : values) {
    value = static_cast<T>(std::uniform_int_distribution(least, most)(engine));
  }
  return values;
}

struct ElementType {
  std::string name;
  int size;
};

class DeviceVectors : public testing::TestWithParam<ElementType> {};

// Every width, from every element's address, through registers and out again.
TEST_P(DeviceVectors, CopyAtEveryWidthAlignmentAndSeam) {
  const auto& [type, size] = GetParam();
  const Probe probe = portableProbe("using T = " + type + R"(;
    template <int kLanes, int kAlignment = sizeof(T)>
    NVF_DEVICE void copy(const T* in, T* out, int lanes, int alignment, int first, int end) {
      if (lanes == kLanes && alignment == kAlignment) {
        const auto vector = loadLanes<kLanes, kAlignment>(in, first, end, kLanes + 16);
        Widened<T> values[kLanes];
        for (int lane = 0; lane < kLanes; ++lane) values[lane] = vector[lane];
        storeVector<kLanes, kAlignment>(out, values);
      } else if constexpr (kAlignment < 32) {
        copy<kLanes, 2 * kAlignment>(in, out, lanes, alignment, first, end);
      } else if constexpr (kLanes * sizeof(T) < 32) {
        copy<2 * kLanes>(in, out, lanes, alignment, first, end);
      }
    }
    NVF_KERNEL(1, 1) probe(const T* in, T* out, int lanes, int alignment, int first, int end) {
      copy<1>(in, out, lanes, alignment, first, end);
    })");

  alignas(32) std::array<uint8_t, 64> in{}, out{};
  auto bytes = randomIntegers<uint8_t>(in.size(), 0, type == "bool" ? 1 : 255);
  for (size_t i = 0; i < in.size(); ++i) {
    in[i] = i % 2 == 1 ? bytes[i] & 0xbf : bytes[i];  // No NaNs, whose bits need not survive.
  }
  for (int lanes = 1; lanes * size <= 32; lanes *= 2) {
    for (int alignment = size; alignment <= 32; alignment *= 2) {
      for (int offset = 0; offset < 32; offset += alignment) {
        for (auto [first, end] : {std::pair{0, lanes}, {-3, lanes / 2}, {1, lanes + 5}, {lanes, 2 * lanes}}) {
          // Only the lanes asked for are readable, and for a whole vector the rest of its last block.
          const int begin = offset + std::max(first, 0) * size;
          const size_t length = offset + std::min(end, lanes) * size - begin;
          const size_t slack = first <= 0 && end >= lanes ? -(begin + length) % 16 : 0;
          const BufferExtent buffers[] = {{in.data() + begin, length + slack, false},
                                          {out.data(), out.size(), true}};
          out.fill(0xee);
          auto expected = out;
          std::memset(expected.data() + offset, 0, lanes * size);
          std::memcpy(expected.data() + begin, in.data() + begin, length);

          void* source = &in[offset];
          void* target = &out[offset];
          void* arguments[] = {&source, &target, &lanes, &alignment, &first, &end};
          probe.kernel().launch({}, arguments, buffers, nullptr);
          ASSERT_EQ(out, expected) << lanes << " lanes at " << offset << ", aligned to " << alignment;
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(AllTypes, DeviceVectors,
                         testing::Values(ElementType{"bool", 1}, ElementType{"Int8", 1},
                                         ElementType{"UInt8", 1}, ElementType{"Int16", 2},
                                         ElementType{"Half", 2}, ElementType{"BFloat16", 2},
                                         ElementType{"int", 4}, ElementType{"float", 4},
                                         ElementType{"Int64", 8}, ElementType{"double", 8}),
                         [](const auto& test) { return test.param.name; });

// The value of a non-negative 16-bit float, by the definition.
double shortFloatValue(int bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits;
  const int significand = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
  return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
}

TEST(DeviceLibrary, HalfTypesRoundToNearestEven) {
  for (const auto& [type, fraction_bits] : {std::pair{"Half", 10}, {"BFloat16", 7}}) {
    const int infinity = 0x7fff >> fraction_bits << fraction_bits;
    std::vector<float> in = {INFINITY, 0x1.fffffep127F};
    std::vector<float> expected = {INFINITY, INFINITY};
    for (int bits = 0; bits < infinity; ++bits) {
      const double low = shortFloatValue(bits, fraction_bits);
      const double high = shortFloatValue(bits + 1, fraction_bits);
      const auto tie = static_cast<float>((low + high) / 2);
      const auto below = static_cast<float>(low);
      const float above = bits + 1 == infinity ? INFINITY : static_cast<float>(high);
      in.insert(in.end(), {std::nextafter(tie, 0.0F), -tie, std::nextafter(tie, INFINITY)});
      expected.insert(expected.end(), {below, bits % 2 == 0 ? -below : -above, above});
    }
    in.push_back(std::bit_cast<float>(0x7f800001));  // A NaN that truncation would make infinite.
    portableProbe(concat("NVF_KERNEL(1, 1) probe(float* data) { store(data + blockIndex(), roundTo<", type,
                         ">(load(data + blockIndex()))); }"))({std::ssize(in), 1}, in);
    EXPECT_TRUE(std::isnan(in.back())) << type;
    in.pop_back();
    EXPECT_TRUE(in == expected) << type;
  }
}

// Each thread reduces four values; `merge` joins threads; every thread writes out all that it knows.
Probe reductionProbe(const std::string& merge) {
  return portableProbe(R"(
    NVF_KERNEL(1024, 1) probe(const float* in, double* out, int threads) {
      Word* const scratch = reinterpret_cast<Word*>(sharedMemory());
      const int thread = blockIndex() * threads + threadIndex();
      const auto vector = loadVector<4, 16>(in + 4 * thread);
      const float values[4] = {vector[0], vector[1], vector[2], vector[3]};
      Sum<double> sum[1];
      Min<float> least[1];
      ArgMax<float, Int64> best[1];
      SoftmaxSums<float> softmax[1];
      Welford<float> welford;
      for (int lane = 0; lane < 4; ++lane) sum[0].add(values[lane]), best[0].add(values[lane], 4 * thread + lane);
      addLanes(least[0], values), addLanes(softmax[0], values), addLanes(welford, values);
      Moments<float> moments[1] = {welford.partial()};
      )" + merge + R"(
      const double results[8] = {sum[0].first(), least[0].first(), best[0].first(), 1.0 * best[0].second(),
          softmax[0].first(), softmax[0].second(), moments[0].first(), moments[0].second()};
      storeVector<8, 16>(out + 8 * thread, results);
    })");
}

// Threads for which `row_of` is the same must all end with the same bits, and the right ones.
void expectRowsReduced(const Probe& probe, const LaunchShape& shape, const std::function<int(int)>& row_of) {
  const int threads = static_cast<int>(shape.blocks * shape.threads);
  const auto in = randomIntegers<float>(4 * threads, 980, 1020);  // With ties, and far from zero.
  std::vector<double> out(8 * threads);
  probe(shape, in, out, static_cast<int>(shape.threads));

  std::map<int, std::vector<int>> rows;
  for (int i = 0; i < 4 * threads; ++i) {
    rows[row_of(i / 4)].push_back(i);
  }
  for (const auto& [row, members] : rows) {
    const auto total = [&in, &members = members](const auto& term) {
      return std::accumulate(members.begin(), members.end(), 0.0,
                             [&](double sum, int i) { return sum + term(double{in[i]}); });
    };
    const auto by_value = [&](int a, int b) { return in[a] < in[b]; };
    const int best = *std::max_element(members.begin(), members.end(), by_value);
    const double least = in[*std::min_element(members.begin(), members.end(), by_value)];
    const double sum = total([](double x) { return x; });
    const double mean = sum / static_cast<double>(members.size());
    const auto close = [](double value) { return testing::DoubleNear(value, 1e-5 * value); };
    const auto results = [&](int i) {
      return std::vector(out.data() + i / 4 * 8, out.data() + i / 4 * 8 + 8);
    };

    ASSERT_THAT(
        results(best),
        testing::ElementsAre(sum, least, in[best], best, in[best],
                             close(total([&](double x) { return std::exp(x - in[best]); })), close(mean),
                             close(total([&](double x) { return (x - mean) * (x - mean); }))));
    for (const int member : members) {
      ASSERT_EQ(results(member), results(best));
    }
  }
}

constexpr int kStateBytes = 8 + 4 + 16 + 8 + 12;

TEST(DeviceLibrary, MergesAlongThreadsAndClusters) {
  for (const auto& [run, threads, blocks] :
       {std::array{8, 64, 1}, {32, 64, 1}, {96, 192, 1}, {1024, 1024, 1}, {32, 32, 2}, {96, 96, 16}}) {
    SCOPED_TRACE(concat("runs of ", run, " in ", blocks, " blocks of ", threads));
    const Probe probe = reductionProbe(
        concat(blocks > 1 ? "arriveAtCluster<false>(); waitForCluster();" : "", "mergeAlongThreads<", run,
               ", ", blocks, ">(scratch, sum[0], least[0], best[0], softmax[0], moments[0]);"));
    expectRowsReduced(probe, {2 * blocks, threads, threads / 32 * blocks * kStateBytes, blocks},
                      [row_threads = run * blocks](int thread) { return thread / row_threads; });
  }
}

TEST(DeviceLibrary, MergesAcrossStridedThreads) {
  for (const auto& [count, stride] : {std::array{8, 4}, {12, 8}, {3, 32}, {2, 96}, {1, 64}}) {
    SCOPED_TRACE(concat(count, " threads, ", stride, " apart"));
    std::string merge;
    for (const char* states : {"sum", "least", "best", "softmax", "moments"}) {
      merge += concat("mergeAcrossThreads<", count, ", ", stride, ">(scratch, ", states, "); syncBlock();");
    }
    const int threads = count * stride;
    expectRowsReduced(
        reductionProbe(merge), {2, threads, threads / std::max(stride, 32) * stride * 16},
        [threads, stride = stride](int thread) { return thread / threads * stride + thread % stride; });
  }
}

TEST(DeviceLibrary, ReducersFollowAtenOnNanAndInfinity) {
  const Probe probe = reductionProbe("mergeAlongThreads<32, 1>(scratch, least[0], best[0], softmax[0]);");
  std::vector<float> in(128, -INFINITY);
  std::vector<double> out(256);
  const auto run = [&] {
    probe({1, 32}, in, out, 32);
    return std::vector(out.begin() + 1, out.begin() + 6);
  };
  using testing::ElementsAre, testing::IsNan;
  EXPECT_THAT(run(), ElementsAre(-INFINITY, -INFINITY, 0, -INFINITY, IsNan()));
  in[77] = 3;
  EXPECT_THAT(run(), ElementsAre(-INFINITY, 3, 77, 3, 1));
  in[90] = in[100] = NAN;
  EXPECT_THAT(run(), ElementsAre(IsNan(), IsNan(), 90, IsNan(), IsNan()));
}

// The known answers that the authors of Philox publish with Random123.
TEST(DeviceLibrary, PhiloxGivesTheKnownAnswers) {
  const Probe probe = portableProbe(R"(
    NVF_KERNEL(1, 1) probe(Word* out, RandomState state, int draw, UInt64 subsequence) {
      storeWords<16>(out, philox(state, draw, subsequence).words);
    })");
  struct State {
    uint64_t seed = 0;
    uint64_t offset = 0;
    const uint64_t* captured_seed = nullptr;
    const uint64_t* captured_offset = nullptr;
  };
  std::vector<uint32_t> out(4);
  probe({}, out, State{}, 0, uint64_t{0});
  EXPECT_THAT(out, testing::ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));

  // A counter of all ones, whose low half is reached as draw -1.
  const uint64_t ones = ~uint64_t{0};
  const uint64_t minus_eight = -uint64_t{8};
  for (const State& state : {State{ones, 0}, State{0, 8, &ones, &minus_eight}}) {
    probe({}, out, state, -1, ones);
    EXPECT_THAT(out, testing::ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  }
}

TEST(DeviceLibrary, QuickFunctionsMeetTheirErrorBound) {
  std::vector<float> in;
  for (int step = -300; step < 64; ++step) {
    const float x = std::exp2(static_cast<float>(step) / 16);
    in.insert(in.end(), {x, -x});
  }
  std::vector<float> out(4 * in.size());
  portableProbe(R"(
    NVF_KERNEL(1, 1) probe(const float* in, float* out) {
      const float x = load(in + blockIndex());
      const float values[4] = {quickExp(x), quickSigmoid(x), quickTanh(x), quickErf(x)};
      storeVector<4, 16>(out + 4 * blockIndex(), values);
    })")({std::ssize(in), 1}, in, out);
  for (size_t i = 0; i < out.size(); ++i) {
    const double x = in[i / 4];
    const double exact = std::array{std::exp(x), 1 / (1 + std::exp(-x)), std::tanh(x), std::erf(x)}[i % 4];
    ASSERT_NEAR(out[i] / exact, 1, 1e-4) << "function " << i % 4 << " at " << x;
  }
}

TEST(DeviceLibrary, QuickLogarithmsMeetItNearTheirZeros) {
  std::vector<float> in;
  for (int step = -400; step < 0; ++step) {
    const float x = std::exp2(static_cast<float>(step) / 20);
    in.insert(in.end(), {x, -x});
  }
  std::vector<float> out(2 * in.size());
  portableProbe(R"(
    NVF_KERNEL(1, 1) probe(const float* in, float* out) {
      const float x = load(in + blockIndex());
      const float values[2] = {quickLog(1 + x), quickLog1p(x)};
      storeVector<2, 8>(out + 2 * blockIndex(), values);
    })")({std::ssize(in), 1}, in, out);
  for (size_t i = 0; i < in.size(); ++i) {
    ASSERT_NEAR(out[2 * i] / std::log(double{1 + in[i]}), 1, 1e-4) << "at 1 + " << in[i];
    ASSERT_NEAR(out[2 * i + 1] / std::log1p(double{in[i]}), 1, 1e-4) << "at " << in[i];
  }
}

TEST(DeviceLibrary, IntegerDivisionFollowsAtenAndNeverTraps) {
  const Probe probe = portableProbe(R"(
    NVF_KERNEL(1, 1) probe(int* out, int a, int b) {
      const int values[4] = {truncDivide(a, b), truncRemainder(a, b), floorDivide(a, b), floorRemainder(a, b)};
      storeVector<4, 16>(out, values);
    })");
  const auto divide = [&](int a, int b) {
    std::vector<int> out(4);
    probe({}, out, a, b);
    return out;
  };
  using testing::ElementsAre;
  EXPECT_THAT(divide(-7, 2), ElementsAre(-3, -1, -4, 1));
  EXPECT_THAT(divide(7, -2), ElementsAre(-3, 1, -4, -1));
  EXPECT_THAT(divide(-6, 2), ElementsAre(-3, 0, -3, 0));
  EXPECT_THAT(divide(INT32_MIN, -1), ElementsAre(INT32_MIN, 0, INT32_MIN, 0));
  EXPECT_THAT(divide(5, 0), testing::Each(0));
}

TEST(DeviceLibrary, MathsIsOverloadedForFloatAndDouble) {
  std::string calls;
  std::istringstream unary(
      "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh "
      "atanh erf erfc erfinv lgamma fabs floor ceil trunc rint");
  for (std::string name; unary >> name;) {
    calls += concat("emit(out, ", name, name == "acosh" ? "(x + 1));" : "(x));");
  }
  for (const char* name : {"atan2", "pow", "hypot", "fmod", "copysign"}) {
    calls += concat("emit(out, ", name, "(x, x - 1));");
  }
  std::vector<float> narrow(36, NAN);
  std::vector<double> wide(36, NAN);
  portableProbe(R"(
    template <typename T> NVF_DEVICE void emit(T*& out, T value) { store(out++, value); }
    template <typename T> NVF_DEVICE void all(T* out, T x) {)" +
                calls + R"( emit(out, fma(x, x, T(signbit(-x)))); }
    NVF_KERNEL(1, 1) probe(float* narrow, double* wide, float x) { all<float>(narrow, x), all<double>(wide, x); }
    )")({}, narrow, wide, 0.625F);
  EXPECT_THAT(narrow, testing::Pointwise(testing::FloatNear(1e-6F), wide));
  EXPECT_EQ(wide.back(), 1.390625);
}

}  // namespace
}  // namespace nvf::handwritten

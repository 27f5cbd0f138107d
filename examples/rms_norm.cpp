// Builds an RMS norm as a fusion and runs it with LibTorch, and no Python.
//
//   cmake --build build --target rms_norm && build/rms_norm
#include <ATen/ATen.h>

#include <iostream>

#include "errors.h"
#include "ops/arithmetic.h"
#include "ops/factories.h"
#include "ops/reductions.h"
#include "torch_integration/executor.h"
#include "torch_integration/report.h"

namespace {

constexpr int64_t kWidth = 768;
constexpr double kEpsilon = 1e-6;

std::shared_ptr<nvf::Fusion> defineRmsNorm() {
  auto fusion = std::make_shared<nvf::Fusion>();
  nvf::TensorView* x = nvf::tensorInput(*fusion, {fusion->makeSize(), kWidth}, nvf::DataType::Float);
  nvf::TensorView* weight = nvf::tensorInput(*fusion, {kWidth}, nvf::DataType::Float);

  nvf::TensorView* mean_square = nvf::mean(nvf::mul(x, x), {-1}, /*keepdim=*/true);
  nvf::TensorView* scale = nvf::pointwise("rsqrt", {nvf::add(mean_square, fusion->real(kEpsilon))});
  fusion->addOutput(nvf::mul(nvf::mul(x, scale), weight));
  return fusion;
}

void runAndCompare() {
  const bool has_gpu = at::hasCUDA();
  const at::Device device = has_gpu ? at::Device(at::kCUDA, 0) : at::Device(at::kCPU);
  nvf::Executor executor(
      defineRmsNorm(),
      {.target = has_gpu ? nvf::Target::Cuda : nvf::Target::Emulator, .device = device, .strict = true});

  const at::Tensor weight = at::randn({kWidth}, device);
  for (const int64_t rows : {8, 21}) {
    const at::Tensor x = at::randn({rows, kWidth}, device);
    const at::Tensor result = executor.run({x, weight})[0].toTensor();
    NVF_CHECK(result.allclose(at::rms_norm(x, {kWidth}, weight, kEpsilon), 1e-5, 1e-5),
              "the result is not ATen's");
    std::cout << rows << " rows agree with ATen, on the " << (has_gpu ? "GPU" : "emulator") << ".\n";
  }
  for (const nvf::SegmentReport& segment : nvf::describeSegments(*executor.latestPlan())) {
    std::cout << segment.scheduler << ": " << nvf::join(segment.ops) << "\n";
  }
}

}  // namespace

int main() {
  try {
    runAndCompare();
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}

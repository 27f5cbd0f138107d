#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/Sleep.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAStream.h>

#include "torch_integration/cuda/torch_cuda.h"

namespace nvf {
namespace {

class EventPair final : public CudaStopwatch {
 public:
  EventPair() { start_.record(); }

  void stop() override {
    stop_.record();
    behind_ = !start_.query();
  }
  std::optional<double> microseconds() const override {
    return stop_.query() ? std::optional(behind_ ? std::numeric_limits<double>::infinity()
                                                 : start_.elapsed_time(stop_) * 1e3)
                         : std::nullopt;
  }

 private:
  at::cuda::CUDAEvent start_{cudaEventDefault};
  at::cuda::CUDAEvent stop_{cudaEventDefault};
  bool behind_ = false;
};

}  // namespace

void* currentCudaStream(int device) {
  return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device)).stream();
}

RandomState takeCudaRandomState(int device, int draws) {
  constexpr uint64_t kWordsPerDraw = 4;
  at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator(static_cast<c10::DeviceIndex>(device));
  const std::scoped_lock lock(generator.mutex());
  const at::PhiloxCudaState state =
      generator.get<at::CUDAGeneratorImpl>()->philox_cuda_state(kWordsPerDraw * draws);
  if (state.captured_) {
    return {.offset = state.offset_intragraph_,
            .captured_seed = state.seed_.ptr,
            .captured_offset = state.offset_.ptr};
  }
  return {.seed = state.seed_.val, .offset = state.offset_.val};
}

bool isCapturingCudaGraph() {
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

void copyToCudaDevice(void* target, const void* source, size_t bytes) {
  C10_CUDA_CHECK(
      cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, c10::cuda::getCurrentCUDAStream()));
}

c10::Allocator* cudaAllocator() {
  return c10::cuda::CUDACachingAllocator::get();
}

void releaseCachedCudaMemory() {
  c10::cuda::CUDACachingAllocator::emptyCache();
}

CudaMemory cudaMemory() {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  CudaMemory memory{};
  C10_CUDA_CHECK(cudaMemGetInfo(&memory.free, &memory.total));
  // The others keep no statistics, and have no graphs either.
  memory.reserved = allocator::name() == "native"
                        ? allocator::getDeviceStats(c10::cuda::current_device()).reserved_bytes[0].current
                        : memory.total;
  return memory;
}

double cudaMicroseconds(const std::function<void()>& work) {
  constexpr int64_t kHeadStartCycles = 300'000;  // For the host to queue a few launches.
  at::cuda::CUDAEvent start(cudaEventDefault);
  at::cuda::CUDAEvent stop(cudaEventDefault);
  at::cuda::sleep(kHeadStartCycles);
  start.record();
  work();
  stop.record();
  stop.synchronize();
  return start.elapsed_time(stop) * 1e3;
}

std::unique_ptr<CudaStopwatch> CudaStopwatch::start() {
  return std::make_unique<EventPair>();
}

}  // namespace nvf

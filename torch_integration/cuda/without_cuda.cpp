#include "errors.h"
#include "torch_integration/cuda/torch_cuda.h"

namespace nvf {
namespace {

[[noreturn]] void refuse() {
  throw UserError("nvfuser_backend was built without CUDA; rebuild it against a CUDA build of PyTorch");
}

}  // namespace

void* currentCudaStream(int /*device*/) {
  refuse();
}

RandomState takeCudaRandomState(int /*device*/, int /*draws*/) {
  refuse();
}

bool isCapturingCudaGraph() {
  refuse();
}

void copyToCudaDevice(void* /*target*/, const void* /*source*/, size_t /*bytes*/) {
  refuse();
}

double cudaMicroseconds(const std::function<void()>& /*work*/) {
  refuse();
}

std::unique_ptr<CudaStopwatch> CudaStopwatch::start() {
  refuse();
}

c10::Allocator* cudaAllocator() {
  refuse();
}

void releaseCachedCudaMemory() {
  refuse();
}

CudaMemory cudaMemory() {
  refuse();
}

std::shared_ptr<GraphPool> GraphPool::create(Purpose /*purpose*/) {
  refuse();
}

std::shared_ptr<GraphPool> GraphPool::forTurns() {
  refuse();
}

}  // namespace nvf

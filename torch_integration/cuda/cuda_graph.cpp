// Not at::cuda::CUDAGraph: that switches the process's random generator to capture mode, which fails other
// threads that draw meanwhile, and leaves it there if the capture fails.
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include <array>
#include <mutex>

#include "torch_integration/cuda/torch_cuda.h"

namespace nvf {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// What the graphs of one device share.
struct Arena {
  // Never destroyed: graphs may outlive static objects.
  static Arena& of(c10::DeviceIndex device) {
    static auto* const arenas = new std::array<Arena, C10_COMPILE_TIME_MAX_GPUS>;
    return arenas->at(device);
  }

  std::recursive_mutex mutex;
  c10::MempoolId_t pool;
  int graphs = 0;
  // Never released: torch keeps one cuBLAS workspace for the capture stream, which all graphs use.
  c10::MempoolId_t workspace_pool = at::cuda::graph_pool_handle();
  // Not one of torch's, which other code may be using.
  cudaStream_t capture_stream = nullptr;
  at::cuda::CUDAEvent turn_ended;
  cudaStream_t last_stream = nullptr;
};

class PooledGraph final : public CudaGraph {
 public:
  PooledGraph() : device_(c10::cuda::current_device()), arena_(Arena::of(device_)) {
    const std::scoped_lock lock(arena_.mutex);
    if (arena_.capture_stream == nullptr) {
      C10_CUDA_CHECK(cudaStreamCreateWithFlags(&arena_.capture_stream, cudaStreamNonBlocking));
    }
    if (arena_.graphs++ == 0) {
      arena_.pool = at::cuda::graph_pool_handle();  // The allocator cannot revive a released pool.
    }
    allocator::createOrIncrefPool(device_, arena_.pool);
  }
  PooledGraph(const PooledGraph&) = delete;
  PooledGraph& operator=(const PooledGraph&) = delete;

  ~PooledGraph() override {
    const std::scoped_lock lock(arena_.mutex);
    if (executable_ != nullptr) {
      cudaGraphExecDestroy(executable_);
    }
    allocator::releasePool(device_, arena_.pool);
    --arena_.graphs;
  }

  bool record(const std::function<void()>& work) {
    const std::scoped_lock lock(arena_.mutex);
    cudaStream_t stream = arena_.capture_stream;
    const c10::cuda::CUDAStreamGuard on_stream(c10::cuda::getStreamFromExternal(stream, device_));
    bool pool_was_offered = false;
    const auto on_capture_stream = [&](cudaStream_t other) {
      return other == stream && (pool_was_offered = true);
    };
    {
      allocator::beginAllocateToPool(device_, arena_.workspace_pool, on_capture_stream);
      const auto end =
          c10::make_scope_exit([&] { allocator::endAllocateToPool(device_, arena_.workspace_pool); });
      // It is not where caching is off, or where a pool of the user's comes first. The graph's memory would
      // then be given to others.
      allocator::get()->allocate(1);
      if (!pool_was_offered) {
        return false;
      }
      at::cuda::getCurrentCUDABlasHandle();
      at::cuda::getCUDABlasLtWorkspace();
    }
    allocator::beginAllocateToPool(device_, arena_.pool, on_capture_stream);
    bool recorded = cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) == cudaSuccess;
    try {
      if (recorded) {
        work();
      }
    } catch (const std::exception&) {
      recorded = false;  // Nothing has run. If the fault is the program's, the plain run will report it.
    }
    cudaGraph_t graph = nullptr;
    recorded = cudaStreamEndCapture(stream, &graph) == cudaSuccess && recorded;
    allocator::endAllocateToPool(device_, arena_.pool);
    allocator::releasePool(device_, arena_.pool);
    recorded = recorded && cudaGraphInstantiateWithFlags(&executable_, graph, 0) == cudaSuccess;
    if (graph != nullptr) {
      cudaGraphDestroy(graph);
    }
    if (!recorded) {
      cudaGetLastError();  // Clears it.
    }
    return recorded;
  }

  void replay(const std::function<void()>& before, const std::function<void()>& after) const override {
    const std::scoped_lock lock(arena_.mutex);
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device_);
    if (stream.stream() != std::exchange(arena_.last_stream, stream.stream())) {
      arena_.turn_ended.block(stream);
    }
    before();
    C10_CUDA_CHECK(cudaGraphLaunch(executable_, stream));
    after();
    arena_.turn_ended.record(stream);
  }

 private:
  c10::DeviceIndex device_;
  Arena& arena_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

std::unique_ptr<CudaGraph> CudaGraph::capture(const std::function<void()>& work) {
  if (allocator::name() != "native") {  // The others keep no pools.
    return nullptr;
  }
  auto graph = std::make_unique<PooledGraph>();
  try {
    return graph->record(work) ? std::move(graph) : nullptr;
  } catch (const c10::OutOfMemoryError&) {
    return nullptr;
  }
}

}  // namespace nvf

// All that is needed of torch's CUDA runtime. A build without it links stand-ins that throw.
#pragma once

#include <c10/core/Allocator.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

namespace nvf {

// The layout of the device library's RandomState.
struct RandomState {
  uint64_t seed = 0;
  uint64_t offset = 0;
  const void* captured_seed = nullptr;
  const void* captured_offset = nullptr;
};

// A CUstream.
void* currentCudaStream(int device);

// Advances the default generator past so many random tensors.
RandomState takeCudaRandomState(int device, int draws);

// These all work on the current device and stream.
bool isCapturingCudaGraph();
// From host or device memory. A host source may be reused as soon as the call returns.
void copyToCudaDevice(void* target, const void* source, size_t bytes);

c10::Allocator* cudaAllocator();
void releaseCachedCudaMemory();
struct CudaMemory {
  size_t total;
  size_t free;
  size_t reserved;  // By this process's allocator.
};
CudaMemory cudaMemory();

// The device's time for what `work` queues, without the host's. Waits for it.
double cudaMicroseconds(const std::function<void()>& work);

// The device's time from construction to `stop`.
class CudaStopwatch {
 public:
  static std::unique_ptr<CudaStopwatch> start();
  virtual ~CudaStopwatch() = default;

  virtual void stop() = 0;
  // Never waits: nothing until the device has got that far. Infinite if the device had not even
  // started when the host stopped.
  virtual std::optional<double> microseconds() const = 0;
};

class CudaGraph {
 public:
  virtual ~CudaGraph() = default;

  // One turn. `before` and `after` move data into and out of the pool.
  virtual void replay(const std::function<void()>& before, const std::function<void()>& after) const = 0;
};

// Memory that graphs share, and that is as large as the largest of them needs. So they take turns. Each keeps
// its pool alive.
class GraphPool {
 public:
  enum class Purpose { Turns, Steps };

  static std::shared_ptr<GraphPool> create(Purpose purpose);
  // The device's one pool in which nothing outlives a turn.
  static std::shared_ptr<GraphPool> forTurns();
  virtual ~GraphPool() = default;

  // Records what `work` would run, without running it. Null if it throws or does what a graph cannot.
  // `draws`: ATen's ops take random numbers in it.
  virtual std::unique_ptr<CudaGraph> capture(const std::function<void()>& work, bool draws) = 0;
};

}  // namespace nvf

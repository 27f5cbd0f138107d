// What the executors of a process share.
#pragma once

#include <atomic>

#include "jit/choice_cache.h"
#include "jit/kernel_cache.h"

namespace nvf {

struct Session {
  KernelCache kernels;
  ChoiceCache choices;
  std::atomic<int64_t> runtimes_built = 0;
  std::atomic<int64_t> segments_tuned = 0;
  std::atomic<int64_t> kernel_launches = 0;
  std::atomic<int64_t> compiler_failures = 0;
  std::atomic<int64_t> graphs_captured = 0;
  std::atomic<int64_t> graph_replays = 0;
  // ATen results that had to be copied because their layout was not the planned one.
  std::atomic<int64_t> layout_mismatches = 0;
};

}  // namespace nvf

// The memory that a launch may touch, and the rules for touching it.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

#include "jit/emulator/reserved_memory.h"
#include "jit/launch.h"

namespace nvf::emulator {

// A thread broke a rule. Whoever catches this says which thread.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What memory holds before it is written: NaN as any float, -1 as any integer.
constexpr int kPoison = 0xFF;

// The caller's buffers, and the shared memory of one cluster. `rank` is a block's place in the cluster.
class Memory {
 public:
  enum class Space { Global, Shared, Either };

  Memory(std::span<const BufferExtent> buffers, const LaunchShape& shape);

  char* shared(int rank) const { return windows_.data() + rank * kWindowBytes + kWindowBytes / 2; }
  void poisonShared();
  // Whether no other kernel may be using it.
  bool isSettled(const void* address) const;

  // These throw Fault.
  void check(int rank, const void* address, int bytes, Space space, bool store) const;
  void loadEnclosing(int rank, const char* byte, char* result) const;

 private:
  // Each block's shared memory lies in the middle of a window of unused addresses, by which an access
  // that strays from it is still known as a shared one.
  static constexpr size_t kWindowBytes = size_t{16} << 20;

  bool isShared(const void* address) const;
  bool allows(int rank, const void* address, int bytes, bool store) const;
  std::string describeNearestBuffer(const void* address) const;

  std::span<const BufferExtent> buffers_;
  LaunchShape shape_;
  ReservedMemory windows_;
};

}  // namespace nvf::emulator

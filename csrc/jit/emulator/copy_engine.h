// What Hopper's copy engine moves, and the barriers in shared memory at which it lands.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "jit/launch.h"

namespace nvf::emulator {

// Throws InternalError where the driver would refuse.
TensorMap encodeTensorMap(const BoxedTensor& tensor);
BoxedTensor decodeTensorMap(const void* map);

// A box as it lies in shared memory, swizzled. `check` sees each stretch that is read. Throws Fault.
std::vector<char> readBox(const BoxedTensor& tensor, std::array<int, 3> corner,
                          const std::function<void(const char* first, const char* last)>& check);

// An mbarrier. All functions may throw Fault.
class PhaseBarrier {
 public:
  explicit PhaseBarrier(int arrivals) : arrivals_(arrivals), missing_arrivals_(arrivals) {}

  // Both return whether the phase has ended. A copy's target holds poison until a thread has waited for that.
  bool arrive(int announced_bytes);
  bool receive(char* target, std::vector<char> bytes);

  bool hasEnded(unsigned parity) const { return phase_ % 2 != parity; }
  void land();
  bool hasCopiesInFlight() const { return !coming_.empty() || !arrived_.empty(); }

 private:
  using Copies = std::vector<std::pair<char*, std::vector<char>>>;

  bool endPhaseIfComplete();

  int arrivals_;
  int missing_arrivals_;
  int64_t missing_bytes_ = 0;
  unsigned phase_ = 0;
  Copies coming_;
  Copies arrived_;
};

}  // namespace nvf::emulator

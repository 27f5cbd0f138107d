// Runs one launch: a cluster at a time, and within it a thread at a time, each until it has to wait.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "jit/emulator/copy_engine.h"
#include "jit/emulator/fiber.h"
#include "jit/emulator/interface.h"
#include "jit/emulator/memory.h"
#include "jit/emulator/reserved_memory.h"
#include "jit/emulator/tensor_core_math.h"
#include "jit/launch.h"

namespace nvf::emulator {

class Grid {
 public:
  // The seed decides the order of clusters and of threads.
  Grid(std::string name, const ExportedKernel& kernel, const LaunchShape& shape, void** arguments,
       std::span<const BufferExtent> buffers, uint64_t seed);
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;

  // Throws InternalError if the kernel breaks a rule, and UserError if it fails an index check.
  void run();

 private:
  static constexpr int kWarp = 32;

  struct Copy {
    void* target;
    std::array<char, 16> bytes;
  };

  struct Thread {
    int rank = 0;  // Of its block, in the cluster.
    int index = 0;
    Fiber* fiber = nullptr;          // Only between its start and its end.
    const char* waits_at = nullptr;  // For the report of a deadlock.
    unsigned word = 0;               // What it offers to a shuffle, then what it gets.
    int source_lane = 0;
    void* share = nullptr;  // Of the tensor-core instruction that it waits at.
    bool has_waited_for_kernels = false;
    int cluster_arrivals = 0;
    int cluster_waits = 0;
    bool has_unpublished_stores = false;
    std::vector<Copy> copies;
  };

  using Waiters = std::vector<Thread*>;

  struct Gate {
    PhaseBarrier barrier;
    Waiters waiters;
  };

  struct Block {
    int running_threads = 0;
    int cluster_waits = 0;  // The most that any of its threads has made.
    // It must outlast this many cluster barriers, or that thread's access may have come too late.
    int cluster_waits_owed = 0;
    const Thread* owed_to = nullptr;
    const char* owed_for = nullptr;
    Waiters at_barrier;
    std::vector<Waiters> at_shuffle;  // By warp.
    std::vector<Waiters> at_product;
    std::vector<ProductsInFlight> in_flight;
    std::map<ptrdiff_t, Gate> barriers;  // By their place in shared memory.
  };

  // The machine's functions, called by the current thread.
  void checkLoad(const void* source, int bytes);
  void checkStore(const void* target, int bytes);
  void loadEnclosing(const char* byte, void* result);
  void prefetch(const void* byte);
  void copyAsync(void* target, const void* source, bool valid);
  void waitForCopies();
  void syncBlock();
  unsigned shuffle(unsigned word, int source);
  unsigned match(unsigned word);
  void multiplyTiles(Fragments* fragments);
  void loadTiles(unsigned* tiles, const void* row, bool transposes);
  void storeTiles(void* row, const unsigned* tiles);
  void startProduct(GroupProduct* product);
  void waitForProducts();
  void createBarrier(const void* barrier, int arrivals);
  void arriveAtBarrier(const void* barrier, int rank, int announced_bytes);
  void waitForPhase(const void* barrier, unsigned parity);
  void copyBox(const BoxCopy* copy);
  void waitForEarlierKernels();
  void arriveAtCluster(bool publish);
  void waitForCluster();
  void storeToPeer(unsigned* local, int rank, unsigned word);
  unsigned loadFromPeer(const unsigned* local, int rank);
  void failIndexCheck(const char* complaint);
  void failOverflow();

  using Offers = std::array<unsigned, kWarp>;
  // Waits for the whole warp. Returns what `answer` makes of all its words for this thread.
  unsigned meetWarp(unsigned word, unsigned (*answer)(const Offers&, const Thread&));
  // Waits for the whole warp, whose last thread calls `execute` with the shares of all.
  template <typename Execute>
  void meetAtTensorCores(void* share, Execute execute);
  ProductsInFlight& productsInFlight();
  std::span<const char> sharedMemory() const;
  void checkWaited(const void* address) const;
  ptrdiff_t offsetInShared(const void* local) const;
  Gate& gateAt(const void* barrier, int rank);
  char* placeAtPeer(const unsigned* local, int rank, const char* access);

  void runCluster(int cluster);
  Fiber& idleFiber();
  [[noreturn]] void serveThreads(Fiber& fiber);
  void takeNextThread();
  void endThread();
  void pauseThread(const char* place);
  void release(Waiters& waiters);
  template <typename T>
  void permute(std::span<T> items);
  std::string describe(const Thread& thread) const;

  std::string name_;
  const ExportedKernel& kernel_;
  LaunchShape shape_;
  void** arguments_;
  uint64_t random_state_;
  Memory memory_;
  Machine machine_;

  int first_block_ = 0;
  std::vector<Thread> threads_;
  std::vector<Block> blocks_;
  int cluster_arrivals_ = 0;  // At the barrier that is not yet complete.
  int cluster_barriers_ = 0;  // Those that are.
  Waiters at_cluster_barrier_;

  // A stack, so that a warp runs as far ahead of the others as barriers let it, which exposes races.
  std::vector<Thread*> ready_;
  Thread* current_ = nullptr;
  std::exception_ptr failure_;

  ReservedMemory stacks_;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_fibers_;
};

}  // namespace nvf::emulator

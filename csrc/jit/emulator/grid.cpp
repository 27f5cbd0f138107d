#include "jit/emulator/grid.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "errors.h"

namespace nvf::emulator {
namespace {

template <auto kMethod, typename... Arguments>
auto callMethod(Grid* grid, Arguments... arguments) {
  return (grid->*kMethod)(arguments...);
}

}  // namespace

Grid::Grid(std::string name, const ExportedKernel& kernel, const LaunchShape& shape, void** arguments,
           std::span<const BufferExtent> buffers, uint64_t seed)
    : name_(std::move(name)),
      kernel_(kernel),
      shape_(shape),
      arguments_(arguments),
      random_state_(seed),
      memory_(buffers, shape),
      machine_{.thread = 0,
               .block = 0,
               .shared_memory = nullptr,
               .grid = this,
               .check_load = callMethod<&Grid::checkLoad>,
               .check_store = callMethod<&Grid::checkStore>,
               .load_enclosing = callMethod<&Grid::loadEnclosing>,
               .prefetch = callMethod<&Grid::prefetch>,
               .copy_async = callMethod<&Grid::copyAsync>,
               .wait_for_copies = callMethod<&Grid::waitForCopies>,
               .sync_block = callMethod<&Grid::syncBlock>,
               .shuffle = callMethod<&Grid::shuffle>,
               .match = callMethod<&Grid::match>,
               .multiply_tiles = callMethod<&Grid::multiplyTiles>,
               .load_tiles = callMethod<&Grid::loadTiles>,
               .store_tiles = callMethod<&Grid::storeTiles>,
               .start_product = callMethod<&Grid::startProduct>,
               .wait_for_products = callMethod<&Grid::waitForProducts>,
               .create_barrier = callMethod<&Grid::createBarrier>,
               .arrive_at_barrier = callMethod<&Grid::arriveAtBarrier>,
               .wait_for_phase = callMethod<&Grid::waitForPhase>,
               .copy_box = callMethod<&Grid::copyBox>,
               .wait_for_earlier_kernels = callMethod<&Grid::waitForEarlierKernels>,
               .arrive_at_cluster = callMethod<&Grid::arriveAtCluster>,
               .wait_for_cluster = callMethod<&Grid::waitForCluster>,
               .store_to_peer = callMethod<&Grid::storeToPeer>,
               .load_from_peer = callMethod<&Grid::loadFromPeer>,
               .fail_index_check = callMethod<&Grid::failIndexCheck>,
               .fail_overflow = callMethod<&Grid::failOverflow>},
      threads_(shape.blocks_per_cluster * shape.threads),
      blocks_(shape.blocks_per_cluster),
      stacks_(threads_.size() * Fiber::kStackBytes) {
  for (int i = 0; i < std::ssize(threads_); ++i) {
    threads_[i].rank = static_cast<int>(i / shape.threads);
    threads_[i].index = static_cast<int>(i % shape.threads);
  }
  for (Block& block : blocks_) {
    block.at_shuffle.resize((shape.threads + kWarp - 1) / kWarp);
    block.at_product.resize(block.at_shuffle.size());
    block.in_flight.resize(block.at_shuffle.size());
  }
}

void Grid::run() {
  *kernel_.machine = &machine_;
  std::vector<int> clusters(shape_.blocks / shape_.blocks_per_cluster);
  std::iota(clusters.begin(), clusters.end(), 0);
  permute<int>(clusters);
  for (const int cluster : clusters) {
    runCluster(cluster);
  }
}

void Grid::runCluster(int cluster) {
  first_block_ = static_cast<int>(cluster * shape_.blocks_per_cluster);
  cluster_arrivals_ = cluster_barriers_ = 0;
  memory_.poisonShared();
  for (Block& block : blocks_) {
    block.running_threads = static_cast<int>(shape_.threads);
    block.cluster_waits = block.cluster_waits_owed = 0;
    block.barriers.clear();
  }
  for (Thread& thread : threads_) {
    thread.cluster_arrivals = thread.cluster_waits = 0;
    thread.has_waited_for_kernels = !shape_.starts_early;
    ready_.push_back(&thread);
  }
  permute<Thread*>(ready_);

  try {
    while (!ready_.empty()) {
      takeNextThread();
      (current_->fiber != nullptr ? *current_->fiber : idleFiber()).resume();
      if (failure_) {
        std::rethrow_exception(failure_);
      }
    }
  } catch (const Fault& fault) {
    throw InternalError(concat(describe(*current_), ": ", fault.what()));
  }
  for (const Thread& thread : threads_) {
    if (thread.fiber != nullptr) {
      throw InternalError(
          concat(describe(thread), ": waits at ", thread.waits_at, " that not all threads reach"));
    }
  }
}

Fiber& Grid::idleFiber() {
  if (idle_fibers_.empty()) {
    return fibers_.emplace_back(stacks_.data() + fibers_.size() * Fiber::kStackBytes,
                                [this](Fiber& fiber) { serveThreads(fiber); });
  }
  Fiber& fiber = *idle_fibers_.back();
  idle_fibers_.pop_back();
  return fiber;
}

// A fiber goes straight on from one thread to the next, so threads that never wait cost no switch.
void Grid::serveThreads(Fiber& fiber) {
  while (true) {
    try {
      current_->fiber = &fiber;
      kernel_.run_thread(arguments_);
      endThread();
    } catch (...) {
      failure_ = std::current_exception();
    }
    if (!failure_ && !ready_.empty() && ready_.back()->fiber == nullptr) {
      takeNextThread();
    } else {
      idle_fibers_.push_back(&fiber);
      fiber.pause();
    }
  }
}

void Grid::takeNextThread() {
  current_ = ready_.back();
  ready_.pop_back();
  machine_.thread = current_->index;
  machine_.block = first_block_ + current_->rank;
  machine_.shared_memory = memory_.shared(current_->rank);
}

void Grid::endThread() {
  current_->fiber = nullptr;
  current_->copies.clear();
  if (current_->has_unpublished_stores) {
    throw Fault("ends without publishing its storeToPeer");
  }
  if (!productsInFlight().empty()) {
    throw Fault("ends with products in flight");
  }
  // The kernel after this one waits for this one alone.
  if (!current_->has_waited_for_kernels) {
    throw Fault("ends without waiting for the earlier kernels");
  }
  Block& block = blocks_[current_->rank];
  if (--block.running_threads == 0 && block.cluster_waits < block.cluster_waits_owed) {
    throw InternalError(concat(describe(*block.owed_to), ": ", block.owed_for, " rank ", current_->rank,
                               ", which may have ended"));
  }
  const auto awaits_copies = [](const auto& placed) { return placed.second.barrier.hasCopiesInFlight(); };
  if (block.running_threads == 0 && std::ranges::any_of(block.barriers, awaits_copies)) {
    throw Fault("ends its block with copies in flight");
  }
}

void Grid::pauseThread(const char* place) {
  current_->waits_at = place;
  current_->fiber->pause();
}

void Grid::release(Waiters& waiters) {
  permute<Thread*>(waiters);
  ready_.insert(ready_.end(), waiters.begin(), waiters.end());
  waiters.clear();
}

// Not std::shuffle: a seed must give the same order with every standard library.
template <typename T>
void Grid::permute(std::span<T> items) {
  for (size_t left = items.size(); left > 1; --left) {
    random_state_ = random_state_ * 6364136223846793005U + 1442695040888963407U;
    std::swap(items[left - 1], items[(random_state_ >> 32) * left >> 32]);
  }
}

std::string Grid::describe(const Thread& thread) const {
  return concat("kernel ", name_, ", block ", first_block_ + thread.rank, ", thread ", thread.index);
}

void Grid::checkWaited(const void* address) const {
  if (!current_->has_waited_for_kernels && !memory_.isSettled(address)) {
    throw Fault("touches memory that earlier kernels may be using, before it waits for them");
  }
}

void Grid::waitForEarlierKernels() {
  current_->has_waited_for_kernels = true;
}

void Grid::checkLoad(const void* source, int bytes) {
  checkWaited(source);
  memory_.check(current_->rank, source, bytes, Memory::Space::Either, false);
}

void Grid::checkStore(const void* target, int bytes) {
  checkWaited(target);
  memory_.check(current_->rank, target, bytes, Memory::Space::Either, true);
}

void Grid::loadEnclosing(const char* byte, void* result) {
  checkWaited(byte);
  memory_.loadEnclosing(current_->rank, byte, static_cast<char*>(result));
}

void Grid::prefetch(const void* byte) {
  memory_.check(current_->rank, byte, 1, Memory::Space::Global, false);
}

void Grid::copyAsync(void* target, const void* source, bool valid) {
  checkWaited(source);
  Copy copy{target, {}};
  memory_.check(current_->rank, target, sizeof(copy.bytes), Memory::Space::Shared, true);
  if (valid) {
    memory_.check(current_->rank, source, sizeof(copy.bytes), Memory::Space::Global, false);
    std::memcpy(copy.bytes.data(), source, sizeof(copy.bytes));
  }
  // A real copy lands at any moment until the wait, so neither the old bytes nor the new can be trusted.
  std::memset(target, kPoison, sizeof(copy.bytes));
  current_->copies.push_back(copy);
}

void Grid::waitForCopies() {
  for (const Copy& copy : current_->copies) {
    std::memcpy(copy.target, copy.bytes.data(), sizeof(copy.bytes));
  }
  current_->copies.clear();
}

void Grid::syncBlock() {
  Waiters& waiters = blocks_[current_->rank].at_barrier;
  waiters.push_back(current_);
  if (std::ssize(waiters) == shape_.threads) {
    release(waiters);
  }
  pauseThread("a block barrier");
}

unsigned Grid::shuffle(unsigned word, int source) {
  current_->source_lane = source & (kWarp - 1);
  return meetWarp(word,
                  [](const Offers& offered, const Thread& thread) { return offered[thread.source_lane]; });
}

unsigned Grid::match(unsigned word) {
  return meetWarp(word, [](const Offers& offered, const Thread& thread) {
    unsigned lanes = 0;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      lanes |= (offered[lane] == thread.word ? 1U : 0U) << lane;
    }
    return lanes;
  });
}

unsigned Grid::meetWarp(unsigned word, unsigned (*answer)(const Offers&, const Thread&)) {
  current_->word = word;
  Waiters& warp = blocks_[current_->rank].at_shuffle[current_->index / kWarp];
  warp.push_back(current_);
  if (std::ssize(warp) == kWarp) {
    Offers offered{};
    for (const Thread* thread : warp) {
      offered[thread->index % kWarp] = thread->word;
    }
    for (Thread* thread : warp) {
      thread->word = answer(offered, *thread);
    }
    release(warp);
  }
  pauseThread("a shuffle");
  return current_->word;
}

template <typename Execute>
void Grid::meetAtTensorCores(void* share, Execute execute) {
  current_->share = share;
  Waiters& warp = blocks_[current_->rank].at_product[current_->index / kWarp];
  warp.push_back(current_);
  if (std::ssize(warp) == kWarp) {
    std::array<void*, kWarp> lanes{};
    for (const Thread* thread : warp) {
      lanes.at(thread->index % kWarp) = thread->share;
    }
    execute(lanes);
    release(warp);
  }
  pauseThread("a product of tiles");
}

ProductsInFlight& Grid::productsInFlight() {
  return blocks_[current_->rank].in_flight[current_->index / kWarp];
}

std::span<const char> Grid::sharedMemory() const {
  return {memory_.shared(current_->rank), static_cast<size_t>(shape_.shared_bytes)};
}

void Grid::multiplyTiles(Fragments* fragments) {
  meetAtTensorCores(fragments, multiplyFragments);
}

void Grid::loadTiles(unsigned* tiles, const void* row, bool transposes) {
  memory_.check(current_->rank, row, 16, Memory::Space::Shared, false);
  TileRows share{tiles, row};
  meetAtTensorCores(&share, [&](const auto& lanes) { loadTileRows(lanes, transposes); });
}

void Grid::storeTiles(void* row, const unsigned* tiles) {
  memory_.check(current_->rank, row, 16, Memory::Space::Shared, true);
  StoredRows share{tiles, row};
  meetAtTensorCores(&share, storeTileRows);
}

void Grid::startProduct(GroupProduct* product) {
  meetAtTensorCores(product, [&](const auto& lanes) {
    productsInFlight().start(lanes, current_->index / kWarp % 4, sharedMemory());
  });
}

void Grid::waitForProducts() {
  meetAtTensorCores(nullptr, [&](const auto&) { productsInFlight().land(sharedMemory()); });
}

void Grid::arriveAtCluster(bool publish) {
  if (current_->cluster_arrivals++ != current_->cluster_waits) {
    throw Fault("arrives at the cluster barrier twice without waiting");
  }
  if (publish) {
    current_->has_unpublished_stores = false;
  }
  if (++cluster_arrivals_ == std::ssize(threads_)) {
    cluster_arrivals_ = 0;
    ++cluster_barriers_;
    release(at_cluster_barrier_);
  }
}

void Grid::waitForCluster() {
  if (current_->cluster_arrivals == current_->cluster_waits) {
    throw Fault("waits for the cluster barrier without arriving");
  }
  if (cluster_barriers_ < current_->cluster_arrivals) {
    at_cluster_barrier_.push_back(current_);
    pauseThread("a cluster barrier");
  }
  Block& block = blocks_[current_->rank];
  block.cluster_waits = std::max(block.cluster_waits, ++current_->cluster_waits);
}

void Grid::storeToPeer(unsigned* local, int rank, unsigned word) {
  std::memcpy(placeAtPeer(local, rank, "storeToPeer to"), &word, sizeof(word));
  current_->has_unpublished_stores |= rank != current_->rank;
}

unsigned Grid::loadFromPeer(const unsigned* local, int rank) {
  unsigned word = 0;
  std::memcpy(&word, placeAtPeer(local, rank, "loadFromPeer of"), sizeof(word));
  return word;
}

// Judged by the barriers before and after the access, so the verdict does not depend on the seed.
char* Grid::placeAtPeer(const unsigned* local, int rank, const char* access) {
  memory_.check(current_->rank, local, sizeof(*local), Memory::Space::Shared, true);
  if (rank < 0 || rank >= shape_.blocks_per_cluster) {
    throw Fault(concat(access, " rank ", rank, ", which is outside the cluster"));
  }
  if (rank != current_->rank) {
    Block& peer = blocks_[rank];
    if (current_->cluster_waits == 0) {
      throw Fault(concat(access, " rank ", rank, ", which may not have started"));
    }
    if (peer.running_threads == 0) {
      throw Fault(concat(access, " rank ", rank, ", which may have ended"));
    }
    if (peer.cluster_waits_owed <= current_->cluster_arrivals) {
      peer.cluster_waits_owed = current_->cluster_arrivals + 1;
      peer.owed_to = current_;
      peer.owed_for = access;
    }
  }
  return memory_.shared(rank) + offsetInShared(local);
}

void Grid::failIndexCheck(const char* complaint) {
  throw UserError(concat(complaint, " in ", describe(*current_)));
}

void Grid::failOverflow() {
  throw InternalError(concat(describe(*current_), ": signed integer arithmetic overflows"));
}

}  // namespace nvf::emulator

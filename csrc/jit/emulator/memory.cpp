#include "jit/emulator/memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "errors.h"

namespace nvf::emulator {
namespace {

int64_t offsetOf(const void* address, const void* begin) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin));
}

bool contains(const void* begin, size_t size, const void* address, int bytes) {
  const int64_t offset = offsetOf(address, begin);
  return offset >= 0 && offset <= static_cast<int64_t>(size) - bytes;
}

}  // namespace

Memory::Memory(std::span<const BufferExtent> buffers, const LaunchShape& shape)
    : buffers_(buffers), shape_(shape), windows_(shape.blocks_per_cluster * kWindowBytes) {}

void Memory::poisonShared() {
  for (int rank = 0; rank < shape_.blocks_per_cluster; ++rank) {
    std::memset(shared(rank), kPoison, shape_.shared_bytes);
  }
}

bool Memory::isShared(const void* address) const {
  return contains(windows_.data(), windows_.size(), address, 1);
}

bool Memory::isSettled(const void* address) const {
  return std::ranges::none_of(buffers_, [&](const BufferExtent& buffer) {
    return !buffer.settled && contains(buffer.begin, buffer.bytes, address, 1);
  });
}

bool Memory::allows(int rank, const void* address, int bytes, bool store) const {
  if (isShared(address)) {
    return contains(shared(rank), shape_.shared_bytes, address, bytes);
  }
  // Buffers may overlap, as views of one storage do.
  return std::any_of(buffers_.begin(), buffers_.end(), [&](const BufferExtent& buffer) {
    return contains(buffer.begin, buffer.bytes, address, bytes) && (buffer.writable || !store);
  });
}

std::string Memory::describeNearestBuffer(const void* address) const {
  if (buffers_.empty()) {
    return "there are no buffers";
  }
  const auto distance = [&](const BufferExtent& buffer) {
    const int64_t offset = offsetOf(address, buffer.begin);
    return std::max(-offset, offset + 1 - static_cast<int64_t>(buffer.bytes));
  };
  const auto nearest = std::min_element(buffers_.begin(), buffers_.end(), [&](const auto& a, const auto& b) {
    return distance(a) < distance(b);
  });
  return concat("offset ", offsetOf(address, nearest->begin), " of buffer ", nearest - buffers_.begin(),
                ", which has ", nearest->bytes, " bytes");
}

void Memory::check(int rank, const void* address, int bytes, Space space, bool store) const {
  const bool is_shared = isShared(address);
  const char* cause = nullptr;
  if (space == (is_shared ? Space::Global : Space::Shared)) {
    cause = is_shared ? "must be to global memory" : "must be to shared memory";
  } else if ((reinterpret_cast<uintptr_t>(address) & (bytes - 1)) != 0) {
    cause = "is misaligned";
  } else if (allows(rank, address, bytes, store)) {
    return;
  } else if (is_shared) {
    cause = "is outside shared memory";
  } else {
    cause = allows(rank, address, bytes, false) ? "is to a read-only buffer" : "is outside every buffer";
  }
  const std::string place = is_shared ? concat("offset ", offsetOf(address, shared(rank)), " of ",
                                               shape_.shared_bytes, " shared bytes")
                                      : describeNearestBuffer(address);
  throw Fault(concat("a ", store ? "store" : "load", " of ", bytes, " bytes ", cause, " (", place, ")"));
}

void Memory::loadEnclosing(int rank, const char* byte, char* result) const {
  check(rank, byte, 1, Space::Either, false);
  const char* const first = byte - reinterpret_cast<uintptr_t>(byte) % 16;
  check(rank, first + 15, 1, Space::Either, false);  // An allocation may end where its tensor does.
  if (allows(rank, first, 16, false)) {
    std::memcpy(result, first, 16);
    return;
  }
  for (int i = 0; i < 16; ++i) {
    result[i] = allows(rank, first + i, 1, false) ? first[i] : static_cast<char>(kPoison);
  }
}

}  // namespace nvf::emulator

#include "jit/emulator/copy_engine.h"

#include <algorithm>
#include <cstring>

#include "errors.h"
#include "jit/emulator/memory.h"

namespace nvf::emulator {

TensorMap encodeTensorMap(const BoxedTensor& tensor) {
  const auto is_size = [](uint64_t size) { return size > 0 && size <= uint64_t{1} << 32U; };
  const auto is_stride = [](uint64_t bytes) { return bytes % 16 == 0 && bytes < uint64_t{1} << 40U; };
  NVF_ASSERT(
      reinterpret_cast<uintptr_t>(tensor.address) % 16 == 0 && std::ranges::all_of(tensor.strides, is_stride),
      "a tensor map needs an address and strides that are multiples of 16 bytes");
  NVF_ASSERT(std::ranges::all_of(tensor.sizes, is_size) && tensor.box_rows > 0 && tensor.box_rows <= 256,
             "a tensor map's sizes or box are out of range");
  static_assert(sizeof(tensor) <= sizeof(TensorMap));
  TensorMap map{};
  std::memcpy(map.opaque.data(), &tensor, sizeof(tensor));
  return map;
}

BoxedTensor decodeTensorMap(const void* map) {
  BoxedTensor tensor;
  std::memcpy(&tensor, map, sizeof(tensor));
  return tensor;
}

std::vector<char> readBox(const BoxedTensor& tensor, std::array<int, 3> corner,
                          const std::function<void(const char* first, const char* last)>& check) {
  constexpr int64_t kRowBytes = BoxedTensor::kRowBytes;
  const int64_t first_byte = int64_t{corner[0]} * tensor.element_bytes;
  if (first_byte % 16 != 0) {
    throw Fault("a box does not start at a multiple of 16 bytes");
  }
  const int64_t begin = std::max<int64_t>(-first_byte, 0);
  const int64_t end =
      std::min(static_cast<int64_t>(tensor.sizes[0] * tensor.element_bytes) - first_byte, kRowBytes);
  const auto is_inside = [&](int axis, int64_t at) {
    return at >= 0 && std::cmp_less(at, tensor.sizes.at(axis));
  };
  std::vector<char> box(tensor.box_rows * kRowBytes);
  for (uint32_t row = 0; row < tensor.box_rows && begin < end; ++row) {
    const int64_t y = int64_t{corner[1]} + row;
    if (is_inside(1, y) && is_inside(2, corner[2])) {
      const char* const source = static_cast<const char*>(tensor.address) + y * tensor.strides[0] +
                                 corner[2] * tensor.strides[1] + first_byte;
      check(source + begin, source + end - 1);
      for (int64_t at = begin; at < end; at += 16) {
        std::memcpy(&box[row * kRowBytes + (static_cast<uint64_t>(at) ^ row % 8 * 16)], source + at,
                    std::min<int64_t>(end - at, 16));
      }
    }
  }
  return box;
}

bool PhaseBarrier::arrive(int announced_bytes) {
  if (missing_arrivals_-- == 0) {
    throw Fault("arrives at a barrier more often than its phase expects");
  }
  missing_bytes_ += announced_bytes;
  return endPhaseIfComplete();
}

bool PhaseBarrier::receive(char* target, std::vector<char> bytes) {
  std::memset(target, kPoison, bytes.size());
  missing_bytes_ -= std::ssize(bytes);
  coming_.emplace_back(target, std::move(bytes));
  return endPhaseIfComplete();
}

bool PhaseBarrier::endPhaseIfComplete() {
  if (missing_arrivals_ > 0 || missing_bytes_ != 0) {
    return false;
  }
  if (!arrived_.empty()) {
    throw Fault("ends a barrier's phase before anyone has waited for the copies of the last");
  }
  arrived_.swap(coming_);
  missing_arrivals_ = arrivals_;
  ++phase_;
  return true;
}

void PhaseBarrier::land() {
  for (const auto& [target, bytes] : std::exchange(arrived_, {})) {
    std::ranges::copy(bytes, target);
  }
}

}  // namespace nvf::emulator

#include "jit/emulator/tensor_core_math.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "jit/emulator/memory.h"

namespace nvf::emulator {
namespace {

constexpr size_t kDepth = 16;

uint16_t elementAt(const void* elements, size_t place) {
  uint16_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(elements) + 2 * place, sizeof(bits));
  return bits;
}

float widen(uint16_t bits, bool is_half) {
  if (!is_half) {
    return std::bit_cast<float>(uint32_t{bits} << 16U);
  }
  const auto moved = std::bit_cast<float>((bits & 0x8000U) << 16U | (bits & 0x7fffU) << 13U);
  const bool is_finite = (bits & 0x7c00U) != 0x7c00U;
  return is_finite ? moved * 0x1p112F : (bits & 0x3ffU) != 0 ? NAN : std::copysign(INFINITY, moved);
}

bool isFloat8(Format format) {
  return format == Format::Float8E4M3 || format == Format::Float8E5M2;
}

// Float8 moves to the top of a half. With 4 bits of exponent, that is 2^8 too small.
float widenByte(unsigned byte, Format format) {
  if (format == Format::Float8E5M2) {
    return widen(byte << 8U, true);
  }
  return (byte & 0x7fU) == 0x7fU ? NAN : widen((byte & 0x80U) << 8U | (byte & 0x7fU) << 7U, true) * 0x1p8F;
}

// Of 16 pairs of bytes. Those of 16-bit floats fill only every other place.
using Line = std::array<float, 2 * kDepth>;
template <typename Read>
Line widenLine(Format format, Read read) {
  Line line{};
  for (size_t k = 0; k < kDepth; ++k) {
    const uint16_t bits = read(k);
    line.at(2 * k) = isFloat8(format) ? widenByte(bits & 0xffU, format) : widen(bits, format == Format::Half);
    line.at(2 * k + 1) = isFloat8(format) ? widenByte(bits >> 8U, format) : 0;
  }
  return line;
}

// Lane 4g + q holds rows g and g + 8 of a left tile and of the sums, and column g of a right tile. Along the
// other axis it holds places 2q and 2q + 1, and those 8 further on.
size_t laneAt(size_t line, size_t place) {
  return line % 8 * 4 + place % 8 / 2;
}
size_t slotAt(size_t row, size_t place) {
  return place / 8 * 4 + row / 8 * 2 + place % 2;
}

}  // namespace

void multiplyFragments(std::span<void* const> lanes) {
  const auto of = [&](size_t line, size_t place) {
    return static_cast<Fragments*>(lanes[laneAt(line, place)]);
  };
  for (size_t row = 0; row < 16; ++row) {
    for (size_t column = 0; column < 8; ++column) {
      float& sum = of(row, column)->sums[slotAt(row, column)];
      double exact = sum;
      for (size_t k = 0; k < kDepth; ++k) {
        exact += double{of(row, k)->left[slotAt(row, k)]} * of(column, k)->right[k / 8 * 2 + k % 2];
      }
      sum = static_cast<float>(exact);
    }
  }
}

void loadTileRows(std::span<void* const> lanes, bool transposes) {
  const auto of = [&](size_t lane) { return static_cast<TileRows*>(lanes[lane]); };
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    for (size_t tile = 0; tile < 4; ++tile) {
      const auto element = [&](size_t place) -> unsigned {
        return elementAt(of(8 * tile + (transposes ? place : lane / 4))->row, transposes ? lane / 4 : place);
      };
      of(lane)->tiles[tile] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16U;
    }
  }
}

void storeTileRows(std::span<void* const> lanes) {
  const auto of = [&](size_t lane) { return static_cast<StoredRows*>(lanes[lane]); };
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    for (size_t tile = 0; tile < 4; ++tile) {
      std::memcpy(static_cast<char*>(of(8 * tile + lane / 4)->row) + lane % 4 * 4, of(lane)->tiles + tile, 4);
    }
  }
}

uint16_t ProductsInFlight::read(std::span<const char> shared, uint64_t descriptor, size_t line, size_t k,
                                bool down) {
  const auto [row, column] = down ? std::pair(k, line) : std::pair(line, k);
  const auto field = [&](unsigned first_bit) { return (descriptor >> first_bit & 0x3fffU) * 16; };
  if (descriptor >> 46U != 1U << 16U || field(0) % 1024 >= 128) {
    throw Fault("a product's operand does not start a swizzle of 128 bytes");
  }
  size_t address = field(0) + column / 64 * field(16) + row / 8 * field(32) + row % 8 * 128 + column % 64 * 2;
  address ^= (address >> 7U & 7U) << 4U;
  if (address >= shared.size()) {
    throw Fault("a product's operand is outside shared memory");
  }
  return reads_.emplace_back(address, elementAt(shared.data(), address / 2)).second;
}

void ProductsInFlight::start(std::span<void* const> lanes, int warp, std::span<const char> shared) {
  const auto of = [&](size_t lane) { return static_cast<const GroupProduct*>(lanes[lane]); };
  const GroupProduct& product = *of(0);
  const auto columns = static_cast<size_t>(product.columns);
  const bool weighs = product.left_words != nullptr;
  std::vector<float*> targets;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    if (of(lane)->left != product.left || of(lane)->right != product.right) {
      throw Fault("the lanes of a warp describe different operands");
    }
    float* const sums = of(lane)->sums;
    targets.push_back(sums_.try_emplace(sums, sums, sums + columns / 2).first->second.data());
    std::memset(sums, kPoison, columns / 2 * sizeof(float));
  }
  std::array<Line, 16> left{};
  for (size_t row = 0; row < 16; ++row) {
    left.at(row) = widenLine(product.left_format, [&](size_t k) {
      return weighs ? elementAt(of(laneAt(row, k))->left_words, slotAt(row, k))
                    : read(shared, product.left, 16 * static_cast<size_t>(warp) + row, k, product.left_down);
    });
  }
  const size_t step = isFloat8(product.left_format) ? 1 : 2;
  for (size_t column = 0; column < columns; ++column) {
    const Line right = widenLine(product.right_format, [&](size_t k) {
      return read(shared, product.right, column, k, product.right_down);
    });
    for (size_t row = 0; row < 16; ++row) {
      float& sum = targets[laneAt(row, column)][slotAt(row, column)];
      double exact = product.adds ? sum : 0;
      for (size_t k = 0; k < right.size(); k += step) {
        exact += double{left.at(row).at(k)} * right.at(k);
      }
      sum = static_cast<float>(exact);
    }
  }
}

void ProductsInFlight::land(std::span<const char> shared) {
  for (const auto& [address, bits] : reads_) {
    if (elementAt(shared.data(), address / 2) != bits) {
      throw Fault("a product's operand changed while it was in flight");
    }
  }
  for (const auto& [target, sums] : sums_) {
    std::ranges::copy(sums, target);
  }
  sums_.clear();
  reads_.clear();
}

}  // namespace nvf::emulator

// Reads the values of a fusion's symbols off the inputs of one call, and refuses inputs that do not fit.
#pragma once

#include <span>
#include <vector>

#include "ir/fusion.h"
#include "symbolic/size_oracle.h"

namespace nvf {

// What the compiler may know of one input.
struct InputFacts {
  std::span<const int64_t> sizes;  // Of a tensor.
  std::span<const int64_t> strides;
  int64_t alignment = kVectorBytes;
  int64_t integer = 0;  // Of an integer.
};

// Whether generated code or a view depends on each value's sizes and layout, by id. The others only
// pass through ATen, and need not be as traced: attention's saved state, for one, is not.
std::vector<bool> findInspectedValues(const Fusion& fusion);

class InputBinder {
 public:
  explicit InputBinder(const Fusion& fusion);

  // The fusion's own symbols, followed by the strides and alignments of its inputs.
  SizeBindings bind(std::span<const InputFacts> inputs) const;

  bool isInspected(size_t input) const { return inspected_[input]; }
  Sym stride(size_t input, int dim) const;
  Sym alignment(size_t input) const;

 private:
  struct Source {
    size_t input;
    int dim;  // -1 for an integer.
    Range range;
  };

  void findSources(bool inspected);
  void checkShape(size_t input, const InputFacts& facts, const SizeBindings& sizes) const;

  const Fusion& fusion_;
  std::vector<bool> inspected_;
  std::vector<std::optional<Source>> sources_;  // By slot.
  std::vector<int> first_slot_;                 // By input: its alignment, then its strides.
  int slot_count_;
};

}  // namespace nvf

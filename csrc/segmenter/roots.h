// The first cut: which tensors are computed once. All others are recomputed by whatever needs them.
#pragma once

#include <vector>

#include "ir/fusion.h"
#include "symbolic/size_oracle.h"

namespace nvf {

class Roots {
 public:
  Roots(const Fusion& fusion, const SizeOracle& oracle);

  // Whether it is defined by a segment of its own, to begin with.
  bool contains(const TensorView* tensor) const { return state_[tensor->id()] != State::Inlined; }
  // Whether kernels read it from memory. They look through most views instead, to the tensor beneath.
  bool isRead(const TensorView* tensor) const { return state_[tensor->id()] == State::Read; }
  // Whether it must be in memory even if no kernel reads it.
  bool isPinned(const TensorView* tensor) const { return pinned_[tensor->id()]; }

  // Makes kernels read it from memory. Returns the roots that this adds.
  std::vector<TensorView*> add(TensorView* tensor);
  void remove(const TensorView* tensor) { state_[tensor->id()] = State::Inlined; }

 private:
  enum class State { Inlined, Alias, Read };

  void pin(TensorView* tensor, std::vector<TensorView*>* added = nullptr);
  void addExpensive(const std::vector<const Expr*>& exprs, const SizeOracle& oracle);

  std::vector<State> state_;
  std::vector<bool> pinned_;
};

// A view that costs no kernel once its base is in memory.
inline bool isAliasView(const TensorView* tensor) {
  return tensor->alias && tensor->definition()->isView();
}

// A copy into the memory that already holds its operand.
inline bool isElidedCopy(const Expr& expr) {
  return expr.is<Cast>() && expr.output()->alias && expr.tensorInput() != nullptr &&
         expr.tensorInput()->buffer() == expr.output()->buffer();
}

inline bool sameLayout(const TensorView& a, const TensorView& b) {
  for (int dim = 0; dim < a.rank(); ++dim) {
    if (a.shape()[dim] != 1 && a.layout.strides[dim] != b.layout.strides[dim]) {
      return false;
    }
  }
  return a.layout.alignment == b.layout.alignment;
}

}  // namespace nvf

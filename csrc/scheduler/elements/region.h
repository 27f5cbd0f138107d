// A piece of a fusion: what it takes to compute some tensors from others that are in memory.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/fusion.h"

namespace nvf {

struct Region {
  std::vector<TensorView*> inputs;
  std::vector<const Expr*> exprs;  // Producers first.
  std::vector<TensorView*> outputs;

  // Walks back from the outputs' definitions until `is_input` says to stop.
  static Region behind(std::vector<TensorView*> outputs,
                       const std::function<bool(const TensorView*)>& is_input);

  // Divides the outputs into those that need no result of the chosen expressions, and those that do.
  std::pair<Region, Region> partAt(const std::function<bool(const Expr*)>& is_chosen) const;

  // The ops of the user's program that it holds, in order.
  std::vector<std::string> opNames() const;
  // The lines of the user's source that they are on, each once.
  std::vector<std::string> sourceLines() const;
};

// Why a region cannot be one kernel. Thrown while planning, and caught by planKernel.
struct Refusal {
  std::string reason;
  TensorView* cut = nullptr;  // If known, a tensor whose being in memory would help.
};

}  // namespace nvf

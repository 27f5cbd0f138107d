// Products that have few rows and one left operand, with the work on their operands and results.
#pragma once

#include "scheduler/plan.h"
#include "scheduler/product/skinny_tiling.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {

// The first space is the left operand's. The others repeat those of the epilogues.
struct SkinnyPlan : Plan {
  TensorView* left;
  std::vector<Epilogue> epilogues;
  SkinnyTiling tiling;
  // If given, every block first computes the left operand into shared memory, by a whole outline of Rows. It
  // may then reduce along its rows, as a norm does.
  std::optional<Tiling> preparation;
  bool reads_early = false;  // No kernel of the fusion writes the weights, so they are read before the wait.
  int64_t left_pitch = 0;    // In elements, there.

  static bool matches(const Region& region);
  static std::vector<SkinnyPlan> candidates(const Region& region, const DeviceProperties& device,
                                            SizeOracle& oracle, Leaning leaning = {});
  static std::optional<double> libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                                   const SizeOracle& oracle);
};

// The sums come first, then the left operand, then what its reductions need.
struct SkinnyMemory {
  SkinnyMemory(const SkinnyPlan& plan, bool wide);

  int64_t left;
  SharedMemory preparation;
};

std::ostream& operator<<(std::ostream& out, const SkinnyPlan& plan);

}  // namespace nvf

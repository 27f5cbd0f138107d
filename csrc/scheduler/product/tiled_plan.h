// Large products on Hopper, with the work on their results. The products are calls of the
// library, which stay as they are wherever the segmenter finds that faster.
#pragma once

#include "scheduler/plan.h"
#include "scheduler/product/boxed_operand.h"
#include "scheduler/product/tiled_tiling.h"
#include "scheduler/rows/tiling.h"

namespace nvf {

// The first space is the epilogue's. The others only load the operands.
struct TiledPlan : Plan {
  // The products that follow one another into a tile's sums.
  struct Term {
    BoxedOperand left;
    std::vector<BoxedOperand> rights;  // One for each factor.
    Sym depth;
    double factor;
  };

  TileEpilogue epilogue;
  std::vector<Term> terms;
  std::map<const TensorView*, Alias> places;  // Of the groups' ends, and of the scales.
  TiledTiling tiling;
  Sym clusters;
  std::optional<Tiling> finishing;  // Of a second kernel, for the epilogue's reductions.

  const ProductCall& call() const { return epilogue.call(); }

  static bool matches(const Region& region);
  static std::vector<TiledPlan> candidates(const Region& region, const DeviceProperties& device,
                                           SizeOracle& oracle, Leaning leaning = {});
  static std::optional<double> libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                                   const SizeOracle& oracle);
};

std::ostream& operator<<(std::ostream& out, const TiledPlan& plan);

}  // namespace nvf

// What follows from some large products, and which of their columns a tile must hold.
//
// A tile's sums wait in shared memory, so a result may read any column of its row that the tile has. The tile
// is made of *factors*: equally wide stretches of the right operands, such as a gate and an up-projection.
#pragma once

#include <map>

#include "scheduler/product/result_places.h"
#include "scheduler/product/shared_sums.h"

namespace nvf {

struct TileEpilogue {
  static constexpr int64_t kLanes = 8;

  struct Factor {
    ProductCall call;
    Sym first_column;  // The one that column 0 of the results starts from.
  };

  // Throws a Refusal.
  TileEpilogue(const Region& region, const ProductCall& first, SizeOracle& oracle);

  ElementGraph results;
  std::vector<Factor> factors;
  std::vector<Summand> summands;    // Further products in the sums of the only factor.
  std::map<NodeId, int> factor_of;  // By leaf.
  // Results read their neighbours within runs of so many columns, as a rotation does within a head.
  int64_t run = 1;
  // [batches, 1, columns], if the products have addends. One term for each factor.
  std::optional<ElementGraph> addends;
  std::vector<NodeId> addend_terms;

  int64_t reducedWords() const;  // Of the states of all reductions, for one row or column.
  const ProductCall& call() const { return factors[0].call; }
  const Sym& columns() const { return results.extents[kColumnAxis]; }
  std::optional<Level> reducedLevel() const {
    return results.reductions.empty() ? std::nullopt : std::optional(results.reductions[0].level);
  }
  // The loads that the elements need.
  std::vector<NodeId> loads() const;
};

}  // namespace nvf

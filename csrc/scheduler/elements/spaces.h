// Chooses a region's iteration spaces, and where in them each output is stored.
#pragma once

#include <vector>

#include "scheduler/elements/puller.h"
#include "scheduler/elements/seams.h"

namespace nvf {

// Outputs that are one-to-one, with their points in the index variables of a space of these extents.
struct OutputGroup {
  Shape extents;
  std::vector<StoredPoint> stored;
};
std::vector<OutputGroup> groupOutputs(const Region& region);

// For a region with no reduction. Outputs that are one-to-one share a space; each other space gets
// its own range of blocks. With `cut_at_seams`, so does each wide piece of a cat or a pad.
std::vector<ElementGraph> elementwiseSpaces(const Region& region, bool cut_at_seams = false);

// The space is `reference`'s. Each output must be one-to-one with its elements, its rows or its columns.
ElementGraph spaceOfRows(const Region& region, TensorView* reference, const std::vector<int>& column_axes,
                         Puller::Leaves leaves = nullptr);

// The same for a Reduce's input and axes. If another reduces only some of the remaining axes, the rest are
// groups.
ElementGraph spaceOfReduction(const Region& region, const Expr& reduction);

// Leaves for the results of `expr`, which a skeleton provides only at each point's own element.
Puller::Leaves ownResultsOf(const Expr& expr);

// As spaceOfRows, and the graph hands each element of `terms` to a skeleton.
ElementGraph spaceOfTerms(const Region& region, TensorView* terms, const std::vector<int>& column_axes);

// Refuses spaces that no kernel can run together.
void checkSpaces(const std::vector<ElementGraph>& spaces, bool cut_at_seams = false);

// The space is that of a WindowReduce. Each output must be one-to-one with its results.
ElementGraph windowSpace(const Region& region, const Expr& reduction);

}  // namespace nvf

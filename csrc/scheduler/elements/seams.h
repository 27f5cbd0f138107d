// Cuts a space where a cat or a pad changes from one source to the next. Each piece then computes only its
// own source, where the whole would compute them all and select one.
#pragma once

#include <vector>

#include "scheduler/elements/element_graph.h"
#include "scheduler/elements/region.h"
#include "symbolic/size_oracle.h"

namespace nvf {

// Which element of an output a point of a space stores.
struct StoredPoint {
  TensorView* output;
  Coordinates point;
};

// Nothing if no axis has seams at fixed places, far enough apart for the pieces to fill cache lines.
std::vector<ElementGraph> piecesBetweenSeams(const Region& region, const ElementGraph& whole,
                                             const std::vector<StoredPoint>& stored);

// Whether it joins groups of pieces, so many and so large that a kernel must be cut at their seams: a thread
// that tested them all would keep registers for each. Pieces behind `inputs` do not count.
bool isLongCat(const Expr& expr, const SizeOracle& oracle, const std::vector<TensorView*>& inputs = {});
bool hasLongCat(const Region& region, const SizeOracle& oracle);

}  // namespace nvf

// Reductions over runs of neighbouring rows, such as an embedding's bags. They suit many short runs, where a
// ragged reduction would give each one a block.
#pragma once

#include "ir/fusion.h"

namespace nvf {

// Both are int32.
struct Runs {
  TensorView* bounds;   // Where each starts, and where the last ends.
  TensorView* of_rows;  // The run of each row.
};

// The first `count` offsets start runs, and the last run ends with the rows. Reading the bounds is an error
// at run time unless all the offsets ascend from 0 and stay within the rows.
Runs runsStartingAt(TensorView* offsets, const Sym& count, const Sym& rows);

// Along axis 0, and always in the same order. Half types give float32, and an empty run -0.
TensorView* sumOfRuns(TensorView* terms, const Runs& runs);
// Of int64 terms. An empty run gives the least int64.
TensorView* maxOfRuns(TensorView* terms, const Runs& runs);

}  // namespace nvf

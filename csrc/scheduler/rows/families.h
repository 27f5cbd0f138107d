// The families of Rows, and what they share.
#pragma once

#include <optional>

#include "scheduler/elements/region.h"
#include "scheduler/rows/problem.h"

namespace nvf {

// Each is a pure function of sizes and device properties. It gives nothing for a problem that the next family
// should have, and throws a Refusal for one that none can take.
Tiling tilePointWise(const Problem& problem, int64_t threads);
std::optional<Tiling> tileBlockTables(const Problem& problem);
std::optional<Tiling> tileTranspose(const Problem& problem);
std::optional<Tiling> tileReduction(const Problem& problem);
std::optional<Tiling> tileInnerPersistent(const Problem& problem);
std::optional<Tiling> tileOuterPersistent(const Problem& problem);
std::optional<Tiling> tileInnerOuter(const Problem& problem);
std::optional<Tiling> tileRagged(const Problem& problem);

// For all spaces of a kernel, given its largest.
int64_t pointWiseThreads(const Problem& problem);

// Without launches.
double estimateMicroseconds(const Problem& problem, const Tiling& tiling);

// The tiling of the second kernel of a split reduction, which merges the partial results of each of
// the elements of `kept`. Only the columns' threads matter: they stride over the partial results.
Tiling finishingTiling(const Problem& problem, const std::vector<int>& kept, const Sym& partials);

// The rows and columns of a reduction in memory order, with the fastest vectorised. `in_order` forbids
// peeling.
Tiling reductionAxes(const Problem& problem, bool in_order = false);

// How many steps keep about `bytes` of a thread's loads in flight.
int64_t stepsInFlight(const Problem& problem, const Tiling& tiling, int64_t bytes);

// Tiles with the rows fastest, in which the accesses that are contiguous along the columns are turned
// in shared memory. None if there are no such accesses, or if they would not fill tiles. Tiles are square, or
// for elementwise work with few columns, narrow.
std::optional<Tiling> turningTiles(const Problem& problem, std::vector<int> rows, std::vector<int> columns,
                                   int64_t most_threads);

// The fewest threads, a power of two or whole warps, that cover `vectors` in at most `steps` steps.
// Sets the steps to as few as then suffice.
void coverRow(Spread& columns, int64_t vectors, int64_t steps, int64_t most_threads);

// For rows that are fastest in memory. A block's rows fill at least two 32-byte sectors, and its other
// threads go down the `depth` columns, in about `steps` steps if they are enough.
int64_t threadsAcrossRows(const Problem& problem, const Tiling& tiling);
void coverSpreadRows(Tiling& tiling, const Problem& problem, int64_t depth, int64_t steps, int64_t threads);

// Whether its loads are whole vectors at addresses that are known early, as copies to shared memory need.
bool copiesInBackground(const Problem& problem, const Tiling& tiling);

// Puts as many rows in a block as bring it to about `threads` threads, in whole warps.
void fillBlock(Tiling& tiling, const Problem& problem, int64_t threads);

// Asks the compiler to keep each thread within so many registers.
void limitRegisters(Tiling& tiling, const Problem& problem, int64_t registers);

}  // namespace nvf

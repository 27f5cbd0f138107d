#include "scheduler/product/tiled_tiling.h"

#include <algorithm>
#include <cmath>

#include "scheduler/elements/costs.h"
#include "scheduler/rows/problem.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {
namespace {

constexpr int64_t kPanelColumns = 64;
constexpr int64_t kMostColumns = 256;
constexpr int64_t kMostStages = 6;
constexpr int64_t kStripRows = 16;
constexpr int64_t kStrips = TiledTiling::kRows / kStripRows;
constexpr int64_t kRowsOfThread = 4;  // In a panel of a strip.
// What a multiplying and a finishing thread have together, once the copying warpgroup has kept 32 of its 96.
constexpr int64_t kRegistersOfPair = 224;

// For how many of its rows a thread of the epilogue can hold the loads. One of them is the row at work.
int64_t rowsInRegisters(const TileEpilogue& epilogue, int64_t registers) {
  constexpr int64_t kForArithmetic = 44;
  const auto reducers = std::ssize(epilogue.results.reductions) * 8;
  int64_t for_a_row = 0;
  for (const NodeId load : epilogue.loads()) {
    for_a_row += 2 * sizeOf(epilogue.results.nodes[load].dtype);
  }
  return (registers - kForArithmetic - reducers) / std::max<int64_t>(for_a_row, 1);
}

int64_t rowsAhead(const TileEpilogue& epilogue, int64_t registers) {
  return std::min<int64_t>(roundDownToPowerOfTwo(rowsInRegisters(epilogue, registers) - 1), kRowsOfThread);
}

// How often the epilogue waits for memory in a panel. L1 has little room, so spills wait as long as loads.
int64_t waitsInPanel(const TiledTiling& tiling, const TileEpilogue& epilogue) {
  const ElementGraph& results = epilogue.results;
  const auto is_matrix = [&](NodeId load) {
    return (results.nodes[load].axes & results.columns) != 0 &&
           (results.nodes[load].axes & results.rows()) != 0;
  };
  if (std::ranges::none_of(epilogue.loads(), is_matrix)) {
    return 0;
  }
  const bool spills = rowsInRegisters(epilogue, tiling.finishing_registers) < 1;
  return (spills ? 2 : 1) * kRowsOfThread / tiling.rows_ahead;
}

double instructionsForEachElement(const ElementGraph& results) {
  constexpr double kForEachReduction = 3;
  constexpr double kForEachUnalignedStore = 6;
  const std::vector<bool> needed = results.needed(results.workOf(0));
  double instructions = kForEachReduction * static_cast<double>(results.reductions.size());
  for (const Store& store : results.stores) {
    instructions += store.length ? kForEachUnalignedStore : 0;
  }
  for (size_t id = 0; id < needed.size(); ++id) {
    const Node& node = results.nodes[id];
    instructions += needed[id] && (node.axes & results.columns) != 0 ? instructionsOf(node) : 0;
  }
  return instructions;
}

}  // namespace

int64_t TiledTiling::sharedBytes() const {
  constexpr int64_t kHandoverBytes = 16;
  const int64_t loaded_width = right_down ? ceilDiv(width, kPanelColumns) * kPanelColumns : width;
  const int64_t strip = (kStripRows + (has_scales ? 4 : has_addend ? 1 : 0)) * (factors * width + 8);
  return stages * kDepthBytes * (kRows + factors * loaded_width) + 2 * kStrips * strip +
         (stages + kStrips + 1) * kHandoverBytes + kStrips * width * column_words * kWordBytes;
}

Sym TiledTiling::clusterTiles(const TileEpilogue& epilogue) const {
  const ProductCall& call = epilogue.call();
  const Sym partly_filled = call.groups == ProductCall::Groups::OfRows ? call.ends->numel() : 0;
  return call.batches() * (ceilDiv(call.rows(), kRows * blocks) + partly_filled) *
         ceilDiv(epilogue.columns(), width);
}

Sym TiledTiling::partials(const TileEpilogue& epilogue) const {
  const Shape& extents = epilogue.results.extents;
  return epilogue.reducedLevel() == Level::Row ? ceilDiv(epilogue.columns(), width)
                                               : extents[kBatchAxis] * ceilDiv(extents[kRowAxis], kRows);
}

std::vector<TiledTiling> tiledTilings(const TileEpilogue& epilogue, bool left_down, bool right_down,
                                      const DeviceProperties& device) {
  const auto factors = std::ssize(epilogue.factors);
  // One instruction reads the factors as one tile, so they must not leave part of a panel between them.
  const int64_t step = std::max(epilogue.run, right_down && factors > 1 ? kPanelColumns : kPanelColumns / 2);
  const std::optional<ProductCall::Scales>& scales = epilogue.call().scales;
  const bool promotes = scales && !scales->accumulates_fast;
  const int64_t sets_of_sums = promotes ? 2 * factors : factors;
  std::vector<TiledTiling> tilings;
  for (int64_t width = std::max(step, kPanelColumns); width * sets_of_sums <= kMostColumns; width += step) {
    const int64_t multiplying = width * sets_of_sums / 2 + 32;
    for (int64_t blocks = 1; blocks <= std::min<int64_t>(device.blocks_per_cluster, 2); ++blocks) {
      TiledTiling tiling{
          .width = width,
          .factors = factors,
          .stages = kMostStages,
          .blocks = blocks,
          .left_down = left_down,
          .right_down = right_down,
          .has_addend = epilogue.addends.has_value(),
          .has_scales = scales.has_value(),
          .promotes = promotes,
          .rows_ahead = rowsAhead(epilogue, kRegistersOfPair - multiplying),
          .multiplying_registers = multiplying,
          .finishing_registers = kRegistersOfPair - multiplying,
          .column_words = epilogue.reducedLevel() == Level::Column ? epilogue.reducedWords() : 0};
      while (tiling.stages > 3 && tiling.sharedBytes() > device.shared_bytes_per_block) {
        --tiling.stages;
      }
      if (tiling.sharedBytes() <= device.shared_bytes_per_block) {
        tilings.push_back(tiling);
      }
    }
  }
  return tilings;
}

// Fitted on an H100. The epilogue's arithmetic adds to the products' time although they run side by side.
double estimateMicroseconds(const TiledTiling& tiling, const TileEpilogue& epilogue, double bytes,
                            const DeviceProperties& device, const SizeOracle& oracle) {
  constexpr double kStartMicroseconds = 1.5;
  constexpr double kStepMicroseconds = 0.075;
  constexpr double kColumnMicroseconds = 0.00243;
  constexpr double kLoadMicroseconds = 0.85;
  constexpr double kLeavingSteps = 0.3;
  constexpr double kInstructionsPerMicrosecond = 2.2e5;  // Of one multiprocessor.
  constexpr double kSlowdownWithoutSharing = 1.005;
  constexpr double kClusterMicroseconds = 0.15;  // So sharing makes up for its later start after 30.
  constexpr int64_t kFewRegisters = 64;
  constexpr double kMostWithFewRegisters = 20;
  constexpr double kSlowdownIfCramped = 1.3;
  const auto estimate = [&](const Sym& value) { return static_cast<double>(oracle.estimate(value)); };
  const ProductCall& call = epilogue.call();
  const double groups = call.ends != nullptr ? estimate(call.ends->numel()) : 1;
  double tiles = estimate(tiling.clusterTiles(epilogue));
  const auto steps_of = [&](const ProductCall& each) {
    return estimate(ceilDiv(each.depth() * sizeOf(each.left->dtype()), TiledTiling::kDepthBytes));
  };
  double steps = steps_of(call);
  for (const Summand& summand : epilogue.summands) {
    steps += steps_of(summand.call);
  }
  if (call.groups == ProductCall::Groups::OfRows) {
    tiles -= groups / 2 * estimate(ceilDiv(epilogue.columns(), tiling.width));
  } else if (call.groups == ProductCall::Groups::OfDepth) {
    steps = steps / groups + 0.5;
  }
  const double waves = std::ceil(tiles / estimate(tiling.clusters(epilogue, device)));
  const double step =
      (kStepMicroseconds + kColumnMicroseconds * static_cast<double>(tiling.width * tiling.factors)) *
      (tiling.blocks == 1 ? kSlowdownWithoutSharing : 1);
  const double instructions = instructionsForEachElement(epilogue.results);
  const bool is_cramped = tiling.finishing_registers <= kFewRegisters && instructions > kMostWithFewRegisters;
  const auto panels = static_cast<double>(ceilDiv(tiling.width, kPanelColumns));
  const double finishing = instructions * (is_cramped ? kSlowdownIfCramped : 1) * TiledTiling::kRows *
                           panels * kPanelColumns / kInstructionsPerMicrosecond;
  // The first wait is part of the start.
  const double waiting =
      (waves * panels * static_cast<double>(waitsInPanel(tiling, epilogue)) - 1) * kLoadMicroseconds;
  const double computing =
      std::max(waves * ((steps + kLeavingSteps) * step + finishing), waiting) + finishing;
  const double moving = bytes / device.bytes_per_microsecond;
  return kStartMicroseconds + (tiling.blocks > 1 ? kClusterMicroseconds : 0) + std::max(computing, moving) +
         0.1 * std::min(computing, moving) * moving / (computing + moving);
}

}  // namespace nvf

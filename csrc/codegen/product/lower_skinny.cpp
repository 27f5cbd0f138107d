// Fills the holes of device/product/skinny_product.cuh. Each epilogue takes the next range of blocks.
#include "codegen/elements/functor.h"
#include "codegen/kind.h"
#include "codegen/rows/outline.h"
#include "errors.h"
#include "scheduler/product/skinny_plan.h"
#include "scheduler/rows/problem.h"

namespace nvf {
namespace {

std::string preparedAt(const SkinnyPlan& plan, const SkinnyMemory& shared, const std::string& offset) {
  return concat(sharedAt(cudaName(plan.left->dtype()), shared.left), " + (", offset, ")");
}

std::string vectorOf(const SkinnyPlan& plan) {
  const int64_t lanes = plan.tiling.launch.left_lanes;
  return concat("<", lanes, ", ", lanes * sizeOf(plan.left->dtype()), ">");
}

void definePreparedLeft(CodeBuilder& code, const SkinnyPlan& plan, const SkinnyMemory& shared,
                        KernelContext& context) {
  const int64_t lanes = plan.tiling.launch.left_lanes;
  const auto keep = [&](Emission& out, const Value& term) {
    const std::string terms = out.code.freshName("terms");
    out.code.line(concat("float ", terms, "[", lanes, "];"), out.code.depth() - 1);
    out.code.line(concat(terms, out.indexer.laneSubscript(), " = ", term.text, ";"));
    const Sym place =
        out.indexer.resolve(out.graph.coordinates[1] * plan.left_pitch + out.graph.coordinates[2]);
    out.code.guardedLine(
        concat("storeVector", vectorOf(plan), "(",
               preparedAt(plan, shared, out.print(place - out.indexer.lane())), ", ", terms, ");"),
        out.allZero({lanes - 1 - out.indexer.lane()}));
  };
  CodeBuilder prepare;
  prepare.line("constexpr Index block = 0;");
  prepare.append(lowerOutline(context, plan.spaces.front(), plan.preparation.value(), shared.preparation,
                              {.take_term = keep, .stores_if = "blockIndex() == 0"}));
  prepare.line("syncBlock();");
  code.append(function("prepare", "", std::move(prepare).finish()));
  code.append(
      function("left", "Index, Index row, Index k, bool inside, auto& result",
               line(concat("result[0] = loadVector", vectorOf(plan), "(",
                           preparedAt(plan, shared, concat("row * ", plan.left_pitch, " + k * ", lanes)),
                           ", inside);"))));
}

void defineLoadedLeft(CodeBuilder& code, const SkinnyPlan& plan, KernelContext& context, int64_t excess) {
  const ElementGraph& graph = plan.spaces.front();
  Functor left(context, graph, plan.tiling.launch.left_lanes);
  left.addIndex("batch", {0}, false, 0);
  left.addIndex("row", {1}, false, 0);
  left.addIndex("k", {2}, true, excess);
  code.append(function("prepare", "", {}));
  code.append(left.packing("left", {graph.term.value()}));
}

std::string describe(const SkinnyLaunch& launch, const SkinnyPatch& patch, bool reads_early) {
  return concat("SkinnyTiling{.rows = ", launch.rows, ", .warps = ", launch.warps,
                ", .warps_across = ", launch.warps_across, ", .blocks = ", launch.blocks,
                ", .left_lanes = ", launch.left_lanes, ", .leaves = ", patch.leaves,
                ", .width = ", patch.width, ", .depth = ", patch.depth, ", .steps = ", patch.steps,
                ", .lanes = ", patch.lanes, ", .lanes_across = ", patch.lanes_across,
                ", .exact = ", patch.exact, ", .reads_early = ", reads_early, "}");
}

Statement lowerEpilogue(const SkinnyPlan& plan, size_t number, const Sym& blocks, KernelContext& context) {
  const Epilogue& epilogue = plan.epilogues[number];
  const SkinnyLaunch& launch = plan.tiling.launch;
  const SkinnyPatch& patch = plan.tiling.patches[number];
  const int64_t tile_columns = plan.tiling.tileColumns(number);
  Functor weights(context, epilogue.weights, patch.lanes);
  weights.addIndex("batch", {kBatchAxis}, false, 0);
  weights.addIndex("k", {kRowAxis}, !patch.lanes_across, plan.tiling.roundDepth(number));
  weights.addIndex("column", {kColumnAxis}, patch.lanes_across, tile_columns);
  Functor results(context, epilogue.results, 1);
  results.addIndex("batch", {kBatchAxis}, false, 0);
  results.addIndex("row", {kRowAxis}, false, launch.rows);
  results.addIndex("column", {kColumnAxis}, false, tile_columns);

  CodeBuilder code;
  const AxisSet each_weight = axisBit(kRowAxis) | axisBit(kColumnAxis);
  code.append(weights.fetching("right", epilogue.terms, each_weight));
  code.append(results.storingSums("finish"));

  // Tiles of rows are fastest, so that those that share their weights find them in L2.
  const Shape& left = plan.left->shape();
  Indexer indexer(code, context, epilogue.results);
  const Coordinates tile =
      delinearize(floorDiv(indexer.variable("block", blocks), launch.blocks),
                  {left[0], ceilDiv(epilogue.columns(), tile_columns), ceilDiv(left[1], launch.rows)});
  const Shape fields{tile[0], tile[2] * launch.rows, tile[1] * tile_columns,
                     left[1], epilogue.columns(),    left[2]};
  const std::string place = join(fields, ", ", [&](const Sym& value) { return indexer.print(value).text; });
  code.line(concat("skinnyProduct<", cudaName(plan.left->dtype()), ", ",
                   describe(launch, patch, plan.reads_early), ", Index>({", place, "}, ", sharedAt("Word", 0),
                   ", prepare, left, right, finish);"));
  return std::move(code).finish();
}

}  // namespace

template <>
LoweredKernels lowerKind(const SkinnyPlan& plan, const std::string& name, KernelContext& context) {
  context.signature.include("product/skinny_product.cuh");
  declareOutputs(plan, context);
  const SkinnyLaunch& launch = plan.tiling.launch;
  const SkinnyMemory shared(plan, context.wide);
  CodeBuilder code;
  if (plan.preparation) {
    definePreparedLeft(code, plan, shared, context);
  } else {
    int64_t excess = 0;
    for (size_t i = 0; i < plan.epilogues.size(); ++i) {
      excess = std::max(excess, plan.tiling.roundDepth(i));
    }
    defineLoadedLeft(code, plan, context, excess);
  }
  std::vector<BlockRange> ranges;
  for (size_t i = 0; i < plan.epilogues.size(); ++i) {
    const Sym blocks =
        plan.tiling.clustersOf(i, plan.left->shape(), plan.epilogues[i].columns()) * launch.blocks;
    ranges.push_back({blocks, lowerEpilogue(plan, i, blocks, context)});
  }
  BlockRange all = inTurn(std::move(ranges), context);
  code.append(std::move(all.body));
  const Kernel kernel{.name = name,
                      .blocks = all.blocks,
                      .threads = launch.warps * kWarpSize,
                      .shared_bytes = shared.preparation.bytes,
                      .blocks_per_cluster = launch.blocks,
                      .waits_for_itself = true};
  return {{assemble(kernel, context, launch.resident_blocks, std::move(code).finish())}};
}

}  // namespace nvf

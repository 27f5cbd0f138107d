// Fills the holes of device/attention/few_queries.cuh.
#include "codegen/elements/functor.h"
#include "codegen/kind.h"
#include "errors.h"
#include "scheduler/attention/attention_plan.h"
#include "scheduler/rows/problem.h"

namespace nvf {
namespace {

void defineHoles(CodeBuilder& code, const AttentionPlan& plan, KernelContext& context) {
  constexpr int64_t kExcessColumns = 8;
  const int64_t excess_keys = plan.tiles_tested * plan.warps * plan.blocks * AttentionPlan::kTileKeys;
  const auto of_rows = [&](AttentionPlan::Space space, int64_t lanes, int64_t excess) {
    auto functor = std::make_unique<Functor>(context, plan.spaces[space], lanes);
    functor->addIndex("row", {0, 1, 2}, false, plan.rows);
    functor->addIndex("column", {3}, lanes > 1, excess);
    return functor;
  };
  const auto term_of = [&](AttentionPlan::Space space) { return plan.spaces[space].term.value(); };
  code.append(of_rows(AttentionPlan::Queries, AttentionPlan::kLanes, kExcessColumns)
                  ->packing("query", {term_of(AttentionPlan::Queries)}));
  for (const auto& [space, name] :
       {std::pair(AttentionPlan::Keys, "key"), std::pair(AttentionPlan::Values, "value")}) {
    Functor functor(context, plan.spaces[space], AttentionPlan::kLanes);
    functor.addIndex("head", {0, 1}, false, 0);
    functor.addIndex("position", {2}, false, AttentionPlan::kTileKeys);
    functor.addIndex("column", {3}, true, kExcessColumns);
    code.append(functor.packing(name, {term_of(space)}, axisBit(2) | axisBit(3)));
  }
  const auto of_scores = [&] { return of_rows(AttentionPlan::Biases, 1, excess_keys); };
  if (plan.holes) {
    code.append(of_scores()->ending("bias", "float* bias", {plan.holes->visible},
                                    line("*bias = value0 ? 0.0F : lowest<float>();")));
    const std::unique_ptr<Functor> score = of_scores();
    score->provide(plan.holes->products[0], "product");
    code.append(score->ending("score", "float product, float, float* score", plan.holes->weights,
                              line("*score = value0;")));
  } else {
    code.append(plan.spaces.size() > AttentionPlan::Biases
                    ? of_scores()->giving("bias", {}, term_of(AttentionPlan::Biases))
                    : function("bias", "Index, Index, bool, float* bias", line("*bias = 0;")));
    code.append(function("score", "Index, Index, bool, float product, float bias, float* score",
                         line(concat("*score = fma(product, ",
                                     floatLiteral(plan.attention->as<Attention>()->scale), ", bias);"))));
  }
  code.append(of_rows(AttentionPlan::Results, 1, 0)->storingSums("finish"));
}

}  // namespace

template <>
LoweredKernels lowerKind(const AttentionPlan& plan, const std::string& name, KernelContext& context) {
  context.signature.include("attention/few_queries.cuh");
  declareOutputs(plan, context);
  CodeBuilder code;
  defineHoles(code, plan, context);

  const ElementGraph& keys = plan.spaces[AttentionPlan::Keys];
  const Sym blocks = plan.heads() * plan.rowTiles() * plan.blocks;
  Indexer indexer(code, context, keys);
  const Coordinates tile =
      delinearize(floorDiv(indexer.variable("block", blocks), plan.blocks), {plan.heads(), plan.rowTiles()});
  const Sym first_row = tile[0] * plan.group_rows;
  const Shape fields{tile[0], first_row + tile[1] * plan.rows, first_row + plan.group_rows, keys.extents[2]};
  const std::string place = join(fields, ", ", [&](const Sym& value) { return indexer.print(value).text; });
  code.line(concat("attendWithFewQueries<", cudaName(plan.attention->output()->dtype()),
                   ", AttentionTiling{.rows = ", plan.rows, ", .warps = ", plan.warps,
                   ", .blocks = ", plan.blocks, ", .depth = ", plan.depth, ", .width = ", plan.width,
                   ", .tiles_tested = ", plan.tiles_tested, "}, Index>({", place, "}, ", sharedAt("Word", 0),
                   ", query, key, value, bias, score, finish);"));
  const Kernel kernel{.name = name,
                      .blocks = blocks,
                      .threads = plan.warps * kWarpSize,
                      .shared_bytes = plan.shared_bytes,
                      .blocks_per_cluster = plan.blocks};
  const bool needs_few_registers = plan.rows <= 8 && plan.depth + plan.width <= 128;
  return {{assemble(kernel, context, needs_few_registers ? 2 : 1, std::move(code).finish())}};
}

}  // namespace nvf

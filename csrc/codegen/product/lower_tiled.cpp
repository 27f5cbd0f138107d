// Fills the holes of device/product/tiled_product.cuh.
#include "codegen/elements/functor.h"
#include "codegen/kind.h"
#include "codegen/rows/finishing.h"
#include "errors.h"
#include "scheduler/product/tiled_plan.h"

namespace nvf {
namespace {

using Groups = ProductCall::Groups;

constexpr int64_t kLanes = TileEpilogue::kLanes;

void defineAddend(CodeBuilder& code, const TiledPlan& plan, KernelContext& context) {
  if (!plan.epilogue.addends) {
    code.line("const auto addend = nullptr;");
    return;
  }
  Functor addend(context, *plan.epilogue.addends, kLanes);
  addend.addIndex("batch", {kBatchAxis}, false, 0);
  addend.addIndex("column", {kColumnAxis}, true, plan.tiling.width);
  code.append(addend.packing("addend", plan.epilogue.addend_terms));
}

void defineEpilogue(CodeBuilder& code, const TiledPlan& plan, KernelContext& context) {
  const ElementGraph& results = plan.epilogue.results;
  Functor functor(context, results, kLanes);
  functor.addIndex("batch", {kBatchAxis}, false, 0);
  functor.addIndex("row", {kRowAxis}, false, TiledTiling::kRows * plan.tiling.blocks);
  functor.addIndex("column", {kColumnAxis}, true, 2 * plan.tiling.width);
  std::map<NodeId, Sym> distances;
  for (const auto& [leaf, factor] : plan.epilogue.factor_of) {
    distances[leaf] = results.nodes[leaf].index - plan.epilogue.factors[factor].first_column -
                      results.coordinates[kColumnAxis] + factor * plan.tiling.width;
  }
  code.append(functor.finishingStrip("fetch", plan.epilogue.loads(), distances));
}

std::string describe(const TiledTiling& tiling) {
  return concat("TiledTiling{.width = ", tiling.width, ", .factors = ", tiling.factors,
                ", .stages = ", tiling.stages, ", .blocks = ", tiling.blocks,
                ", .left_down = ", tiling.left_down, ", .right_down = ", tiling.right_down,
                ", .has_addend = ", tiling.has_addend, ", .has_scales = ", tiling.has_scales,
                ", .promotes = ", tiling.promotes, ", .rows_ahead = ", tiling.rows_ahead,
                ", .multiplying_registers = ", tiling.multiplying_registers,
                ", .finishing_registers = ", tiling.finishing_registers, "}");
}

// The arguments of the skeleton that are not holes.
class Arguments {
 public:
  Arguments(CodeBuilder& code, const TiledPlan& plan, KernelContext& context)
      : plan_(plan),
        call_(plan.call()),
        signature_(context.signature),
        indexer_(code, context, plan.epilogue.results) {}

  std::string integer(const Sym& value) {
    return value.isConstant() ? print(value) : concat("int(", print(value), ")");
  }

  std::string walk() {
    const Shape extents{call_.ends != nullptr ? call_.ends->numel() : call_.batches(), call_.rows(),
                        plan_.epilogue.columns()};
    const char* type = call_.groups == Groups::None     ? "EvenWalk"
                       : call_.groups == Groups::OfRows ? "RowGroupWalk"
                                                        : "DepthGroupWalk";
    return concat(type, "<Skeleton::kClusterTile>{",
                  join(extents, ", ", [&](const Sym& extent) { return integer(extent); }),
                  call_.ends != nullptr ? ", " + pointerTo(call_.ends) : "", "}");
  }

  std::string term(size_t number) {
    const auto& [left, rights, depth, factor] = plan_.terms[number];
    const std::string of_left = operand(left, 0, TiledTiling::kRows, 1);
    std::vector<std::string> of_rights;
    of_rights.reserve(rights.size());
    for (const BoxedOperand& right : rights) {
      const Sym& first_column = plan_.epilogue.factors[of_rights.size()].first_column;
      of_rights.push_back(operand(right, first_column, plan_.tiling.width, plan_.tiling.blocks));
    }
    const double next_factor = number + 1 < plan_.terms.size() ? plan_.terms[number + 1].factor : 1;
    return concat("{", of_left, ", {", join(of_rights), "}, ", integer(depth), ", ",
                  floatLiteral(factor / next_factor), "}");
  }

  std::string scales() {
    if (!call_.scales) {
      return "Scales{}";
    }
    const std::string of_rows = pointerTo(call_.scales->of_rows);
    return concat("Scales{", of_rows, ", ", pointerTo(call_.scales->of_columns),
                  call_.scales->by_tensor ? ", 0}" : ", 1}");
  }

  std::string partials(const std::optional<WorkspaceLayout>& workspace) {
    if (!workspace) {
      return "NoPartials{}";
    }
    const ElementGraph& results = plan_.epilogue.results;
    print(workspace->words);  // Asks for wide indices if it needs them.
    const Shape counts{workspace->partials, results.count(axisBits(workspace->axes))};
    const std::string pointer = signature_.workspace();
    return concat("Partials<Reduces::", workspace->level == Level::Row ? "Rows" : "Columns", ", ",
                  reducerName(results.reductions[0].kind), "<float>, ", results.reductions.size(),
                  ", Index>{", pointer, ", ",
                  join(counts, ", ", [&](const Sym& count) { return print(count); }), "}");
  }

 private:
  std::string print(const Sym& value) { return indexer_.print(value).text; }

  std::string pointerTo(const TensorView* vector) {
    const auto& [base, offset] = plan_.places.at(vector);
    return concat(signature_.input(base), " + ", print(offset));
  }

  // Each of `sharers` blocks copies a part of a box that is `lines` by the depth of a stage.
  std::string operand(const BoxedOperand& boxed, const Sym& first, int64_t lines, int64_t sharers) {
    const int64_t depth = TiledTiling::kDepthBytes / sizeOf(boxed.base->dtype());
    Boxes boxes{boxed.sizes, boxed.strides, (boxed.down ? depth : lines) / sharers};
    if (call_.groups == Groups::OfDepth) {
      boxes.sizes = {boxed.sizes[0], depth, boxed.sizes[1]};
    }
    const std::string map = signature_.tensorMap(boxed.base, boxed.offset, std::move(boxes));
    return concat("{&", map, ", ", integer(first), boxed.sizes[2] == 1 ? ", false}" : ", true}");
  }

  const TiledPlan& plan_;
  const ProductCall& call_;
  Signature& signature_;
  Indexer indexer_;
};

void callSkeleton(CodeBuilder& code, const TiledPlan& plan, const std::optional<WorkspaceLayout>& workspace,
                  KernelContext& context) {
  const ProductCall& call = plan.call();
  Arguments arguments(code, plan, context);
  code.line(concat("using Skeleton = TiledProduct<", cudaName(call.left->dtype()), ", ",
                   cudaName(call.right->dtype()), ", ", cudaName(call.expr->output()->dtype()), ", ",
                   describe(plan.tiling), ">;"));
  code.line("const Skeleton::Term terms[] = {");
  for (size_t i = 0; i < plan.terms.size(); ++i) {
    code.line(concat("    ", arguments.term(i), ","));
  }
  code.line("};");
  code.line(concat("const auto walk = ", arguments.walk(), ";"));
  code.line(concat("const auto scales = ", arguments.scales(), ";"));
  code.line(concat("const auto partials = ", arguments.partials(workspace), ";"));
  code.line(concat("Skeleton::run(walk, ", arguments.integer(plan.clusters),
                   ", terms, scales, partials, start, addend, fetch);"));
}

}  // namespace

template <>
LoweredKernels lowerKind(const TiledPlan& plan, const std::string& name, KernelContext& context) {
  const ElementGraph& results = plan.epilogue.results;
  const KernelContext untouched = context;
  context.signature.include("product/tiled_product.cuh");
  for (const Store* store : results.storesOf(Level::Element)) {
    context.signature.output(store->tensor);
  }
  std::optional<WorkspaceLayout> workspace;
  if (plan.finishing) {
    workspace.emplace(results, plan.epilogue.reducedLevel().value(), plan.finishing->rows.axes,
                      plan.tiling.partials(plan.epilogue), context.wide);
  }
  CodeBuilder code;
  // compileToCubin reads this line, and does not try again.
  code.line("// Its registers are fixed, so 4096 bytes may spill.");
  code.append(function("start", "", line(context.starts_early ? "followEarlierKernels();" : "")));
  defineAddend(code, plan, context);
  defineEpilogue(code, plan, context);
  callSkeleton(code, plan, workspace, context);
  const Kernel kernel{.name = name,
                      .blocks = plan.clusters * plan.tiling.blocks,
                      .threads = TiledTiling::kThreads,
                      .shared_bytes = plan.shared_bytes,
                      .blocks_per_cluster = plan.tiling.blocks,
                      .waits_for_itself = true};
  LoweredKernels lowered{{assemble(kernel, context, 1, std::move(code).finish())}};
  if (workspace) {
    lowered.kernels.push_back(
        lowerFinishing(name + "_finish", untouched, results, *plan.finishing, *workspace));
    lowered.workspace_bytes = workspace->bytes();
  }
  return lowered;
}

}  // namespace nvf

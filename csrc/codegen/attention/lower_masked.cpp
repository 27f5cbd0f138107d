// Fills the holes of device/attention/masked_sums.cuh.
#include "codegen/elements/functor.h"
#include "codegen/kind.h"
#include "errors.h"
#include "scheduler/attention/masked_plan.h"

namespace nvf {
namespace {

std::string headAmong(int64_t sharing) {
  return sharing == 1 ? "head" : concat("quotient(head, ", sharing, ")");
}

class Holes {
 public:
  Holes(const MaskedPlan& plan, KernelContext& context, CodeBuilder& code)
      : plan_(plan), scores_(plan.spaces[0]), context_(context), code_(code) {}

  void defineLists() {
    std::array<std::string, 2> calls;
    for (size_t i = 0; i < plan_.lists.size(); ++i) {
      const ElementGraph& graph = plan_.spaces[plan_.lists[i]];
      Functor functor(context_, graph, 1);
      for (int axis = 0; axis < std::ssize(graph.extents); ++axis) {
        functor.addIndex(std::array{"batch", "head", "of_block", "entry"}.at(axis), {axis}, false, 0);
      }
      code_.append(functor.giving(concat("list", i), {}, graph.term.value()));
      calls.at(i % 2) += concat(i < 2 ? "if (!full) " : " else ", "list", i, "(place..., true, found);");
    }
    if (plan_.lists.empty()) {
      calls[0] =
          concat("found[0] = full == ", scores_.constantAt(plan_.holes.visible) == 1 ? "true;" : "false;");
    }
    for (const size_t i : {0, 1}) {
      code_.append(
          function(i == 0 ? "count" : "listed", "bool full, auto... place",
                   {.body = {line("Index found[1] = {};"), line(calls.at(i)), line("return found[0];")}}));
    }
  }

  void defineCopies(const std::string& name, const std::vector<MaskedPlan::Operand>& operands) {
    Statement calls;
    for (size_t i = 0; i < operands.size(); ++i) {
      const ElementGraph& graph = plan_.spaces[operands[i].space];
      code_.append(ofVectors(graph, kVectorBytes / sizeOf(plan_.tiling.dtype))
                       ->copying(concat(name, i), graph.term.value()));
      calls.body.push_back(line(concat("if (operand == ", i, ") ", name, i, "(batch, ",
                                       headAmong(operands[i].sharing), ", rest...);")));
    }
    code_.append(function(name, "int operand, Index batch, Index head, auto... rest", calls));
  }

  void defineSideValues(const std::string& name, int axis, const std::vector<NodeId>& values) {
    Statement spread;
    for (size_t i = 0; i < values.size(); ++i) {
      spread.body.push_back(line(concat("storeBits<", cudaName(widened(scores_.nodes[values[i]].dtype)),
                                        ">(words + ", firstWord(values, i), ", value", i, ");")));
    }
    code_.append(ofScores({axis})->ending(name, "Word* words", values, spread));
  }

  // Returns the factor that a softmax's scores then lack.
  double defineWeights() {
    const ScoreHoles& holes = plan_.holes;
    const auto of_each_score = [&] {
      std::unique_ptr<Functor> functor = ofScores({plan_.mask.axis, plan_.columnAxis()});
      provideSideValues(*functor, "row_words", holes.of_row);
      provideSideValues(*functor, "column_words", holes.of_column);
      return functor;
    };
    const std::string words = "const Word* row_words, const Word* column_words, ";
    code_.append(
        of_each_score()->ending("visible", words + "bool* shown", {holes.visible}, line("*shown = value0;")));

    const std::unique_ptr<Functor> weights = of_each_score();
    for (size_t i = 0; i < holes.products.size(); ++i) {
      weights->provide(holes.products[i], concat("products[", i, "]"));
    }
    for (const NodeId leaf : holes.counted) {
      weights->provide(leaf, "inside");
    }
    const double factor = plan_.tiling.softmax ? weights->takeFactor(holes.weights[0]) : 1;
    Statement give;
    for (size_t i = 0; i < holes.weights.size(); ++i) {
      give.body.push_back(line(concat("given[", i, "] = value", i, ";")));
    }
    code_.append(
        weights->ending("weights", words + "const float* products, float* given", holes.weights, give, true));
    return factor;
  }

  void defineResults() {
    Statement calls;
    for (size_t i = 0; i < plan_.results.size(); ++i) {
      if (const std::optional<size_t> space = plan_.results[i]) {
        const ElementGraph& graph = plan_.spaces[*space];
        const bool has_vectors = graph.extents.size() > 3;
        code_.append(ofVectors(graph, has_vectors ? 8 : 1)->storing(concat("finish", i), graph.leaves()));
        calls.body.push_back(
            line(concat("if (result == ", i, ") finish", i, "(batch, ", headAmong(plan_.summed_heads),
                        ", row, ", has_vectors ? "vector, " : "", "rest...);")));
      }
    }
    code_.append(function(
        "finish", "int result, Index batch, Index head, Index row, Index vector, auto... rest", calls));
  }

 private:
  // No tile is longer, and none is padded by more.
  static constexpr int64_t kExcess = 128;

  std::unique_ptr<Functor> ofHead(const ElementGraph& graph, int64_t lanes) const {
    auto functor = std::make_unique<Functor>(context_, graph, lanes);
    functor->addIndex("batch", {0}, false, 0);
    functor->addIndex("head", {1}, false, 0);
    return functor;
  }

  std::unique_ptr<Functor> ofVectors(const ElementGraph& graph, int64_t lanes) const {
    std::unique_ptr<Functor> functor = ofHead(graph, lanes);
    functor->addIndex("row", {2}, false, kExcess);
    if (graph.extents.size() > 3) {
      functor->addIndex("vector", {3}, true, kExcess / lanes);
    }
    return functor;
  }

  std::unique_ptr<Functor> ofScores(const std::vector<int>& axes) const {
    std::unique_ptr<Functor> functor = ofHead(scores_, 1);
    for (const int axis : axes) {
      functor->addIndex(axis == 2 ? "query" : "key", {axis}, false, kExcess);
    }
    return functor;
  }

  int64_t firstWord(std::vector<NodeId> values, size_t position) const {
    values.resize(position);
    return wordsOf(scores_, values);
  }

  void provideSideValues(Functor& functor, const char* words, const std::vector<NodeId>& values) const {
    for (size_t i = 0; i < values.size(); ++i) {
      const Node& node = scores_.nodes[values[i]];
      const bool is_index = node.kind == Node::Kind::Position || node.kind == Node::Kind::Checked;
      functor.provide(values[i], concat("loadBits<", is_index ? "Index" : cudaName(widened(node.dtype)), ">(",
                                        words, " + ", firstWord(values, i), ")"));
    }
  }

  const MaskedPlan& plan_;
  const ElementGraph& scores_;
  KernelContext& context_;
  CodeBuilder& code_;
};

std::string describe(const MaskedTiling& tiling) {
  return concat("MaskedTiling{.groups = ", tiling.groups, ", .columns = ", tiling.columns,
                ", .products = ", tiling.products, ", .sums = ", tiling.sums, ", .depths = {",
                join(tiling.depths), "}, .values = {", join(tiling.values),
                "}, .row_words = ", tiling.row_words, ", .column_words = ", tiling.column_words,
                ", .softmax = ", tiling.softmax, ", .moderate = ", tiling.moderate,
                ", .exact = ", tiling.exact, "}");
}

}  // namespace

template <>
LoweredKernels lowerKind(const MaskedPlan& plan, const std::string& name, KernelContext& context) {
  const MaskedTiling& tiling = plan.tiling;
  context.signature.include(tiling.warpgroups ? "mma/hopper_products.cuh" : "mma/portable_products.cuh");
  context.signature.include("attention/masked_sums.cuh");
  declareOutputs(plan, context);
  CodeBuilder code;
  code.line(concat("// ", tiling.resident_blocks > 1 ? 64 : 65536, " bytes may spill."));
  Holes holes(plan, context, code);
  holes.defineLists();
  holes.defineCopies("own", plan.own);
  holes.defineCopies("other", plan.other);
  holes.defineSideValues("of_row", plan.mask.axis, plan.holes.of_row);
  holes.defineSideValues("of_column", plan.columnAxis(), plan.holes.of_column);
  const double factor = holes.defineWeights();
  holes.defineResults();

  const Shape& scores = plan.spaces[0].extents;
  const Shape grid{scores[0], floorDiv(scores[1], plan.summed_heads), ceilDiv(plan.rows(), plan.mask.rows),
                   plan.tilesOfBlock()};
  Indexer indexer(code, context, plan.spaces[0]);
  const Coordinates at = delinearize(indexer.variable("block", product(grid)), grid);
  // Under a causal mask the last queries and the first keys take longest, so they start first.
  const Sym block = plan.mask.axis == 2 ? grid[2] - 1 - at[2] : at[2];
  const Shape fields{at[0],
                     at[1] * plan.summed_heads,
                     (at[1] + 1) * plan.summed_heads,
                     block,
                     block * plan.mask.rows + at[3] * tiling.rows(),
                     min((block + 1) * plan.mask.rows, plan.rows()),
                     plan.columns(),
                     plan.lists.empty() ? plan.columns() : plan.mask.columns,
                     plan.lists.empty() ? 1 : plan.spaces[plan.lists[1]].extents[3]};
  code.line(
      concat("sumUnderMask<TileProducts, ", cudaName(tiling.dtype), ", ", describe(tiling), ", Index>({",
             join(fields, ", ", [&](const Sym& value) { return indexer.print(value).text; }), "}, ",
             floatLiteral(factor),
             ", sharedMemory(), count, listed, own, other, of_row, of_column, visible, weights, finish);"));
  const Kernel kernel{
      .name = name, .blocks = product(grid), .threads = tiling.threads(), .shared_bytes = plan.shared_bytes};
  return {{assemble(kernel, context, tiling.resident_blocks, std::move(code).finish())}};
}

}  // namespace nvf

// Fills the two holes of a skeleton in device/sort.
#include "codegen/kind.h"
#include "codegen/rows/outline.h"
#include "errors.h"
#include "scheduler/sort/sort_plan.h"

namespace nvf {
namespace {

void takeKey(Emission& out, const Value& key) {
  const Sym slot = out.column.step * out.tiling.lanes() + out.indexer.lane();
  const Sym position = out.indexer.resolve(out.graph.positionAlong(out.graph.columns));
  out.code.guardedLine(concat("take(", out.print(slot), ", ", key.text, ", ", out.print(position), ");"));
}

Value readRank(Emission& out, const Node& leaf) {
  out.elements.loadIndicesOf(leaf.index);
  const Value rank = out.indexer.print(out.indexer.resolve(leaf.index));
  return {concat(leaf.result == 0 ? "valueAt(" : "positionAt(", rank.text, ")"), rank.depth};
}

}  // namespace

template <>
LoweredKernels lowerKind(const SortPlan& plan, const std::string& name, KernelContext& context) {
  const SortMethod& method = plan.method;
  context.signature.include(method.by_radix ? "sort/radix_sort.cuh" : "sort/network_sort.cuh");
  declareOutputs(plan, context);
  const SortMemory shared(plan, context.wide);
  CodeBuilder code;
  if (method.by_radix) {
    // A few values that outlive the passes do. On an H100 32 rows of 128256 take 265 us so, and 349 with half
    // the blocks on each multiprocessor.
    code.line("// 64 bytes may spill.");
  }
  code.append(
      function("before", "const auto& take",
               lowerOutline(context, plan.spaces[0], plan.before, shared.before, {.take_term = takeKey})));
  code.append(function("after", "const auto& valueAt, const auto& positionAt",
                       lowerOutline(context, plan.spaces[1], plan.after, shared.after,
                                    {.read_leaf = readRank, .peers_have_started = true})));
  const std::string order = concat("SortOrder<", cudaName(plan.sort->output()->dtype()), ", ",
                                   plan.sort->as<Sort>()->descending, ", ", method.item_bytes, ">");
  code.line(concat(method.by_radix ? "radixSort<" : "networkSort<", order, ", ", method.threads, ", ",
                   method.items, ", ", method.by_radix ? method.blocks : method.ranks, ">(",
                   sharedAt("Word", 0), ", before, after);"));
  const Kernel launch{.name = name,
                      .blocks = blocksOf(plan.before, plan.spaces[0]),
                      .threads = plan.before.threads(),
                      .shared_bytes = shared.after.bytes,
                      .blocks_per_cluster = method.blocks,
                      .reversible = method.blocks == 1};
  return {{assemble(launch, context, plan.before.blocks_per_multiprocessor, std::move(code).finish())}};
}

}  // namespace nvf

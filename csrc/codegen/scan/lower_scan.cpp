// Fills the holes of device/scan/scan.cuh: a function for each load, for the terms of each scan, and for the
// stores.
#include "codegen/elements/functor.h"
#include "codegen/kind.h"
#include "errors.h"
#include "scheduler/scan/scan_plan.h"

namespace nvf {

template <>
LoweredKernels lowerKind(const ScanPlan& plan, const std::string& name, KernelContext& context) {
  const ElementGraph& graph = plan.spaces.front();
  const Tiling& tiling = plan.tiling;
  context.signature.include("scan/scan.cuh");
  declareOutputs(plan, context);
  const auto hole = [&] {
    auto functor = std::make_unique<Functor>(context, graph, tiling.lanes());
    functor->addIndex("row", tiling.rows.axes, tiling.rows_fastest, tiling.rows.threads);
    functor->addIndex("column", tiling.columns.axes, !tiling.rows_fastest,
                      tiling.columns.threads * tiling.columns.steps);
    return functor;
  };
  const auto count_of = [&](const Spread& spread) {
    const Sym count = floorDiv(graph.count(axesOf(spread)), spread.lanes);
    return count.isConstant() ? count.toString() : context.signature.size(count);
  };

  CodeBuilder code;
  std::string stages;
  for (const NodeId load : tiling.staged) {
    code.append(hole()->loading(concat("load", load), load));
    stages += concat("fetching(load", load, ", ");
  }
  std::vector<NodeId> given = tiling.staged;
  for (const NodeId total : graph.leaves()) {
    const Node& node = graph.nodes[total];
    code.append(hole()->giving(concat("terms", total), given, node.operands[0]));
    given.push_back(total);
    stages += concat("scanning<", node.expr->as<Scan>()->kind == Reduce::Kind::Sum ? "Sum<" : "Product<",
                     cudaName(node.dtype), ">, ", tiling.columns.threads, ", ", tiling.lanes(), ", ",
                     tiling.rows_fastest, ">(", sharedAt("Word", 0), ", terms", total, ", ");
  }
  code.append(hole()->storing("finish", given));
  code.line(concat("goAlongRow<", tiling.columns.threads, ", ", tiling.columns.steps, ", Index>(block * ",
                   tiling.rows.threads, ", ", count_of(tiling.rows), ", ", count_of(tiling.columns), ", ",
                   stages, "finishing(finish)", std::string(given.size(), ')'), ");"));
  const Kernel launch{.name = name,
                      .blocks = blocksOf(tiling, graph),
                      .threads = tiling.threads(),
                      .shared_bytes = plan.shared_bytes,
                      .reversible = true};
  // Asked for no number of blocks, the compiler saves registers by putting loads off.
  return {{assemble(launch, context, 1, std::move(code).finish())}};
}

}  // namespace nvf

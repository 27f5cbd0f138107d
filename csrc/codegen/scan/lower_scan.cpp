// Fills the holes of device/scan/scan.cuh: a function for the terms of each scan, and one for the stores.
#include "codegen/elements/functor.h"
#include "codegen/kind.h"
#include "errors.h"
#include "scheduler/scan/scan_plan.h"

namespace nvf {

template <>
LoweredKernels lowerKind(const ScanPlan& plan, const std::string& name, KernelContext context) {
  const ElementGraph& graph = plan.spaces.front();
  const Tiling& tiling = plan.tiling;
  for (const Store& store : graph.stores) {
    context.signature.output(store.tensor);
  }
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
  std::vector<NodeId> totals;
  std::string stages;
  for (const NodeId total : graph.leaves()) {
    const Node& node = graph.nodes[total];
    code.append(hole()->giving(concat("terms", total), totals, node.operands[0]));
    totals.push_back(total);
    stages +=
        concat("Tile::scanning<", node.expr->as<Scan>()->kind == Reduce::Kind::Sum ? "Sum<" : "Product<",
               cudaName(node.dtype), ">>(terms", total, ", ");
  }
  code.append(hole()->storing("finish", totals));
  code.line(concat("using Tile = ScanTile<Index, ", tiling.columns.threads, ", ", tiling.columns.steps, ", ",
                   tiling.lanes(), ", ", tiling.rows_fastest ? "true" : "false", ">;"));
  code.line(concat("Tile{", count_of(tiling.rows), ", ", count_of(tiling.columns), ", ", sharedAt("Word", 0),
                   "}.run(block * ", tiling.rows.threads, ", ", stages, "Tile::finishing(finish)",
                   std::string(totals.size(), ')'), ");"));
  const Kernel launch{.name = name,
                      .blocks = blocksOf(tiling, graph),
                      .threads = tiling.threads(),
                      .shared_bytes = plan.shared_bytes,
                      .reversible = true};
  return {{assemble(launch, context, 0, std::move(code).finish())}};
}

}  // namespace nvf

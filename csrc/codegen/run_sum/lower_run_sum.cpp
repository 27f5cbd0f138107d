// Fills the holes of device/run_sum/run_sum.cuh: a term, and what follows from a sum.
#include "codegen/elements/functor.h"
#include "codegen/kind.h"
#include "errors.h"
#include "scheduler/run_sum/run_sum_plan.h"

namespace nvf {
namespace {

// One of the two kernels, in which each of `units` chunks or runs has a thread for each vector.
Kernel lowerSums(const RunSumPlan& plan, const std::string& name, KernelContext context, const Sym& units,
                 bool of_runs) {
  constexpr int64_t kMostInFlight = 4;
  Signature& signature = context.signature;
  signature.include("run_sum/run_sum.cuh");
  CodeBuilder code;
  const auto hole = [&](const ElementGraph& graph) {
    auto functor = std::make_unique<Functor>(context, graph, plan.lanes);
    functor->addIndex("row", {0}, false, kMostInFlight);
    functor->addIndex("column", plan.column_axes, true, 0);
    return functor;
  };
  const ElementGraph& terms = plan.spaces[0];
  if (of_runs) {
    declareOutputs(plan, context);
    code.append(hole(plan.spaces[1])->storing("finish", plan.spaces[1].leaves()));
  }
  code.append(hole(terms)->giving("term", {}, terms.term.value()));

  const Sym columns = floorDiv(terms.count(terms.columns), plan.lanes);
  const Sym blocks = max(ceilDiv(units * columns, plan.threads), 1);
  Indexer indexer(code, context, terms);
  const Sym at = indexer.variable("block", blocks) * plan.threads + indexer.variable("thread", plan.threads);
  const auto print = [&](const Sym& value) { return indexer.print(value).text; };
  const char* reducer = plan.sum->as<RunSum>()->kind == Reduce::Kind::Sum ? "Sum" : "Max";
  code.line(concat(of_runs ? "sumRuns<" : "sumChunks<", reducer, ", ", cudaName(plan.sum->output()->dtype()),
                   ", ", plan.lanes, ", ", plan.chunk, ", Index>(",
                   join(Shape{floorDiv(at, columns), mod(at, columns), units, columns}, ", ", print), ", ",
                   signature.input(plan.sum->tensorInput(of_runs ? 2 : 1)), ", ", signature.workspace(),
                   of_runs ? ", term, finish);" : ", term);"));
  // Asked for no number of blocks, the compiler saves registers by putting loads off.
  return assemble({.name = name, .blocks = blocks, .threads = plan.threads}, context, 1,
                  std::move(code).finish());
}

}  // namespace

template <>
LoweredKernels lowerKind(const RunSumPlan& plan, const std::string& name, KernelContext& context) {
  const ElementGraph& terms = plan.spaces[0];
  const Sym chunks = floorDiv(terms.extents[0], plan.chunk);
  return {{lowerSums(plan, name, context, chunks, false),
           lowerSums(plan, name + "_finish", context, plan.spaces[1].extents[0], true)},
          max(chunks, 1) * terms.count(terms.columns) * sizeOf(plan.sum->output()->dtype())};
}

}  // namespace nvf

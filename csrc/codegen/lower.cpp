#include "codegen/lower.h"

#include <algorithm>

#include "codegen/kind.h"
#include "errors.h"

namespace nvf {
namespace {

bool hasLargeTensors(const Region& region, const Plan& plan, SizeOracle& oracle) {
  // Threads past the end compute indices too.
  constexpr int64_t kLimit = (int64_t{1} << 31) - (int64_t{1} << 26);
  const auto too_large = [&](const TensorView* tensor) {
    return oracle.atLeast(tensor->span(), kLimit) || oracle.atLeast(tensor->numel(), kLimit);
  };
  // Scores are never counted through.
  const auto has_large_result = [&](const Expr* expr) {
    return !expr->isBetweenProducts() && too_large(expr->output());
  };
  const auto is_large = [&](const ElementGraph& space) {
    const auto is_score = [&](NodeId leaf) { return space.nodes[leaf].expr->is<Scores>(); };
    return std::ranges::none_of(space.leaves(), is_score) && oracle.atLeast(space.points(), kLimit);
  };
  return std::ranges::any_of(region.inputs, too_large) || std::ranges::any_of(region.outputs, too_large) ||
         std::ranges::any_of(region.exprs, has_large_result) || std::ranges::any_of(plan.spaces, is_large);
}

// The family, and the first few ops that compute something. Custom names cannot get in, since only
// the IR's own are used.
std::string kernelName(const Region& region, const Plan& plan) {
  constexpr size_t kMostOps = 5;
  std::vector<std::string> names;
  for (const Expr* expr : region.exprs) {
    const std::string name = opName(expr->op());
    if (!expr->isView() && !expr->is<Cast>() && names.size() < kMostOps &&
        std::ranges::count(names, name) == 0) {
      names.push_back(name);
    }
  }
  return concat(plan.scheduler, "_", names.empty() ? "copy" : join(names, "_"));
}

}  // namespace

void declareOutputs(const Plan& plan, KernelContext& context) {
  for (const ElementGraph& space : plan.spaces) {
    for (const Store& store : space.stores) {
      context.signature.output(store.tensor);
    }
  }
}

BlockRange inTurn(std::vector<BlockRange> ranges, KernelContext& context) {
  BlockRange all;
  for (auto& [blocks, body] : ranges) {
    all.blocks += blocks;
    if (&body == &ranges.back().body) {
      all.body.body.push_back(std::move(body));
      continue;
    }
    const std::string count = blocks.isConstant() ? blocks.toString() : context.signature.size(blocks);
    all.body.body.push_back({.kind = Statement::Kind::If,
                             .text = "block < " + count,
                             .body = {std::move(body), line("return;")}});
    all.body.body.push_back(line(concat("block -= ", count, ";")));
  }
  return all;
}

std::string sharedAt(const std::string& type, int64_t offset) {
  return concat("reinterpret_cast<", type, "*>(sharedMemory() + ", offset, ")");
}

Kernel assemble(Kernel kernel, KernelContext& context, int64_t blocks_per_multiprocessor,
                const Statement& body) {
  const std::string first_block = context.signature.firstBlock();
  const std::string index_type = context.wide ? "Int64" : "int";
  for (const std::string& header : context.signature.headers()) {
    kernel.text += concat("#include \"", header, "\"\n");
  }
  kernel.text +=
      concat("NVF_KERNEL(", kernel.threads, ", ", blocks_per_multiprocessor, ") ", kernel.name, "(\n    ",
             join(context.signature.declarations(index_type, !context.starts_early), ",\n    "),
             ") {\n  using Index = ", index_type,
             ";\n  const Index thread = threadIndex();\n  Index block = blockNumber(", first_block, ");\n");
  for (const std::string& complaint : context.signature.complaints()) {
    kernel.text += concat("  Assertion ", context.signature.assertion(complaint), "{\"", complaint, "\"};\n");
  }
  kernel.starts_early = context.starts_early;
  if (kernel.starts_early && !kernel.waits_for_itself) {
    kernel.text += "  followEarlierKernels();\n";
  }
  printCuda(body, 2, kernel.text);
  kernel.text += "}\n";
  kernel.arguments = context.signature.arguments();
  return kernel;
}

LoweredKernels lower(const Region& region, const KernelPlan& plan, SizeOracle& oracle) {
  const std::string name = kernelName(region, summaryOf(plan));
  const auto lower_with = [&](bool wide) {
    KernelContext context{oracle, wide, summaryOf(plan).starts_early};
    if (region.outputs.front()->fusion().retypesHalves()) {
      context.signature.include("halves/keep_nan_bits.cuh");
    }
    return std::visit([&](const auto& own) { return lowerKind(own, name, context); }, plan);
  };
  try {
    return lower_with(hasLargeTensors(region, summaryOf(plan), oracle));
  } catch (const NeedsWideIndices&) {
    return lower_with(true);
  }
}

}  // namespace nvf

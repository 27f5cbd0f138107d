#include "scheduler/product/skinny_plan.h"

#include "errors.h"
#include "scheduler/elements/spaces.h"
#include "scheduler/rows/families.h"

namespace nvf {
namespace {

constexpr int kDepthAxis = 2;

TensorView* sharedLeftOperand(const Region& region) {
  std::vector<TensorView*> operands;
  for (const Expr* expr : region.exprs) {
    if (expr->is<MatrixProduct>()) {
      operands.push_back(expr->tensorInput());
    }
  }
  Puller puller(region, operands[0]->shape(), axisBit(kDepthAxis));
  const auto element_of = [&](TensorView* operand) {
    return puller.pull({operand, puller.graph().coordinates, {}, false});
  };
  for (TensorView* other : operands) {
    if (other->shape() != operands[0]->shape() || element_of(other) != element_of(operands[0])) {
      throw Refusal{"has products of different left operands"};
    }
  }
  return operands[0];
}

bool hasFixedWeights(const Epilogue& epilogue) {
  return std::ranges::all_of(epilogue.weights.nodes, [](const Node& node) {
    if (node.kind != Node::Kind::Load && node.kind != Node::Kind::Searched) {
      return node.kind != Node::Kind::Random;  // A graph's replay writes the seed.
    }
    const TensorView* owner = node.source->asTensor()->storageOwner();
    return owner->definition() == nullptr &&
           std::ranges::count(owner->fusion().updates(), owner, &Update::target) == 0;
  });
}

// One block goes over all rows.
Tiling preparationOf(const Problem& problem, const SkinnyLaunch& launch) {
  constexpr int64_t kMostSteps = 8;
  const ElementGraph& graph = problem.graph;
  const auto in_place = [](const Store& store) { return store.tensor->alias.has_value(); };
  if (graph.hasReductions(Level::Column) || !graph.storesOf(Level::Column).empty() ||
      std::ranges::any_of(graph.stores, in_place)) {
    throw Refusal{"reduces across the rows of a product, or updates its operand"};
  }
  const int64_t threads = launch.warps * kWarpSize;
  const int64_t side_by_side = std::min(roundDownToPowerOfTwo(launch.rows), launch.warps);
  Tiling tiling{.rows = {.axes = problem.axesAmong(graph.rows()), .threads = side_by_side, .blocks = 1},
                .columns = {.axes = problem.axesAmong(graph.columns),
                            .lanes = launch.left_lanes,
                            .threads = threads / side_by_side,
                            .blocks = 1}};
  const int64_t steps = ceilDiv(problem.oracle.upperBound(graph.extents[kDepthAxis]),
                                tiling.columns.lanes * tiling.columns.threads);
  tiling.columns.steps = steps <= kMostSteps ? steps : kMostSteps / 2;
  tiling.residence = steps <= kMostSteps ? Residence::Registers : Residence::Reread;
  return tiling;
}

double preparingMicroseconds(const Problem& problem, const Tiling& tiling, int64_t blocks) {
  constexpr double kPassMicroseconds = 0.5;
  const ElementGraph& graph = problem.graph;
  double instructions = 0;
  for (const Node& node : graph.nodes) {
    instructions += (node.axes & graph.columns) != 0 ? instructionsOf(node) : 0;
  }
  const auto elements = static_cast<double>(problem.oracle.estimate(graph.points()) *
                                            std::max(blocks, problem.device.multiprocessors));
  const int64_t rounds =
      problem.oracle.estimate(roundsOf(tiling.rows, graph) * roundsOf(tiling.columns, graph));
  return kPassMicroseconds * static_cast<double>(rounds * graph.passes()) +
         elements * instructions / (kInstructionsPerByte * problem.device.bytes_per_microsecond);
}

}  // namespace

bool SkinnyPlan::matches(const Region& region) {
  return std::ranges::any_of(region.exprs, &Expr::is<MatrixProduct>);
}

std::vector<SkinnyPlan> SkinnyPlan::candidates(const Region& region, const DeviceProperties& device,
                                               SizeOracle& oracle, Leaning leaning) {
  if (std::ranges::any_of(region.exprs, &Expr::is<WindowReduce>)) {
    throw Refusal{"has a product and a ragged reduction"};
  }
  TensorView* left = sharedLeftOperand(region);
  const auto [earlier, later] = region.partAt(&Expr::is<MatrixProduct>);
  SkinnyPlan plan{{.scheduler = "SkinnyProduct"}, left};
  // Not in the braces above: if one of these throws there, g++ 12 destroys the base twice.
  plan.spaces.push_back(spaceOfTerms(earlier, left, {kDepthAxis}));
  plan.epilogues = epiloguesOf(later, left->shape());
  for (const Epilogue& epilogue : plan.epilogues) {
    plan.spaces.insert(plan.spaces.end(), {epilogue.weights, epilogue.results});
  }
  checkSpaces(plan.spaces);

  const ElementGraph& operand = plan.spaces.front();
  const bool prepares = operand.nodes.size() > 1 || !operand.stores.empty();
  const SkinnyProblem problem{*left, plan.epilogues, device, oracle, leaning};
  plan.tiling = tileSkinny(problem, prepares);
  plan.microseconds = kLaunchMicroseconds + estimateMicroseconds(problem, plan.tiling, prepares);
  plan.shared_bytes = plan.tiling.sharedBytes();
  plan.starts_early = true;
  plan.reads_early = std::ranges::all_of(plan.epilogues, hasFixedWeights);
  if (prepares) {
    if (left->shape()[0] != 1 || oracle.atLeast(left->shape()[1], plan.tiling.launch.rows + 1)) {
      throw Refusal{"would compute the left operand of a product that is more than one tile"};
    }
    const Problem rows(operand, device, oracle);
    plan.preparation = preparationOf(rows, plan.tiling.launch);
    // Neighbouring rows start on different banks.
    const int64_t line = 128 / sizeOf(left->dtype());
    plan.left_pitch = ceilDiv(oracle.upperBound(left->shape()[kDepthAxis]), line) * line + line / 2;
    plan.microseconds += preparingMicroseconds(rows, *plan.preparation, problem.blocksOf(plan.tiling));
    plan.shared_bytes = SkinnyMemory(plan, false).preparation.bytes;
    if (plan.shared_bytes > device.shared_bytes_per_block / 2) {
      throw Refusal{"would keep a left operand that leaves no room for a second block"};
    }
  }
  return {std::move(plan)};
}

// On an H100 cuBLAS streams large weights at nine tenths of a copy's speed, and takes 5 us for 8 MB.
std::optional<double> SkinnyPlan::libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                                      const SizeOracle& oracle) {
  if (!expr.is<MatrixProduct>()) {
    return std::nullopt;
  }
  const TensorView& left = *expr.tensorInput();
  const double bytes = spannedBytes(left, oracle) + spannedBytes(*expr.tensorInput(1), oracle) +
                       spannedBytes(*expr.output(), oracle);
  const auto terms = static_cast<double>(oracle.estimate(left.numel() * expr.output()->shape().back()));
  const double arithmetic = isHalf(left.dtype()) ? 0 : 1.5 * terms / kInstructionsPerByte;
  return kLaunchMicroseconds + 3 + std::max(bytes / 0.9, arithmetic) / device.bytes_per_microsecond;
}

SkinnyMemory::SkinnyMemory(const SkinnyPlan& plan, bool wide)
    : left(plan.tiling.sharedBytes()),
      preparation(plan.spaces.front(), plan.preparation.value_or(Tiling()), wide,
                  left + plan.tiling.launch.rows * plan.left_pitch * sizeOf(plan.left->dtype())) {}

std::ostream& operator<<(std::ostream& out, const SkinnyPlan& plan) {
  const SkinnyLaunch& launch = plan.tiling.launch;
  out << "left [" << join(plan.left->shape()) << "]" << (plan.preparation ? ", computed by each block" : "")
      << "; the depth is split over " << launch.parts() << " warps and " << launch.blocks << " blocks";
  for (size_t i = 0; i < plan.epilogues.size(); ++i) {
    const SkinnyPatch& patch = plan.tiling.patches[i];
    out << "\n"
        << plan.epilogues[i].columns() << " columns of " << patch.leaves << " sums, in tiles of "
        << launch.rows << " x " << plan.tiling.tileColumns(i) << "; " << patch.lanes << " lanes along the "
        << (patch.lanes_across ? "columns, " : "depth, ") << patch.steps << " steps";
  }
  return out;
}

}  // namespace nvf

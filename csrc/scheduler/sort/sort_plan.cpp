#include "scheduler/sort/sort_plan.h"

#include "errors.h"
#include "scheduler/elements/spaces.h"
#include "scheduler/rows/families.h"

namespace nvf {
namespace {

Shape withoutAxis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

// The tensor with the longest rows that is stored or reduced after the sort, and whose rows are the sort's.
TensorView* widestAfter(const Expr& sort, const Region& after, const SizeOracle& oracle) {
  const auto is_sorted = [&](const TensorView* tensor) { return tensor->definition() == &sort; };
  std::vector<TensorView*> tensors = after.outputs;
  std::erase_if(tensors, is_sorted);
  const Region computed = Region::behind(tensors, [&](const TensorView* tensor) {
    return is_sorted(tensor) || std::ranges::count(after.inputs, tensor) > 0;
  });
  std::ranges::transform(tensors, tensors.begin(), storedElements);
  for (const Expr* expr : computed.exprs) {
    if (expr->is<Reduce>()) {
      tensors.push_back(expr->tensorInput());
    }
  }
  const int axis = sort.as<Sort>()->axis;
  TensorView* widest = sort.output();
  for (TensorView* tensor : tensors) {
    if (tensor->rank() == widest->rank() &&
        withoutAxis(tensor->shape(), axis) == withoutAxis(widest->shape(), axis) &&
        oracle.estimate(tensor->shape()[axis]) > oracle.estimate(widest->shape()[axis])) {
      widest = tensor;
    }
  }
  return widest;
}

// The sorted row waits in shared memory, so any of its ranks can be read.
std::optional<Puller::Leaf> pullRank(Puller& puller, const Puller::Request& request) {
  const Sort* sort = request.tensor->definition()->as<Sort>();
  if (sort == nullptr) {
    return std::nullopt;
  }
  if (withoutAxis(request.point, sort->axis) != withoutAxis(puller.graph().coordinates, sort->axis)) {
    throw Refusal{"needs a sorted value outside the row that it belongs to"};
  }
  return Puller::Leaf{sort->first + request.point[sort->axis]};
}

// Both holes must give a row to the same threads, so rows go in the order of their axes, not of memory.
Tiling alongRows(const Problem& problem, const SortMethod& method) {
  if (problem.graph.hasReductions(Level::Column) || !problem.graph.storesOf(Level::Column).empty()) {
    throw Refusal{"reduces across the rows that it sorts"};
  }
  Tiling tiling{.rows = {.axes = problem.axesAmong(problem.graph.rows())},
                .columns = {.axes = problem.axesAmong(problem.graph.columns),
                            .threads = method.threads,
                            .blocks = method.blocks},
                .clustered = method.blocks > 1};
  std::ranges::sort(tiling.rows.axes);
  problem.vectorize(tiling.columns, false);
  if (!method.by_radix) {
    fillBlock(tiling, problem, 128);
  }
  return tiling;
}

double sortingMicroseconds(const SortPlan& plan, const Problem& problem) {
  const DeviceProperties& device = problem.device;
  const int64_t blocks =
      std::max(problem.oracle.estimate(blocksOf(plan.before, problem.graph)), device.multiprocessors);
  return static_cast<double>(blocks * plan.before.threads() * plan.method.items) *
         plan.method.instructionsPerItem(plan.sort->output()->dtype()) /
         (kInstructionsPerByte * device.bytes_per_microsecond);
}

}  // namespace

bool SortPlan::matches(const Region& region) {
  return std::ranges::any_of(region.exprs, &Expr::is<Sort>);
}

std::vector<SortPlan> SortPlan::candidates(const Region& region, const DeviceProperties& device,
                                           SizeOracle& oracle) {
  if (std::ranges::count_if(region.exprs, &Expr::is<Sort, WindowReduce>) > 1) {
    throw Refusal{"has another sort, or a ragged reduction"};
  }
  const Expr& sort = **std::ranges::find_if(region.exprs, &Expr::is<Sort>);
  const int axis = sort.as<Sort>()->axis;
  const std::optional<SortMethod> method = methodFor(sort, device, oracle);
  if (!method) {
    throw Refusal{"sorts rows that are too long to stay on chip"};
  }
  const auto [earlier, later] = region.partAt(&Expr::is<Sort>);
  SortPlan plan{{.scheduler = "Sort",
                 .spaces = {spaceOfTerms(earlier, sort.tensorInput(), {axis}),
                            spaceOfRows(later, widestAfter(sort, later, oracle), {axis}, pullRank)}},
                &sort,
                *method};
  checkSpaces(plan.spaces);

  const Problem before(plan.spaces[0], device, oracle);
  plan.before = alongRows(before, *method);
  plan.before.columns.steps = method->items / plan.before.lanes();
  plan.before.residence = Residence::Registers;
  if (method->by_radix) {
    limitRegisters(plan.before, before, 64);
  }

  const Problem after(plan.spaces[1], device, oracle);
  plan.after = alongRows(after, *method);
  Spread& columns = plan.after.columns;
  const int64_t share =
      ceilDiv(oracle.upperBoundUpTo(after.graph.count(after.graph.columns), method->capacity()),
              method->threads * method->blocks);
  columns.lanes = std::min(columns.lanes, roundUpToPowerOfTwo(share));
  columns.steps = ceilDiv(share, columns.lanes);

  plan.shared_bytes = SortMemory(plan, false).after.bytes;
  plan.microseconds = kLaunchMicroseconds + estimateMicroseconds(before, plan.before) +
                      sortingMicroseconds(plan, before) + estimateMicroseconds(after, plan.after);
  return {std::move(plan)};
}

// ATen takes a pass or two for each byte of the keys. For float32 on an H100: a lone row of 32768 in 65 us,
// and of 2M in 160; 512 rows of 32768 in 1470, or in 330 if only some ranks are wanted.
std::optional<double> SortPlan::libraryMicroseconds(const Expr& expr, const DeviceProperties& device,
                                                    const SizeOracle& oracle) {
  if (!expr.is<Sort>()) {
    return std::nullopt;
  }
  const TensorView& keys = *expr.tensorInput();
  const int64_t length = oracle.estimate(keys.shape()[expr.as<Sort>()->axis]);
  if (SizeOracle scratch = oracle.scratch();
      length <= kLongestForNetwork && methodFor(expr, device, scratch)) {
    return std::nullopt;
  }
  const bool selects = expr.output()->numel() != keys.numel();
  const double times_moved = oracle.estimate(keys.numel()) == length ? 36 : selects ? 12 : 63;
  return 25 + 10 * static_cast<double>(sizeOf(keys.dtype())) +
         times_moved * bytesOf(keys, oracle) / device.bytes_per_microsecond;
}

SortMemory::SortMemory(const SortPlan& plan, bool wide)
    : before(plan.spaces[0], plan.before, wide, plan.before.rows.threads * plan.method.sharedBytes()),
      after(plan.spaces[1], plan.after, wide, before.bytes) {}

std::ostream& operator<<(std::ostream& out, const SortPlan& plan) {
  return out << "before: space [" << join(plan.spaces[0].extents) << "]; " << plan.before << "\n"
             << (plan.method.by_radix ? "a radix sort"
                                      : concat("a network for the first ", plan.method.ranks))
             << "\nafter: space [" << join(plan.spaces[1].extents) << "]; " << plan.after;
}

}  // namespace nvf

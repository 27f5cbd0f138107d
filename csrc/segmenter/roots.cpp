#include "segmenter/roots.h"

#include <algorithm>
#include <ranges>

#include "ir/product_call.h"
#include "scheduler/elements/costs.h"
#include "scheduler/elements/seams.h"

namespace nvf {
namespace {

// What it takes to compute a tensor from the nearest roots.
struct Recipe {
  std::vector<std::pair<const TensorView*, double>> reads;  // With the bytes read of each.
  int instructions = 0;                                     // For one element.
  int size = 0;                                             // In expressions.

  double bytes() const {
    double total = 0;
    for (const auto& [tensor, part] : reads) {
      total += part;
    }
    return total;
  }

  void include(const Recipe& other, double share) {
    for (const auto& [tensor, part] : other.reads) {
      const auto found = std::ranges::find(reads, tensor, &decltype(reads)::value_type::first);
      if (found == reads.end()) {
        reads.emplace_back(tensor, part * share);
      } else {
        found->second = std::max(found->second, part * share);
      }
    }
    instructions += other.instructions;
    size += other.size;
  }
};

// How a tensor is consumed, looking through views.
struct Demand {
  int uses = 0;
  bool repeated = false;  // Some consumer wants each element many times.
};

// Each block would compute them again. Merging decides whether that pays.
std::vector<TensorView*> operandsOfManyBlocks(const Expr& expr) {
  std::vector<TensorView*> operands = expr.tensorInputs();
  if (expr.is<MaskedSums>()) {
    return {operands[2], operands.back()};
  }
  if (expr.is<BlockMask>()) {
    return {operands.begin() + 1, operands.end()};
  }
  operands.resize(expr.is<Scores>() ? 2 : expr.is<MatrixProduct>() ? 1 : 0);
  return operands;
}

}  // namespace

Roots::Roots(const Fusion& fusion, const SizeOracle& oracle)
    : state_(fusion.valCount()), pinned_(fusion.valCount()) {
  const std::vector<const Expr*> exprs = fusion.exprs();
  for (Val* input : fusion.inputs()) {
    state_[input->id()] = State::Read;
  }
  for (const Expr* expr : exprs) {
    if (expr->is<AtenOp>()) {
      std::ranges::for_each(expr->tensorInputs(), [&](TensorView* input) { pin(input); });
    }
    if (expr->is<Search>()) {
      add(expr->tensorInput());
      pin(expr->tensorInput());
      pin(expr->output());  // Its chain of loads would hold up any large kernel.
    }
    if (expr->is<RunSum>()) {
      for (TensorView* table : {expr->tensorInput(1), expr->tensorInput(2)}) {
        add(table);
        pin(table);
      }
    }
    for (TensorView* operand : operandsOfManyBlocks(*expr)) {
      while (operand->definition() != nullptr && operand->definition()->isView()) {
        operand = operand->definition()->tensorInput();
      }
      add(operand);
    }
    if (ProductCall::of(*expr)) {
      add(expr->output());
    } else if (expr->is<AtenOp, Scatter>()) {
      std::ranges::for_each(expr->outputs(), [&](TensorView* output) { pin(output); });
    }
    if (expr->isCollective() || isLongCat(*expr, oracle)) {
      std::ranges::for_each(expr->outputs(), [&](TensorView* output) { add(output); });
    }
  }
  for (Val* output : fusion.outputs()) {
    if (TensorView* tensor = output->asTensor()) {
      pin(tensor);
    }
  }
  for (const Update& update : fusion.updates()) {
    pinned_[update.value->id()] = true;
    state_[update.value->id()] = State::Read;
    add(update.value->definition()->tensorInput());
  }
  addExpensive(exprs, oracle);
}

void Roots::pin(TensorView* tensor, std::vector<TensorView*>* added) {
  for (; tensor != nullptr && !isPinned(tensor); tensor = tensor->alias ? tensor->alias->base : nullptr) {
    if (!contains(tensor)) {
      state_[tensor->id()] = isAliasView(tensor) ? State::Alias : State::Read;
      if (added != nullptr) {
        added->push_back(tensor);
      }
    }
    pinned_[tensor->id()] = true;
  }
}

std::vector<TensorView*> Roots::add(TensorView* tensor) {
  std::vector<TensorView*> added;
  if (!contains(tensor)) {
    added.push_back(tensor);
  }
  state_[tensor->id()] = State::Read;
  if (tensor->alias) {
    pin(tensor->alias->base, &added);
  }
  return added;
}

// A tensor is worth recomputing if that reads no more than reading the tensor would. These are only
// first guesses: merging removes a root again, and so does the search for recomputations.
void Roots::addExpensive(const std::vector<const Expr*>& exprs, const SizeOracle& oracle) {
  constexpr int kMostRecomputedInstructions = 40;
  constexpr int kMostRepeatedInstructions = 8;
  constexpr int kMostInlinedExprs = 128;
  constexpr size_t kMostInlinedReads = 24;
  constexpr double kSlackForBroadcasts = 1.25;
  const auto elements = [&](const TensorView* tensor) {
    return static_cast<double>(oracle.estimate(tensor->numel()));
  };

  std::vector<Demand> demands(state_.size());
  for (const Expr* next : std::views::reverse(exprs)) {
    const Expr& expr = *next;
    for (const TensorView* input : expr.tensorInputs()) {
      Demand& demand = demands[input->id()];
      const bool through = expr.isView() && !isRead(expr.output());
      const Demand downstream = through ? demands[expr.output()->id()] : Demand{1};
      demand.uses += downstream.uses;
      demand.repeated |=
          downstream.repeated || (expr.is<Expand, Gather>() && elements(expr.output()) > 2 * elements(input));
    }
  }

  std::vector<Recipe> recipes(state_.size());
  for (const Expr* expr : exprs) {
    if (expr->is<AtenOp>() || isRead(expr->output())) {
      continue;
    }
    TensorView* output = expr->output();
    Recipe& recipe = recipes[output->id()];
    recipe.instructions = expr->is<Pointwise>() ? expr->as<Pointwise>()->op->cost
                          : expr->is<Random>()  ? Random::kCost
                                                : 0;
    recipe.size = 1;
    std::vector<TensorView*> operands = expr->tensorInputs();
    operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
    for (const TensorView* operand : operands) {
      const Recipe stored{{{operand, bytesOf(*operand, oracle)}}};
      recipe.include(isRead(operand) ? stored : recipes[operand->id()],
                     std::min(elements(output) / std::max(elements(operand), 1.0), 1.0));
    }
    const auto& [uses, repeated] = demands[output->id()];
    const bool reads_more = recipe.bytes() > kSlackForBroadcasts * bytesOf(*output, oracle);
    const bool costly =
        (uses > 1 && (reads_more || recipe.instructions > kMostRecomputedInstructions)) ||
        (repeated && (recipe.reads.size() > 1 || recipe.instructions > kMostRepeatedInstructions));
    const bool large = recipe.size > kMostInlinedExprs || recipe.reads.size() > kMostInlinedReads;
    if (!output->isEmpty() && !expr->isBetweenProducts() && ((costly && !expr->isView()) || large)) {
      add(output);
    }
  }
}

}  // namespace nvf

// Each chosen write becomes one scatter into a copy of its whole buffer. The segmenter leaves that copy out
// where all reads of the old version come first.
#include <algorithm>
#include <map>
#include <numeric>

#include "ir/rewriter.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "passes/buffer_writes.h"
#include "passes/passes.h"

namespace nvf {
namespace {

using Write = BufferWrites::Write;

class WriteRewriter {
 public:
  WriteRewriter(const Fusion& fusion, SizeOracle& oracle)
      : writes_(fusion, oracle), rewriter_(fusion), exprs_(fusion.exprs()) {
    for (const Expr* expr : exprs_) {
      for (TensorView* operand : expr->returnsViews() ? std::vector<TensorView*>() : expr->tensorInputs()) {
        readers_[beneathAllViews(operand)].push_back(expr);
      }
    }
    for (Val* output : fusion.outputs()) {
      if (output->asTensor() != nullptr) {
        returned_.insert(beneathAllViews(output->asTensor()));
      }
    }
  }

  std::unique_ptr<Fusion> run(const Fusion& fusion) {
    for (const Expr* old : exprs_) {
      visit(*old);
    }
    rewriter_.target().setOrigin(nullptr);
    auto old = fusion.updates().begin();
    return rewriter_.finish(nullptr, [&](const Update& update) {
      const BufferWrites::View value = writes_.viewOf(old++->value, true);
      const bool is_version = writes_.chosen(value.version) != nullptr && value.path.steps().empty() &&
                              whole(value.version)->dtype() == update.value->dtype();
      return is_version ? whole(value.version) : update.value;
    });
  }

 private:
  void visit(const Expr& old) {
    if (visited_.contains(&old)) {
      return;
    }
    for (const TensorView* result : old.outputs()) {
      if (const Write* write = writes_.chosen(result)) {
        std::ranges::for_each(readers_[write->base.version],
                              [&](const Expr* reader) { bringForward(*reader); });
      }
    }
    visited_.insert(&old);
    rewriter_.target().setOrigin(old.origin());
    if (old.is<AtenOp>()) {
      rewriteCall(old);
    } else if (const Write* write = writes_.chosen(old.output())) {
      rewriteWrite(old.output(), *write);
    } else {
      rewriter_.copy(old, rewriter_.mappedInputs(old));
    }
  }

  // With all that it needs, unless that takes a write or an effect out of its turn.
  void bringForward(const Expr& reader) {
    std::map<int, const Expr*> needed;
    for (std::vector<const Expr*> pending{&reader}; !pending.empty();) {
      const Expr* expr = pending.back();
      pending.pop_back();
      if (expr == nullptr || visited_.contains(expr) || !needed.emplace(expr->position(), expr).second) {
        continue;
      }
      if ((expr->is<AtenOp>() && expr->as<AtenOp>()->call->has_side_effects) ||
          std::ranges::any_of(expr->outputs(),
                              [&](const TensorView* result) { return writes_.chosen(result) != nullptr; })) {
        return;
      }
      std::ranges::transform(expr->inputs(), std::back_inserter(pending), &Val::definition);
    }
    for (const auto& [position, expr] : needed) {
      visit(*expr);
    }
  }

  TensorView* whole(TensorView* version) {
    const auto found = wholes_.find(version);
    return found != wholes_.end() ? found->second : rewriter_.mapped(version);
  }

  // A write may not read the memory that it changes, so it reads a copy of the part that it needs.
  static Val* apartFrom(const TensorView* version, Val* operand) {
    TensorView* tensor = operand->asTensor();
    if (tensor == nullptr || beneathAllViews(tensor) != version) {
      return operand;
    }
    TensorView* apart = copy(tensor);
    apart->declared = tensor->declared;
    return apart;
  }

  void rewriteCall(const Expr& old) {
    std::vector<TensorView*> overwritten;
    for (const auto& [table, result] : old.overwrittenTables()) {
      if (const Write* write = writes_.chosen(result)) {
        overwritten.push_back(whole(write->base.version));
        rewriter_.replace(table, copy(overwritten.back()));
      }
    }
    std::vector<Val*> inputs = rewriter_.mappedInputs(old);
    for (const TensorView* version : overwritten) {
      std::ranges::transform(inputs, inputs.begin(), [&](Val* input) { return apartFrom(version, input); });
    }
    rewriter_.copy(old, std::move(inputs));
  }

  void rewriteWrite(TensorView* result, const Write& write) {
    TensorView* version = whole(write.base.version);
    // A result that is returned needs memory of its own.
    const bool is_returned = returned_.contains(result);
    if (!write.changes_nothing || (is_returned && unreturned_.erase(version) == 0)) {
      version = scatterInto(version, write);
      if (!is_returned) {
        unreturned_.insert(version);
      }
    }
    wholes_[result] = version;
    for (const ViewStep& step : write.base.path.steps()) {
      const auto* order = std::get_if<Permute>(&step.op);
      version = order != nullptr ? permute(version, {order->order.begin(), order->order.end()})
                                 : reshape(version, step.shape);
    }
    rewriter_.replace(result, retyped(version, result->dtype()));
  }

  static TensorView* retyped(TensorView* tensor, DataType dtype) {
    return tensor->dtype() == dtype ? tensor : bitcast(tensor, dtype);
  }

  TensorView* scatterInto(TensorView* version, const Write& write) {
    const Expr& innermost = *write.innermost;
    std::vector<Val*> inputs = rewriter_.mappedInputs(innermost);
    Scatter scatter;
    if (innermost.is<Scatter>()) {
      scatter = *innermost.as<Scatter>();
    } else {
      inputs[1] = inputs[0];
      scatter.addressing.axes.resize(innermost.output()->rank());
      std::iota(scatter.addressing.axes.begin(), scatter.addressing.axes.end(), 0);
    }
    scatter.view = write.addressed.steps();

    Fusion& fusion = rewriter_.target();
    fusion.setOrigin(innermost.origin());
    std::transform(inputs.begin() + 1, inputs.end(), inputs.begin() + 1,
                   [&](Val* input) { return apartFrom(version, input); });
    inputs[1] = retyped(inputs[1]->asTensor(), version->dtype());
    inputs[0] = copy(version);
    return fusion.addExpr(std::move(scatter), std::move(inputs),
                          {fusion.makeTensor(version->dtype(), TensorDomain(mirror(version->axes())))});
  }

  BufferWrites writes_;
  Rewriter rewriter_;
  std::vector<const Expr*> exprs_;
  std::unordered_set<const Expr*> visited_;
  std::unordered_map<const TensorView*, std::vector<const Expr*>> readers_;  // Of a version, through views.
  std::unordered_set<const TensorView*> returned_;                           // In the old fusion.
  std::unordered_set<const TensorView*> unreturned_;           // Results of the new one's scatters.
  std::unordered_map<const TensorView*, TensorView*> wholes_;  // From old versions to new.
};

}  // namespace

std::unique_ptr<Fusion> scatterThroughViews(const Fusion& fusion, SizeOracle& oracle) {
  return WriteRewriter(fusion, oracle).run(fusion);
}

}  // namespace nvf

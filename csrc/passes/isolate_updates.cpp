#include <algorithm>
#include <numeric>

#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/factories.h"
#include "ops/indexing.h"
#include "passes/passes.h"

namespace nvf {
namespace {

// x[a:b] = y arrives as a pad of y onto x. As a scatter, it can write the new elements alone.
bool isSliceAssignment(const Expr& expr, const Fusion& fusion) {
  return expr.is<Overlay>() && std::ranges::any_of(fusion.updates(), [&](const Update& update) {
           return update.value == expr.output() && update.target == expr.inputs()[1];
         });
}

}  // namespace

std::unique_ptr<Fusion> isolateUpdates(const Fusion& fusion) {
  Rewriter rewriter(fusion);
  Fusion& target = rewriter.target();
  rewriter.forEachExpr([&](const Expr& old) {
    const std::vector<Val*> inputs = rewriter.mappedInputs(old);
    if (!isSliceAssignment(old, fusion)) {
      rewriter.copy(old, inputs);
      return;
    }
    const Overlay& overlay = *old.as<Overlay>();
    TensorView* source = inputs[0]->asTensor();
    TensorView* positions = iota(source->shape()[overlay.axis], target.integer(overlay.start),
                                 target.integer(overlay.step), DataType::Int64);
    rewriter.replace(old.output(), indexCopy(inputs[1]->asTensor(), overlay.axis, positions, source));
  });
  return rewriter.finish(nullptr, [&](const Update& update) {
    static const auto kWriteBack = std::make_shared<const Origin>(Origin{"copy_"});
    target.setOrigin(kWriteBack);
    // What may share memory with an input is read into a temporary before any input is written.
    const Expr* definition = update.value->definition();
    const bool may_be_an_input = definition == nullptr || definition->isView() ||
                                 (definition->is<AtenOp>() && definition->as<AtenOp>()->call->returns_views);
    const auto copy_beside_target = [&](TensorView* value) {
      TensorView* result = copy(value);
      result->declared.on_host = update.target->declared.on_host;
      return result;
    };
    return copy_beside_target(may_be_an_input ? copy_beside_target(update.value) : update.value);
  });
}

}  // namespace nvf

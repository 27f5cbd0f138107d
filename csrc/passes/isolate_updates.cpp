#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "passes/passes.h"

namespace nvf {

std::unique_ptr<Fusion> isolateUpdates(const Fusion& fusion) {
  Rewriter rewriter(fusion);
  Fusion& target = rewriter.target();
  rewriter.forEachExpr([&](const Expr& old) { rewriter.copy(old, rewriter.mappedInputs(old)); });
  return rewriter.finish(nullptr, [&](const Update& update) {
    static const auto kWriteBack = std::make_shared<const Origin>(Origin{"copy_"});
    target.setOrigin(kWriteBack);
    // What may share memory with an input is read into a temporary before any input is written.
    const Expr* definition = update.value->definition();
    const bool may_be_an_input = definition == nullptr || definition->returnsViews();
    const auto copy_beside_target = [&](TensorView* value) {
      TensorView* result = copy(value);
      result->declared.on_host = update.target->declared.on_host;
      return result;
    };
    return copy_beside_target(may_be_an_input ? copy_beside_target(update.value) : update.value);
  });
}

}  // namespace nvf

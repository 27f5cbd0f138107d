#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/factories.h"
#include "passes/passes.h"

namespace nvf {

std::unique_ptr<Fusion> saturateCasts(const Fusion& fusion, DataType dtype, double largest) {
  return rewrite(
      fusion,
      [&](const Expr& old, const std::vector<Val*>& inputs, Fusion& target) -> std::vector<TensorView*> {
        if (!old.is<Cast>() || old.output()->dtype() != dtype || inputs[0]->dtype() == dtype) {
          return {};
        }
        TensorView* wide = inputs[0]->asTensor() != nullptr
                               ? cast(inputs[0]->asTensor(), DataType::Float)
                               : full(old.output()->shape(), inputs[0]->asScalar(), DataType::Float);
        // A maximum would drop the sign of a NaN.
        TensorView* beyond = pointwise("gt", {pointwise("abs", {wide}), target.real(largest)});
        return {copy(where(beyond, pointwise("copysign", {target.real(largest), wide}), wide), dtype)};
      });
}

}  // namespace nvf

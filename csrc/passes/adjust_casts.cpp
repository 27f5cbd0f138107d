#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/factories.h"
#include "passes/passes.h"

namespace nvf {
namespace {

// Each cast to `dtype` converts what `adjust` makes of its operand as a float.
std::unique_ptr<Fusion> adjustCasts(const Fusion& fusion, DataType dtype,
                                    const std::function<TensorView*(TensorView*, Fusion&)>& adjust) {
  return rewrite(
      fusion,
      [&](const Expr& old, const std::vector<Val*>& inputs, Fusion& target) -> std::vector<TensorView*> {
        if (!old.is<Cast>() || old.output()->dtype() != dtype || inputs[0]->dtype() == dtype) {
          return {};
        }
        TensorView* wide = inputs[0]->asTensor() != nullptr
                               ? cast(inputs[0]->asTensor(), DataType::Float)
                               : full(old.output()->shape(), inputs[0]->asScalar(), DataType::Float);
        return {copy(adjust(wide, target), dtype)};
      });
}

}  // namespace

std::unique_ptr<Fusion> saturateCasts(const Fusion& fusion, DataType dtype, double largest) {
  return adjustCasts(fusion, dtype, [&](TensorView* x, Fusion& target) {
    // A maximum would drop the sign of a NaN.
    TensorView* beyond = pointwise("gt", {pointwise("abs", {x}), target.real(largest)});
    return where(beyond, pointwise("copysign", {target.real(largest), x}), x);
  });
}

std::unique_ptr<Fusion> flushCasts(const Fusion& fusion, DataType dtype, double least) {
  return adjustCasts(fusion, dtype, [&](TensorView* x, Fusion& target) {
    return where(pointwise("lt", {pointwise("abs", {x}), target.real(least)}), target.real(0), x);
  });
}

}  // namespace nvf

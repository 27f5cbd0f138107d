#include <limits>

#include "errors.h"
#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/factories.h"
#include "passes/passes.h"

namespace nvf {
namespace {

std::vector<TensorView*> filledWith(const Expr& old, Scalar* value) {
  std::vector<TensorView*> outputs;
  for (const TensorView* output : old.outputs()) {
    outputs.push_back(full(output->shape(), value, output->dtype()));
  }
  return outputs;
}

// The builders refuse the extremes of nothing, and nobody reads an empty softmax's sums.
double resultOfNothing(Reduce::Kind kind) {
  return kind == Reduce::Kind::Sum       ? 0
         : kind == Reduce::Kind::Product ? 1
                                         : std::numeric_limits<double>::quiet_NaN();
}

}  // namespace

std::unique_ptr<Fusion> removeEmptyOperands(const Fusion& fusion) {
  return rewrite(
      fusion,
      [](const Expr& old, const std::vector<Val*>& inputs, Fusion& target) -> std::vector<TensorView*> {
        if (old.is<AtenOp>() || old.isView()) {
          return {};
        }
        if (old.is<Gather, Scatter>()) {
          const TensorView* points = old.is<Gather>() ? old.output() : old.tensorInput(1);
          NVF_CHECK(points->isEmpty() || !old.tensorInput()->isEmpty(), opName(old.op()),
                    ": every index is out of range, since the dimension is empty");
        }
        if (old.output()->isEmpty()) {
          return filledWith(old, target.integer(0));
        }
        if (old.is<Reduce>() && old.tensorInput()->isEmpty()) {
          return filledWith(old, target.real(resultOfNothing(old.as<Reduce>()->kind)));
        }
        if (old.is<RunSum>() && old.tensorInput()->isEmpty()) {
          return filledWith(old, old.as<RunSum>()->kind == Reduce::Kind::Sum
                                     ? target.real(-0.0)
                                     : target.integer(std::numeric_limits<int64_t>::min()));
        }
        if (old.is<Search>() && old.tensorInput()->isEmpty()) {
          return filledWith(old, target.integer(0));
        }
        if (old.is<Overlay>() && old.tensorInput()->isEmpty()) {
          TensorView* fill = inputs[1]->asTensor();
          return fill != nullptr ? std::vector{copy(fill)} : filledWith(old, inputs[1]->asScalar());
        }
        if (old.is<Scatter>() && old.tensorInput(1)->isEmpty()) {
          return {copy(inputs[0]->asTensor())};
        }
        return {};
      });
}

}  // namespace nvf

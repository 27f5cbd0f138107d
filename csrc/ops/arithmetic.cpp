#include "ops/arithmetic.h"

#include <algorithm>
#include <cmath>

#include "errors.h"
#include "ops/broadcast.h"
#include "ops/type_promotion.h"

namespace nvf {
namespace {

std::optional<double> constantOf(Val* val) {
  return val->asScalar() != nullptr ? val->asScalar()->constant() : std::nullopt;
}

// The exponents that ATen too treats apart. Null for any other.
TensorView* simplePower(TensorView* base, double exponent, DataType dtype) {
  if (exponent != 1 && exponent != 2 && exponent != 3 && !isFloating(dtype)) {
    return nullptr;
  }
  TensorView* x = cast(cast(base, dtype), widened(dtype));
  TensorView* power = exponent == 1      ? copy(x)
                      : exponent == 2    ? mul(x, x)
                      : exponent == 3    ? mul(mul(x, x), x)
                      : exponent == 0.5  ? pointwise("sqrt", {x})
                      : exponent == -0.5 ? pointwise("rsqrt", {x})
                      : exponent == -1   ? pointwise("reciprocal", {x})
                      : exponent == -2   ? pointwise("reciprocal", {mul(x, x)})
                                         : nullptr;
  return power == nullptr ? nullptr : cast(power, dtype);
}

// A cheaper or differently named op that means the same. Null if there is none.
TensorView* reduceStrength(std::string_view name, const std::vector<Val*>& operands, DataType dtype) {
  if (name == "bitwise_not" && dtype == DataType::Bool) {
    return pointwise("logical_not", operands);
  }
  const std::optional<double> constant = operands.size() == 2 ? constantOf(operands[1]) : std::nullopt;
  if (constant && name == "pow") {
    return simplePower(operands[0]->asTensor(), *constant, dtype);
  }
  // ATen's CUDA kernel also multiplies by the reciprocal, which it takes in float64.
  if (constant && name == "div") {
    return pointwise("mul", {operands[0], operands[0]->fusion().real(1 / *constant)}, dtype);
  }
  return nullptr;
}

}  // namespace

TensorView* pointwise(std::string_view name, std::vector<Val*> operands,
                      std::optional<DataType> operand_type) {
  const PointwiseOp& op = pointwiseOp(name);
  NVF_CHECK(std::ssize(operands) == op.arity, name, " takes ", op.arity, " operands, not ", operands.size());
  std::vector<TensorView*> tensors;
  for (Val* operand : operands) {
    NVF_CHECK(operand != nullptr, name, ": an operand is null");
    NVF_CHECK(hasArithmetic(operand->dtype()) || (isFloat8(operand->dtype()) && name == "where"), name,
              " is not defined for ", operand->dtype());
    if (TensorView* tensor = operand->asTensor()) {
      tensors.push_back(tensor);
    }
  }
  NVF_CHECK(!tensors.empty(), name, ": at least one operand must be a tensor");

  NVF_CHECK(op.conditions == 0 || operands[0]->dtype() == DataType::Bool, name, ": the condition is ",
            operands[0]->dtype());
  DataType dtype = operand_type ? *operand_type : resultType(std::span(operands).subspan(op.conditions));
  if (op.promotion == Promotion::Logical) {
    dtype = DataType::Bool;
  } else if (op.promotion == Promotion::Floating && !isFloating(dtype)) {
    dtype = DataType::Float;
  }
  NVF_CHECK(dtype != DataType::Opaque && !(isFloating(dtype) ? op.floating : op.integer).empty(), name,
            " is not defined for ", dtype);
  if (TensorView* simpler = reduceStrength(name, operands, dtype)) {
    return simpler;
  }

  const Axes axes = broadcastAxes(tensors, name);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (TensorView* tensor = operands[i]->asTensor(); tensor != nullptr && !tensor->declared.on_host) {
      operands[i] = expandAs(i < op.conditions ? tensor : cast(tensor, dtype), axes);
    }
  }
  Fusion& fusion = tensors[0]->fusion();
  const DataType result_type = op.promotion == Promotion::Compare ? DataType::Bool : dtype;
  return fusion.addExpr(Pointwise{&op, dtype}, std::move(operands),
                        {fusion.makeTensor(result_type, TensorDomain(mirror(axes)))});
}

TensorView* cast(TensorView* x, DataType dtype) {
  return x->dtype() == dtype ? x : copy(x, dtype);
}

TensorView* copy(TensorView* x, std::optional<DataType> dtype) {
  Fusion& fusion = x->fusion();
  return fusion.addExpr(Cast{}, {x},
                        {fusion.makeTensor(dtype.value_or(x->dtype()), TensorDomain(mirror(x->axes())))});
}

TensorView* bitcast(TensorView* x, DataType dtype) {
  const auto is_plain = [](DataType type) { return type != DataType::Bool && type != DataType::Opaque; };
  NVF_CHECK(is_plain(x->dtype()) && is_plain(dtype) && sizeOf(x->dtype()) == sizeOf(dtype), "cannot view ",
            x->dtype(), " as ", dtype, ": both must be numbers of one size");
  Fusion& fusion = x->fusion();
  return x->dtype() == dtype
             ? x
             : fusion.addExpr(Bitcast{}, {x}, {fusion.makeTensor(dtype, TensorDomain(mirror(x->axes())))});
}

}  // namespace nvf

#include "ir/product_call.h"

#include <algorithm>
#include <array>

namespace nvf {
namespace {

std::optional<ProductCall> plainProduct(const Expr& expr) {
  const AtenCall& call = *expr.as<AtenOp>()->call;
  const std::vector<TensorView*> operands = expr.tensorInputs();
  const bool adds = operands.size() == 3;
  if (adds && (call.number("alpha") != 1 || call.number("beta") != 1)) {
    return std::nullopt;
  }
  return ProductCall{&expr, operands[adds ? 1 : 0], operands.back(), adds ? operands[0] : nullptr};
}

std::optional<ProductCall> groupedProduct(const Expr& expr) {
  const std::vector<TensorView*> operands = expr.tensorInputs();
  if (operands.size() != 3 || operands[0]->rank() != 2 || operands[2]->dtype() != DataType::Int32) {
    return std::nullopt;
  }
  return ProductCall{
      &expr,       operands[0],
      operands[1], nullptr,
      operands[2], operands[1]->rank() == 3 ? ProductCall::Groups::OfRows : ProductCall::Groups::OfDepth};
}

// The tensors are two operands, their scales, and perhaps a bias and a scale for the result. That last has
// another type than a bias.
std::optional<ProductCall> scaledProduct(const Expr& expr) {
  const std::vector<TensorView*> operands = expr.tensorInputs();
  const auto is_operand = [](const TensorView* operand) {
    return operand->rank() == 2 &&
           (operand->dtype() == DataType::Float8E4M3 || operand->dtype() == DataType::Float8E5M2);
  };
  const auto is_scale = [](const TensorView* scale) { return scale->dtype() == DataType::Float; };
  if (operands.size() < 4 || operands.size() > 5 || !is_operand(operands[0]) || !is_operand(operands[1]) ||
      !is_scale(operands[2]) || !is_scale(operands[3])) {
    return std::nullopt;
  }
  const auto is_flat_along = [](const TensorView* scale, int axis) {
    return scale->rank() == 2 && scale->shape()[axis] == 1;
  };
  const bool by_tensor = operands[2]->numel() == 1 && operands[3]->numel() == 1;
  const bool by_row = is_flat_along(operands[2], 1) && is_flat_along(operands[3], 0);
  ProductCall call{&expr, operands[0], operands[1], operands.size() == 5 ? operands[4] : nullptr};
  call.scales = {operands[2], operands[3], by_tensor, expr.as<AtenOp>()->call->number("use_fast_accum") == 1};
  // The library refuses the rest, and should be the one to say so.
  const bool is_valid =
      (call.left->dtype() == DataType::Float8E4M3 || call.right->dtype() == DataType::Float8E4M3) &&
      (call.addend == nullptr || call.addend->shape() == Shape{call.columns()});
  return (by_tensor || by_row) && is_valid ? std::optional(call) : std::nullopt;
}

}  // namespace

bool isProductCall(const Expr* expr) {
  static constexpr std::array<std::string_view, 6> kNames{"mm", "addmm", "bmm", "baddbmm", "mv", "addmv"};
  return expr->is<AtenOp>() && std::ranges::count(kNames, expr->as<AtenOp>()->call->name) > 0 &&
         std::ranges::all_of(expr->inputs(), [](const Val* input) {
           return isHalf(input->dtype()) || input->dtype() == DataType::Float;
         });
}

std::optional<ProductCall> ProductCall::of(const Expr& expr) {
  if (!expr.is<AtenOp>() || expr.outputs().size() != 1 ||
      expr.tensorInputs().size() != expr.inputs().size()) {
    return std::nullopt;
  }
  const std::string& name = expr.as<AtenOp>()->call->name;
  const std::optional<ProductCall> call = isProductCall(&expr)    ? plainProduct(expr)
                                          : name == "_grouped_mm" ? groupedProduct(expr)
                                          : name == "_scaled_mm"  ? scaledProduct(expr)
                                                                  : std::nullopt;
  const DataType dtype = expr.output()->dtype();
  const auto is_like_result = [&](const TensorView* operand) {
    return operand == nullptr || operand->dtype() == dtype;
  };
  const auto is_missing = [](const TensorView* operand) {
    return operand->isEmpty() || operand->declared.on_host;
  };
  const bool suits = call && isHalf(dtype) && call->right->rank() > 1 && is_like_result(call->addend) &&
                     (call->scales || (is_like_result(call->left) && is_like_result(call->right))) &&
                     std::ranges::none_of(expr.tensorInputs(), is_missing);
  return suits ? call : std::nullopt;
}

}  // namespace nvf

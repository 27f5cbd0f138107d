#include "torch_integration/dispatcher_call.h"

#include <ATen/ScalarOps.h>

#include "errors.h"

namespace nvf {
namespace {

const c10::Type* withoutOptional(const c10::Type& type) {
  const auto* optional = type.castRaw<c10::OptionalType>();
  return optional != nullptr ? optional->getElementType().get() : &type;
}

// Graphs put numbers where schemas want tensors, and integers where they want floats.
c10::IValue coerce(const c10::IValue& value, const c10::Type& type) {
  if (value.isTensor()) {
    return value;
  }
  switch (withoutOptional(type)->kind()) {
    case c10::TypeKind::TensorType:
      return at::native::wrapped_scalar_tensor(value.toScalar());
    case c10::TypeKind::FloatType:
      return value.toScalar().toDouble();
    default:
      return value;
  }
}

c10::IValue argumentFrom(const DispatcherCall::Input& input, const c10::Type& type,
                         c10::ArrayRef<c10::IValue> inputs) {
  if (!input.view_rank) {
    return coerce(inputs[input.position], type);
  }
  const size_t rank = *input.view_rank;
  at::DimVector numbers;
  for (const c10::IValue& number : inputs.slice(input.position + 1, 1 + 2 * rank)) {
    numbers.push_back(number.toInt());
  }
  const at::Tensor& base = inputs[input.position].toTensor();
  const at::IntArrayRef geometry(numbers);
  return base.as_strided(geometry.slice(1, rank), geometry.slice(1 + rank),
                         base.storage_offset() + geometry[0]);
}

c10::IValue makeList(const DispatcherCall::InputList& items, const c10::Type& type,
                     c10::ArrayRef<c10::IValue> inputs) {
  const c10::TypePtr& element_type = withoutOptional(type)->expectRef<c10::ListType>().getElementType();
  c10::impl::GenericList list(element_type);
  list.reserve(items.size());
  for (const auto& item : items) {
    list.push_back(item ? argumentFrom(*item, *element_type, inputs) : c10::IValue());
  }
  return list;
}

}  // namespace

DispatcherCall::DispatcherCall(const c10::OperatorHandle& op, std::vector<Argument> arguments,
                               std::vector<size_t> results)
    : op_(op), arguments_(std::move(arguments)), results_(std::move(results)) {
  const c10::FunctionSchema& schema = op_.schema();
  NVF_CHECK(arguments_.size() == schema.arguments().size(), schema.name(), " takes ",
            schema.arguments().size(), " arguments, not ", arguments_.size());
  name = schema.name().starts_with("aten::") ? schema.name().substr(std::string_view("aten::").size())
                                             : schema.name();
}

const DispatcherCall::Argument* DispatcherCall::argument(std::string_view parameter) const {
  const std::optional<int> position = op_.schema().argumentIndexWithName(parameter);
  return position ? &arguments_[*position] : nullptr;
}

std::optional<double> DispatcherCall::number(std::string_view parameter) const {
  const auto* constant = std::get_if<c10::IValue>(argument(parameter));
  const bool is_real = constant != nullptr && constant->isScalar() && !constant->isComplexDouble();
  return is_real ? std::optional(constant->toScalar().toDouble()) : std::nullopt;
}

c10::SmallVector<at::Tensor, 4> DispatcherCall::run(c10::ArrayRef<c10::IValue> inputs,
                                                    std::optional<at::Device> device) const {
  const std::vector<c10::Argument>& parameters = op_.schema().arguments();
  torch::jit::Stack stack;
  stack.reserve(arguments_.size());
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const c10::Type& type = *parameters[i].type();
    stack.push_back(
        std::visit(Overloaded{[&](const c10::IValue& constant) {
                                return device && constant.isDevice() ? c10::IValue(*device) : constant;
                              },
                              [&](const Input& input) { return argumentFrom(input, type, inputs); },
                              [&](const InputList& items) { return makeList(items, type, inputs); }},
                   arguments_[i]));
  }
  op_.callBoxed(stack);

  c10::SmallVector<c10::IValue, 4> returned;
  for (c10::IValue& value : stack) {
    if (value.isList()) {
      returned.append(value.toListRef().begin(), value.toListRef().end());
    } else {
      returned.push_back(std::move(value));
    }
  }
  c10::SmallVector<at::Tensor, 4> outputs;
  for (const size_t result : results_) {
    NVF_CHECK(result < returned.size(), name, " returned ", returned.size(),
              " values, fewer than when it was traced");
    outputs.push_back(returned[result].isTensor() ? std::move(returned[result]).toTensor() : at::Tensor());
  }
  for (const size_t position : mutated_inputs) {
    outputs.push_back(inputs[position].toTensor());
  }
  return outputs;
}

}  // namespace nvf

// A call of any op that the dispatcher knows, a user's own included.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <variant>
#include <vector>

#include "ir/op.h"

namespace nvf {

struct DispatcherCall final : AtenCall {
  // Which of the expression's inputs an argument is.
  struct Input {
    size_t position;
    // If set, the argument is a view of that input. The next inputs are its offset from the input's first
    // element, then so many sizes, then as many strides.
    std::optional<size_t> view_rank;
  };
  using InputList = std::vector<std::optional<Input>>;
  using Argument = std::variant<c10::IValue, Input, InputList>;

  // `arguments` has one entry for each of the schema's. `results` says which of the returned values,
  // with lists flattened, are the expression's outputs.
  DispatcherCall(const c10::OperatorHandle& op, std::vector<Argument> arguments, std::vector<size_t> results);

  bool isBuiltIn() const {
    return op_.operator_name().name.starts_with("aten::") || op_.operator_name().name.starts_with("prims::");
  }

  bool hasTag(at::Tag tag) const { return op_.hasTag(tag); }
  std::optional<double> number(std::string_view parameter) const override;
  // Null if the op has no parameter of that name.
  const Argument* argument(std::string_view parameter) const;

  // Given the expression's inputs. `device` replaces the device arguments.
  c10::SmallVector<at::Tensor, 4> run(c10::ArrayRef<c10::IValue> inputs,
                                      std::optional<at::Device> device = std::nullopt) const;

 private:
  c10::OperatorHandle op_;
  std::vector<Argument> arguments_;
  std::vector<size_t> results_;
};

}  // namespace nvf

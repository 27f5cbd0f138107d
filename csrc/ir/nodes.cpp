#include "ir/nodes.h"

#include "errors.h"

namespace nvf {

std::string Scalar::name() const {
  return std::visit(Overloaded{[&](RuntimeDouble) { return concat("d", id()); },
                               [](const auto& value) { return concat(value); }},
                    value_);
}

std::optional<double> Scalar::constant() const {
  if (const Sym* value = integer(); value != nullptr && value->isConstant()) {
    return static_cast<double>(value->constantTerm());
  }
  const double* value = std::get_if<double>(&value_);
  return value == nullptr ? std::nullopt : std::optional(*value);
}

std::string TensorView::name() const {
  return concat("T", id());
}

const TensorView* TensorView::storageOwner() const {
  const TensorView* owner = this;
  while (true) {
    const AtenOp* aten = owner->definition() != nullptr ? owner->definition()->as<AtenOp>() : nullptr;
    if (owner->alias) {
      owner = owner->alias->base;
    } else if (aten != nullptr && aten->call->returns_views) {
      owner = owner->definition()->tensorInput();
    } else {
      return owner;
    }
  }
}

TensorView* TensorView::buffer() {
  TensorView* holder = this;
  while (holder->alias && !holder->definition()->isView()) {
    holder = holder->alias->base;
  }
  return holder;
}

Sym TensorView::span() const {
  Sym last;
  for (int dim = 0; dim < rank(); ++dim) {
    last += (shape_[dim] - 1) * layout.strides[dim];
  }
  return last + 1;
}

std::vector<TensorView*> Expr::tensorInputs() const {
  std::vector<TensorView*> tensors;
  tensors.reserve(inputs_.size());
  for (Val* input : inputs_) {
    if (TensorView* tensor = input->asTensor()) {
      tensors.push_back(tensor);
    }
  }
  return tensors;
}

std::vector<std::pair<TensorView*, TensorView*>> Expr::overwrittenTables() const {
  std::vector<std::pair<TensorView*, TensorView*>> tables;
  if (is<Scatter>()) {
    tables.emplace_back(tensorInput(), output());
  } else if (is<AtenOp>()) {
    const std::vector<size_t>& mutated = as<AtenOp>()->call->mutated_inputs;
    for (size_t i = 0; i < mutated.size(); ++i) {
      tables.emplace_back(tensorInput(mutated[i]), outputs_[outputs_.size() - mutated.size() + i]);
    }
  }
  return tables;
}

}  // namespace nvf

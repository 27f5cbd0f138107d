#include "ir/input_binder.h"

#include <algorithm>

#include "errors.h"
#include "ir/product_call.h"

namespace nvf {

std::vector<bool> findInspectedValues(const Fusion& fusion) {
  std::vector<bool> inspected(fusion.valCount());
  for (const Expr* expr : fusion.exprs()) {
    if (!expr->is<AtenOp>() || expr->as<AtenOp>()->call->needs_declared_strides) {
      for (const Val* input : expr->inputs()) {
        inspected[input->id()] = true;
      }
    }
  }
  for (const Update& update : fusion.updates()) {
    inspected[update.target->id()] = inspected[update.value->id()] = true;
  }
  return inspected;
}

InputBinder::InputBinder(const Fusion& fusion)
    : fusion_(fusion), sources_(fusion.sizeCount()), slot_count_(fusion.sizeCount()) {
  std::vector<bool> inspected = findInspectedValues(fusion);
  for (const Expr* expr : fusion.exprs()) {
    for (const Val* operand :
         isProductCall(expr) || ProductCall::of(*expr) ? expr->inputs() : std::vector<Val*>()) {
      inspected[operand->id()] = true;
    }
  }
  for (Val* input : fusion.inputs()) {
    const TensorView* tensor = input->asTensor();
    inspected_.push_back(tensor == nullptr || inspected[input->id()] || !tensor->declared.strides);
    first_slot_.push_back(slot_count_);
    slot_count_ += tensor != nullptr ? tensor->rank() + 1 : 0;
  }
  findSources(true);
  findSources(false);
  for (size_t slot = 0; slot < sources_.size(); ++slot) {
    NVF_CHECK(sources_[slot], "the size s", slot, " is neither an input nor the extent of one");
  }
}

void InputBinder::findSources(bool inspected) {
  const auto offer = [&](const Sym& value, size_t input, int dim) {
    const Atom* atom = value.atom();
    if (atom != nullptr && atom->kind == Atom::Kind::Size && !sources_[atom->slot]) {
      sources_[atom->slot] = Source{input, dim, atom->range};
    }
  };
  for (size_t i = 0; i < fusion_.inputs().size(); ++i) {
    Val* input = fusion_.inputs()[i];
    if (inspected_[i] != inspected) {
      continue;
    }
    if (const TensorView* tensor = input->asTensor()) {
      for (int dim = 0; dim < tensor->rank(); ++dim) {
        offer(tensor->shape()[dim], i, dim);
      }
    } else if (const Sym* value = input->asScalar()->integer()) {
      offer(*value, i, -1);
    }
  }
}

Sym InputBinder::stride(size_t input, int dim) const {
  return Sym::size(concat("stride", input, "_", dim), first_slot_[input] + 1 + dim);
}

Sym InputBinder::alignment(size_t input) const {
  return Sym::size(concat("alignment", input), first_slot_[input]);
}

void InputBinder::checkShape(size_t input, const InputFacts& facts, const SizeBindings& sizes) const {
  const TensorView& tensor = *fusion_.inputs()[input]->asTensor();
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    const int64_t expected = tensor.shape()[dim].evaluate(sizes);
    NVF_CHECK(facts.sizes[dim] == expected, "input ", input, " (", tensor.name(), ") has size ",
              facts.sizes[dim], " in dimension ", dim, ", where ", expected, " is expected");
  }
  if (tensor.declared.required) {
    checkDeclaredLayout(*tensor.declared.required, facts.sizes, facts.strides,
                        concat("input ", input, " (", tensor.name(), ")"));
  }
}

SizeBindings InputBinder::bind(std::span<const InputFacts> inputs) const {
  NVF_CHECK(inputs.size() == fusion_.inputs().size(), "the fusion takes ", fusion_.inputs().size(),
            " inputs, not ", inputs.size());
  SizeBindings sizes(slot_count_);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorView* tensor = fusion_.inputs()[i]->asTensor();
    if (tensor != nullptr && inspected_[i]) {
      NVF_CHECK(std::ssize(inputs[i].sizes) == tensor->rank(), "input ", i, " (", tensor->name(), ") has ",
                inputs[i].sizes.size(), " dimensions, not ", tensor->rank());
      sizes[first_slot_[i]] = inputs[i].alignment;
      std::ranges::copy(inputs[i].strides, sizes.begin() + first_slot_[i] + 1);
    }
  }
  for (size_t slot = 0; slot < sources_.size(); ++slot) {
    const auto& [input, dim, range] = *sources_[slot];
    NVF_CHECK(dim < std::ssize(inputs[input].sizes), "input ", input, " has no dimension ", dim);
    sizes[slot] = dim < 0 ? inputs[input].integer : inputs[input].sizes[dim];
    NVF_CHECK(range.contains(sizes[slot]), "input ", input, " makes s", slot, " ", sizes[slot],
              ", which is outside the range that the fusion was built for");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (fusion_.inputs()[i]->asTensor() != nullptr && inspected_[i]) {
      checkShape(i, inputs[i], sizes);
    }
  }
  for (const Requirement& requirement : fusion_.requirements()) {
    NVF_CHECK(requirement.range.contains(requirement.value.evaluate(sizes)), requirement.complaint, [&] {
      std::string values;
      requirement.value.forEachVariable(
          [&](const Atom& size) { values += concat("; ", size.name, " is ", sizes[size.slot]); });
      return values;
    }());
  }
  return sizes;
}

}  // namespace nvf

#include "segmenter/overwrites.h"

#include <algorithm>
#include <limits>

#include "errors.h"

namespace nvf {
namespace {

constexpr int kNever = std::numeric_limits<int>::max();

bool readsNothing(const Expr& expr) {
  return expr.returnsViews() && (expr.is<AtenOp>() || expr.output()->alias);
}

// What ATen returns may share memory in ways that its schema does not tell.
bool ownsItsMemory(const TensorView& tensor) {
  const Expr* definition = tensor.definition();
  return definition == nullptr ||
         (!definition->returnsViews() && (!definition->is<AtenOp>() || tensor.alias));
}

}  // namespace

Overwrites::Overwrites(const Fusion& fusion, Roots& roots)
    : exprs_(fusion.exprs()),
      viewed_(fusion.valCount()),
      returned_(fusion.valCount()),
      successors_(fusion.valCount()) {
  for (Val* input : fusion.inputs()) {
    viewed_[input->id()] = input->asTensor();
  }
  for (const Expr* expr : exprs_) {
    for (TensorView* output : expr->outputs()) {
      viewed_[output->id()] = expr->returnsViews() ? viewed(expr->tensorInput()) : output;
    }
  }
  for (Val* output : fusion.outputs()) {
    if (const TensorView* tensor = output->asTensor()) {
      returned_[viewed(tensor)->id()] = true;
    }
  }
  findDeadTensors(fusion, roots);
  spareInputs(fusion);

  for (const Update& update : fusion.updates()) {
    owners_.insert(update.target);
  }
  for (const Expr* expr : exprs_) {
    for (const auto& [table, result] : expr->overwrittenTables()) {
      TensorView* old = table->definition()->tensorInput();
      if (old != nullptr && successors_[old->id()] == result) {
        table->alias = Alias{old->buffer(), 0};
        owners_.insert(table->alias->base);
      }
    }
  }
  storeEarlyReads(roots);
}

// In the program's order, which is therefore one in which the segments can run.
std::vector<int> Overwrites::lastReads(const Fusion& fusion) const {
  std::vector<int> last(fusion.valCount(), -1);
  const auto read = [&](const TensorView* tensor, int position) {
    if (tensor != nullptr) {
      last[viewed(tensor)->id()] = std::max(last[viewed(tensor)->id()], position);
    }
  };
  for (const Expr* expr : exprs_) {
    const bool is_asynchronous = expr->is<AtenOp>() && expr->as<AtenOp>()->call->is_asynchronous;
    for (const TensorView* operand :
         readsNothing(*expr) ? std::vector<TensorView*>() : expr->tensorInputs()) {
      read(operand, is_asynchronous ? kNever : expr->position());
    }
    for (const auto& [table, result] : expr->overwrittenTables()) {
      read(table->definition()->tensorInput(), expr->position() - 1);
    }
  }
  return last;
}

void Overwrites::findDeadTensors(const Fusion& fusion, const Roots& roots) {
  const std::vector<int> last_reads = lastReads(fusion);
  for (const Expr* expr : exprs_) {
    for (const auto& [table, result] : expr->overwrittenTables()) {
      const TensorView* old = table->definition()->tensorInput();
      if (old == nullptr || !roots.isRead(old) || !ownsItsMemory(*old) || old->dtype() != table->dtype() ||
          old->declared.on_host || !sameLayout(*old, *table)) {
        continue;
      }
      // A view of an input is meant to show its update.
      const bool is_returned = returned_[old->id()] && old->definition() != nullptr;
      if (!is_returned && last_reads[old->id()] < expr->position() && successors_[old->id()] == nullptr) {
        successors_[old->id()] = result;
      }
    }
  }
}

// An input is overwritten only by a chain of writes that ends in its update, and that nobody else keeps.
void Overwrites::spareInputs(const Fusion& fusion) {
  std::vector<bool> ends_in_update(fusion.valCount());
  for (const Update& update : fusion.updates()) {
    const TensorView* last = update.target;
    while (successors_[last->id()] != nullptr) {
      last = successors_[last->id()];
    }
    ends_in_update[update.target->id()] =
        last == update.value->definition()->tensorInput() && !returned_[last->id()];
  }
  for (const Val* input : fusion.inputs()) {
    if (!ends_in_update[input->id()]) {
      successors_[input->id()] = nullptr;
    }
  }
}

void Overwrites::storeEarlyReads(Roots& roots) const {
  // For a tensor that is not stored, the position from which it can no longer be computed.
  std::vector<int> expiries(viewed_.size(), kNever);
  for (const Expr* expr : exprs_) {
    int expiry = kNever;
    for (const TensorView* operand :
         readsNothing(*expr) ? std::vector<TensorView*>() : expr->tensorInputs()) {
      TensorView* tensor = viewed(operand);
      if (const TensorView* successor = successors_[tensor->id()]) {
        expiry = std::min(expiry, successor->definition()->position());
      } else if (!roots.isRead(tensor) && expiries[tensor->id()] <= expr->position()) {
        roots.add(tensor);
      } else if (!roots.isRead(tensor)) {
        expiry = std::min(expiry, expiries[tensor->id()]);
      }
    }
    for (const TensorView* output : expr->outputs()) {
      expiries[output->id()] = expiry;
    }
  }
}

void Overwrites::order(Partition& partition) const {
  for (int group = 0; group < partition.size(); ++group) {
    if (partition[group].evaluated != nullptr && readsNothing(*partition[group].evaluated)) {
      continue;
    }
    for (const TensorView* input : partition[group].inputs) {
      if (const TensorView* successor = successors_[viewed(input)->id()]) {
        const int writer = partition.producerOf(successor);
        NVF_ASSERT(group < writer && partition.graph().addEdge(group, writer), input->name(),
                   " is read after it is overwritten");
      }
    }
  }
}

}  // namespace nvf

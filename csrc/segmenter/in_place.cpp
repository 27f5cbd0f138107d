#include "segmenter/in_place.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "errors.h"

namespace nvf {
namespace {

using Owners = std::unordered_set<const TensorView*>;

// The tensors whose memory the caller gets to see, and which therefore cannot share an input's.
Owners returnedMemory(const Fusion& fusion) {
  Owners owners;
  for (Val* output : fusion.outputs()) {
    if (const TensorView* tensor = output->asTensor()) {
      owners.insert(tensor->storageOwner());
    }
  }
  return owners;
}

TensorView* valueOf(const Update& update) {
  return update.value->definition()->tensorInput();
}

}  // namespace

void orderUpdates(const Fusion& fusion, Partition& partition) {
  std::unordered_map<const TensorView*, std::set<int>> readers;
  for (int group = 0; group < partition.size() && !fusion.updates().empty(); ++group) {
    for (const TensorView* input : partition[group].inputs) {
      if (partition[group].evaluated == nullptr || !partition[group].evaluated->isView()) {
        readers[input->storageOwner()].insert(group);
      }
    }
  }
  for (const Update& update : fusion.updates()) {
    if (isElidedCopy(*update.value->definition())) {
      continue;
    }
    for (const int reader : readers[update.target]) {
      NVF_ASSERT(partition.graph().addEdge(reader, partition.producerOf(update.value)),
                 "cannot order the update of ", update.target->name());
    }
  }
}

void storeUpdatesOnce(const Fusion& fusion, Partition& partition) {
  const Owners returned = returnedMemory(fusion);
  for (const Update& update : fusion.updates()) {
    TensorView* value = valueOf(update);
    const int group = partition.producerOf(update.value);
    const bool stored_twice =
        group >= 0 && group == partition.producerOf(value) && !partition.readersOf(value).empty();
    if (!stored_twice || value->alias || returned.contains(value) || !sameLayout(*value, *update.target)) {
      continue;
    }
    value->alias = Alias{update.target, 0};
    if (const Trial trial = partition.attempt({group}, update.value); trial.microseconds) {
      partition.dropRoot(update.value, false);
      partition.update(group, trial);
    } else {
      value->alias.reset();
    }
  }
}

}  // namespace nvf

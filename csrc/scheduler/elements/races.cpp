#include "scheduler/elements/races.h"

#include "scheduler/elements/region.h"

namespace nvf {
namespace {

void checkInPlaceWrite(const Store& store, const ElementGraph& own, const ElementGraph& space) {
  std::vector<NodeId> other_levels;
  for (const Store& other : space.stores) {
    if (other.level != store.level) {
      other_levels.push_back(other.value);
    }
  }
  for (const Reduction& reduction : space.reductions) {
    if (store.level != Level::Element) {
      other_levels.push_back(reduction.input);
    }
  }
  const std::vector<bool> read_elsewhere = space.needed(other_levels);
  for (size_t id = 0; id < space.nodes.size(); ++id) {
    const Node& node = space.nodes[id];
    const TensorView* loaded = node.kind == Node::Kind::Load || node.kind == Node::Kind::Searched
                                   ? node.source->asTensor()
                                   : nullptr;
    if (loaded == nullptr || loaded->storageOwner() != store.tensor->storageOwner()) {
      continue;
    }
    // Computed indices may repeat, so only a store that is no scatter is sure to own its location.
    const bool own_location = &own == &space && loaded == loaded->storageOwner() &&
                              node.index == store.offset && !store.tensor->definition()->is<Scatter>();
    if (!own_location || read_elsewhere[id]) {
      throw Refusal{"would overwrite elements that other threads still read"};
    }
  }
}

}  // namespace

void checkInPlaceWrites(const std::vector<ElementGraph>& spaces) {
  for (const ElementGraph& own : spaces) {
    for (const Store& store : own.stores) {
      for (const ElementGraph& space : spaces) {
        if (store.tensor->alias) {
          checkInPlaceWrite(store, own, space);
        }
      }
    }
  }
}

}  // namespace nvf

// The part of the element emitter that writes results.
#include "codegen/elements/element_emitter.h"
#include "errors.h"

namespace nvf {

// The function that writes so many consecutive lanes, up to its opening bracket.
std::string ElementEmitter::writing(const Store& store, int64_t lanes, int64_t alignment) {
  if (const std::optional<Reduce::Kind> combination = store.combination()) {
    signature_.include("scatter/combine.cuh");
    return concat("combineVector<", reducerName(*combination), ", ", lanes, ", ", alignment, ">(");
  }
  return concat("storeVector<", lanes, ", ", alignment, ">(");
}

// What is packed already need not be unpacked.
const Value* ElementEmitter::packedAsStored(const Store& store) const {
  const bool is_as_stored = graph_.nodes[store.value].dtype == store.tensor->dtype() && !store.combination();
  return is_as_stored ? code_.recall(concat("packed ", store.value)) : nullptr;
}

std::string ElementEmitter::laneArray(const char* type, const char* prefix, const std::string& element) {
  const std::string name = code_.freshName(prefix);
  code_.line(concat(type, " ", name, "[", indexer_.lanes(), "];"), code_.depth() - 1);
  code_.line(concat(name, indexer_.laneSubscript(), " = ", element, ";"));
  return name;
}

void ElementEmitter::store(const std::vector<const Store*>& stores, const std::string& condition,
                           const std::function<void()>& also) {
  std::vector<PendingStore> pending;
  indexer_.openLaneLoop();
  for (const Store* store : stores) {
    if (const auto diverted = diverted_.find(store); diverted != diverted_.end()) {
      diverted->second(value(store->value));
      continue;
    }
    const std::string element = unrounded(store->value).text;
    loadIndicesOf(store->offset);
    PendingStore next{.store = store, .access = indexer_.analyze(*store->tensor, store->offset, {})};
    const bool is_consecutive = next.access.kind == LaneAccess::Kind::Consecutive;
    if (!is_consecutive || packedAsStored(*store) == nullptr) {
      next.values = laneArray(registerType(store->tensor->dtype()), "result", element);
    }
    if (!is_consecutive) {
      next.offsets = laneArray("Index", "place", indexer_.print(next.access.offset).text);
    }
    pending.push_back(std::move(next));
  }
  if (also) {
    also();
  }
  code_.close();

  for (const PendingStore& each : pending) {
    each.offsets.empty() ? writeVector(each, condition) : writeLanes(each, condition);
  }
}

void ElementEmitter::writeVector(const PendingStore& pending, const std::string& condition) {
  const auto& [store, values, offsets, access] = pending;
  const std::string buffer = signature_.output(store->tensor);
  const std::string target = concat(buffer, " + (", indexer_.print(access.offset).text, "), ");
  const Value* whole = packedAsStored(*store);
  if (store->length) {
    const std::string vector = whole != nullptr ? whole->text
                                                : concat("pack<", cudaName(store->tensor->dtype()), ", ",
                                                         indexer_.lanes(), ">(", values, ")");
    const Sym rest =
        indexer_.resolve(*store->length - graph_.positionAlong(graph_.columns)) + indexer_.lane();
    signature_.include("product/unaligned_rows.cuh");
    code_.line(concat("storeUnaligned(", target, vector, ", ", indexer_.printValidity({}, code_.depth()).text,
                      " ? ", indexer_.print(rest).text, " : 0);"));
  } else if (whole != nullptr) {
    code_.guardedLine(concat("storePacked<", access.alignment, ">(", target, whole->text, ");"), condition);
  } else {
    code_.guardedLine(concat(writing(*store, indexer_.lanes(), access.alignment), target, values, ");"),
                      condition);
  }
}

void ElementEmitter::writeLanes(const PendingStore& pending, const std::string& condition) {
  const auto& [store, values, offsets, access] = pending;
  const std::string buffer = signature_.output(store->tensor);
  const char* lane = indexer_.laneSubscript();
  indexer_.openLaneLoop();
  code_.guardedLine(store->combination()
                        ? concat(writing(*store, 1, access.alignment), buffer, " + ", offsets, lane, ", &",
                                 values, lane, ");")
                        : concat("store(", buffer, " + ", offsets, lane, ", ", values, lane, ");"),
                    condition);
  code_.close();
}

}  // namespace nvf

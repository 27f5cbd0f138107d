// Emits the nodes of an element graph on demand, each once, in the outermost scope that it can have.
#pragma once

#include <map>

#include "codegen/elements/indexer.h"

namespace nvf {

class ElementEmitter {
 public:
  ElementEmitter(CodeBuilder& code, Signature& signature, Indexer& indexer, const ElementGraph& graph)
      : code_(code), signature_(signature), indexer_(indexer), graph_(graph) {}

  // In the node's widened type.
  Value value(NodeId id);
  // The same as a product with a constant, which is 1 but in arithmetic on attention's scores.
  struct Scaled {
    Value base;
    double factor = 1;
  };
  Scaled scaled(NodeId id);
  // Emits the loaded indices in an address, so that the indexer can print it.
  void loadIndicesOf(const Sym& address);

  // Says that the axes in `varying` now have other coordinates, so that what depends on them is not reused.
  void beginSection(AxisSet varying, int section) { varying_ = varying, section_ = section; }
  // From now on a node's value is read from somewhere else, or computed again if `read` is empty.
  void redirect(NodeId id, std::function<Value()> read);
  // The same, where `read` gives all lanes as a Vector.
  void redirectVector(NodeId id, const std::function<Value()>& read);
  // From now on a store's value goes to `write`, lane by lane, and not to its tensor.
  void divert(const Store& store, std::function<void(const Value&)> write) {
    diverted_[&store] = std::move(write);
  }
  // The variable that holds a reduction's merged state.
  void setState(int reduction, const Value& state) { states_[reduction] = state; }

  LaneAccess analyze(NodeId load);
  // An expression for all lanes of a load, as a Vector. No lane loop may be open.
  Value loadVector(NodeId load, const LaneAccess& access);
  // The same for any node. Sums and products of 16-bit floats stay packed, which halves their cost.
  std::string packed(NodeId id);
  // Computes now, packed, all such sums and products that the values need. Their lanes can be read for as
  // long as the present scope lasts.
  void packPairs(const std::vector<NodeId>& values);
  // Reads what a load needs now, and leaves all work on it for later.
  void fetch(NodeId load);
  // From now on a leaf is what lies at `offset` from an aligned pointer.
  void readFrom(NodeId leaf, const std::string& pointer, const Sym& offset);
  // If the node is a load of one aligned vector that is always there.
  std::optional<std::string> addressOfVector(NodeId id);
  // From now on, whole vectors that vary along all of `axes` are read past the caches that others need.
  void stream(AxisSet axes) { streamed_ = axes; }
  std::string vectorType(DataType dtype) const;

  // Opens a lane loop that computes the stores' values and runs `also`, then writes them. All loads
  // come before all stores, which is what lets a thread update its own elements in place.
  void store(const std::vector<const Store*>& stores, const std::string& condition,
             const std::function<void()>& also = nullptr);

 private:
  // The names of a store's lanes, and of their places unless those are consecutive.
  struct PendingStore {
    const Store* store;
    std::string values;
    std::string offsets;
    LaneAccess access;
  };

  void loadIndicesOf(const Node& node);
  Value unrounded(NodeId id);
  Value compute(NodeId id);
  Value host(const Node& node);
  Value load(NodeId id);
  std::optional<Value> loadSharedRun(const Node& node, const LaneAccess& access);
  std::optional<Value> loadWindow(const Node& node, const LaneAccess& access);
  Value checked(const Node& node);
  Value searched(const Node& node);
  Value cast(const Node& node);
  Value pointwise(const Node& node);
  bool contracts(NodeId id, std::string_view op) const;
  std::optional<Value> contracted(NodeId id);
  Value random(const Node& node);
  const Value* packedAsStored(const Store& store) const;
  void writeVector(const PendingStore& pending, const std::string& condition);
  void writeLanes(const PendingStore& pending, const std::string& condition);
  std::string writing(const Store& store, int64_t lanes, int64_t alignment);
  std::string loading(const Node& node, int64_t lanes, int64_t alignment) const;
  const Value* finishedLane(NodeId id) const;
  bool isLoadOfVector(NodeId id);
  bool picksByLane(const Node& node);
  void keepPacked(NodeId id, const std::vector<NodeId>& shared);
  std::string packedLanes(NodeId id, DataType dtype, const std::vector<NodeId>& shared = {});
  // In a lane loop: declares an array outside it, fills it, and returns its name.
  std::string laneArray(const char* type, const char* prefix, const std::string& element);
  Value named(const Node& node, const Value& expression);

  CodeBuilder& code_;
  Signature& signature_;
  Indexer& indexer_;
  const ElementGraph& graph_;
  AxisSet varying_ = 0;
  AxisSet streamed_ = 0;
  int section_ = 0;
  std::map<NodeId, std::function<Value()>> redirected_;
  std::map<NodeId, std::function<Value()>> redirected_vectors_;
  std::map<const Store*, std::function<void(const Value&)>> diverted_;
  std::map<int, Value> states_;
};

inline const char* registerType(DataType dtype) {
  return cudaName(widened(dtype));
}

std::string floatLiteral(double value);

// The device library's template.
const char* reducerName(Reduce::Kind kind);

// ", condition" as a last argument, or nothing.
inline std::string lastArgument(const Value& condition) {
  return condition.text.empty() ? "" : ", " + condition.text;
}

}  // namespace nvf

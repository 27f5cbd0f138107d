// Turns the loops of a kernel into the coordinates of its space, and so each address of the element
// graph into CUDA text. It also decides, access by access, what can be a vector.
#pragma once

#include <functional>
#include <unordered_map>

#include "codegen/code_builder.h"
#include "codegen/signature.h"
#include "scheduler/tiling.h"
#include "symbolic/size_oracle.h"

namespace nvf {

// Where a thread is in one spread.
struct LoopPosition {
  Sym round;
  Sym block;
  Sym step;
  Sym thread;
};

// How the lanes of a thread touch memory.
struct LaneAccess {
  enum class Kind { Uniform, Consecutive, Scattered };

  Kind kind;
  Sym offset;                // Of lane 0 if consecutive.
  int64_t alignment;         // In bytes.
  std::vector<Sym> clauses;  // Each must be at least 0. If consecutive, they hold for all lanes or none.
  std::optional<std::pair<Sym, Sym>> live_lanes;  // [first, end), at a seam.
};

// Thrown while a kernel is written with 32-bit indices, by the first that might not fit.
struct NeedsWideIndices {};

class Indexer {
 public:
  Indexer(CodeBuilder& code, Signature& signature, SizeOracle& oracle, const ElementGraph& graph, bool wide)
      : code_(&code),
        signature_(&signature),
        oracle_(&oracle),
        graph_(&graph),
        wide_(wide),
        coordinates_(graph.coordinates) {}

  // Gives the value of a Checked node.
  std::function<Value(NodeId)> loaded_index;

  // An index variable that `name` holds from the current scope on.
  Sym variable(const std::string& name, const Sym& extent);
  // Opens a scope that loops `name` over the extent, and returns the variable.
  Sym openLoop(const std::string& name, const Sym& extent, int unroll = Statement::kUnrollFully);
  // The number of lanes that accesses are analysed for, and the loop over them.
  void setLanes(int64_t lanes);
  int64_t lanes() const { return lanes_; }
  const Sym& lane() const { return lane_; }
  void openLaneLoop();
  // For an array with an element for each lane.
  const char* laneSubscript() const { return lanes_ > 1 ? "[lane]" : "[0]"; }

  // Sets the coordinates of the spread's axes. Adds a predicate if the position may be past their end.
  void bind(const Spread& spread, const LoopPosition& position, bool may_overshoot = false);
  // The same for the elements on both sides of a peeled spread's vectors; `slot` numbers them.
  void bindEdge(const Spread& spread, const Sym& slot, const Sym& block);

  // Sets the coordinates of the graph's groups from a group's number.
  void bindGroups(const Sym& group);

  // From the space's coordinates to the kernel's variables.
  Sym resolve(const Sym& value);
  std::vector<Sym> resolve(const Condition& condition);
  LaneAccess analyze(const TensorView& tensor, const Sym& offset, const Condition& condition);
  // These take resolved values.
  Value print(const Sym& value);
  // The clauses, and the predicates of all scopes down to that of the result, which is at least `depth`.
  // Empty if there is nothing to test.
  Value printValidity(const std::vector<Sym>& clauses, int depth);
  Value printClauses(const std::vector<Sym>& clauses);

 private:
  Value printAtom(const Atom& atom);
  // Whether it may leave its range in that direction, in a thread whose predicate is false.
  bool movesWhenIdle(const Sym& value, int direction) const;
  Value printDivision(const Atom& atom);
  Sym separateLane(const Sym& value);
  bool variesByLane(const Sym& value);
  std::optional<int64_t> laneStride(const Sym& value);
  int64_t alignmentOf(const TensorView& tensor, const Sym& offset);
  Sym defineChecked(const std::string& text, const Sym& reach, const Sym& extent,
                    const std::function<std::string(const std::string& name)>& test);

  CodeBuilder* code_;
  Signature* signature_;
  SizeOracle* oracle_;
  const ElementGraph* graph_;
  bool wide_;  // Indices have 64 bits.
  Coordinates coordinates_;
  std::unordered_map<std::string, int> depths_;
  Reaches reaches_;
  int64_t lanes_ = 1;
  Sym lane_;
};

}  // namespace nvf

// Turns each address of an element graph into CUDA text, once it is told where in the space the thread is. It
// also decides, access by access, what can be a vector. It emits no node: a loaded index must be there
// already.
#pragma once

#include <unordered_map>

#include "codegen/elements/code_builder.h"
#include "codegen/elements/signature.h"
#include "scheduler/elements/element_graph.h"
#include "symbolic/size_oracle.h"

namespace nvf {

// How the lanes of a thread touch memory.
struct LaneAccess {
  enum class Kind { Uniform, Consecutive, Scattered };

  Kind kind;
  Sym offset;                // Of lane 0 if consecutive.
  int64_t alignment;         // In bytes.
  std::vector<Sym> clauses;  // Each must be at least 0. If consecutive, they hold for all lanes or none.
  std::optional<std::pair<Sym, Sym>> live_lanes;  // [first, end), at a seam.
};

struct SharedRun {
  Sym offset;
  int64_t length;
  int64_t alignment;
};

// A few aligned blocks of memory that hold every lane's element, as for a stride of 2 or swapped pairs.
struct LaneWindow {
  Sym offset;
  int64_t alignment;
  int64_t length;
  std::vector<int64_t> places;  // By lane; -1 for one that reads nothing.
  std::vector<Sym> clauses;     // They hold for all other lanes or none.
};

// Then an aligned block that holds one of its elements lies within it.
inline bool fillsWholeBlocks(const TensorView& tensor) {
  return tensor.layout.alignment == kVectorBytes &&
         exactQuotient(tensor.span() * sizeOf(tensor.dtype()), kVectorBytes);
}

// Thrown while a kernel is written with 32-bit indices, by the first that might not fit.
struct NeedsWideIndices {};

// What the whole kernel shares.
struct KernelContext {
  SizeOracle& oracle;
  bool wide;  // Indices have 64 bits.
  bool starts_early = false;
  Signature signature;
};

class Indexer {
 public:
  Indexer(CodeBuilder& code, KernelContext& kernel, const ElementGraph& graph)
      : code_(&code), kernel_(&kernel), graph_(&graph), coordinates_(graph.coordinates) {}

  // The value of a Checked node, for as long as its scope lasts.
  void setLoaded(NodeId node, const Value& value);
  // An index variable that `name` holds from the current scope on.
  Sym variable(const std::string& name, const Sym& extent);
  // One that is past its extent in idle threads, by as much as `reach`. Since those touch no memory, it can
  // be taken as in range, which the simplifier could not know of the expression behind it.
  Sym variable(const std::string& name, const Sym& extent, const Sym& reach);
  // Opens a scope that loops `name` over the extent, and returns the variable.
  Sym openLoop(const std::string& name, const Sym& extent, int unroll = Statement::kUnrollFully);
  // The number of lanes that accesses are analysed for, and the loop over them.
  void setLanes(int64_t lanes);
  int64_t lanes() const { return lanes_; }
  const Sym& lane() const { return lane_; }
  void openLaneLoop();
  // Whether it moves along an axis whose coordinate may differ between a thread's lanes. It adds no guard.
  bool variesByLane(const Node& node) const;
  // For an array with an element for each lane.
  const char* laneSubscript() const { return lanes_ > 1 ? "[lane]" : "[0]"; }

  // Sets the coordinates of some axes from a position among their elements, in row-major order.
  void place(const std::vector<int>& axes, const Sym& position);

  // From the space's coordinates to the kernel's variables.
  Sym resolve(const Sym& value);
  std::vector<Sym> resolve(const Condition& condition);
  LaneAccess analyze(const TensorView& tensor, const Sym& offset, const Condition& condition);
  // For a scattered access whose lanes share the elements of a short aligned vector, as packed values do.
  std::optional<SharedRun> sharedRun(const TensorView& tensor, const LaneAccess& access);
  std::optional<LaneWindow> window(const TensorView& tensor, const LaneAccess& access);
  // These take resolved values.
  Value print(const Sym& value);
  // The clauses, and the predicates of all scopes down to that of the result, which is at least `depth`.
  // Empty if there is nothing to test.
  Value printValidity(const std::vector<Sym>& clauses, int depth);
  Value printClauses(const std::vector<Sym>& clauses);
  // The innermost scope that a value varies in, the loop over lanes aside.
  int depthOfVector(const Sym& value) const;

 private:
  Value printAtom(const Atom& atom);
  // Whether it may leave its range in that direction, in a thread whose predicate is false.
  bool movesWhenIdle(const Sym& value, int direction) const;
  Value printDivision(const Atom& atom);
  Sym separateLane(const Sym& value);
  bool variesByLane(const Sym& value);
  std::optional<int64_t> laneStride(const Sym& value);
  int64_t alignmentOf(const TensorView& tensor, const Sym& offset, int64_t lanes);
  Value loaded(NodeId node) const;

  CodeBuilder* code_;
  KernelContext* kernel_;
  const ElementGraph* graph_;
  Coordinates coordinates_;
  std::unordered_map<std::string, int> depths_;
  Reaches reaches_;
  int64_t lanes_ = 1;
  Sym lane_;
};

}  // namespace nvf

// Prints part of an element graph as a function, for a skeleton to call.
#pragma once

#include "codegen/elements/element_emitter.h"

namespace nvf {

// Its parameters are the indices in the order of their adding, `bool inside`, a vector for each leaf, and one
// for the result if there is one. Where `inside` is false it touches no memory.
class Functor {
 public:
  Functor(KernelContext& kernel, const ElementGraph& graph, int64_t lanes);
  Functor(const Functor&) = delete;
  Functor& operator=(const Functor&) = delete;

  // The position along `axes`, counted in vectors if they have the lanes. It passes the end by at most
  // `excess`.
  void addIndex(const std::string& name, const std::vector<int>& axes, bool has_lanes, int64_t excess);

  // From now on the node's value is this text.
  void provide(NodeId node, const std::string& text);

  // From now on the node lacks any positive constant factor, which is returned.
  double takeFactor(NodeId node);

  // Any one, once. The first returns a Vector.
  Statement loading(const std::string& name, NodeId load);
  Statement giving(const std::string& name, const std::vector<NodeId>& leaves, NodeId result);
  Statement storing(const std::string& name, const std::vector<NodeId>& leaves);
  // Fills an array with a Vector for each result, of zeros where `inside` is false. Loads that vary along all
  // of `streamed` are read only once.
  Statement packing(const std::string& name, const std::vector<NodeId>& results, AxisSet streamed = 0);
  // As `packing`, in two steps: it only loads, and returns a function that fills the array.
  Statement fetching(const std::string& name, const std::vector<NodeId>& results, AxisSet streamed);
  // Writes the vector, or zeros, to `target` in shared memory. It may land as late as waitForCopies.
  Statement copying(const std::string& name, NodeId result);
  // For one lane. Ends in `last`, which sees the results as value0, value1 and so on.
  Statement ending(const std::string& name, const std::string& parameters, const std::vector<NodeId>& results,
                   Statement last, bool stores = false);
  // Takes all leaves in one array, as float32 sums. Each still lacks its operand, and its rounding.
  Statement storingSums(const std::string& name);
  // As `fetching`, for these loads. What it returns takes the same parameters, `sums` and `terms`: it reads
  // each leaf at its distance from the first, stores, and leaves each reduction's lanes in the second.
  Statement finishingStrip(const std::string& name, const std::vector<NodeId>& loads,
                           const std::map<NodeId, Sym>& distances);

 private:
  void addLeaves(const std::vector<NodeId>& leaves);
  void packResults(const char* array, const std::vector<NodeId>& results);
  Statement finish(const std::string& name);

  const ElementGraph& graph_;
  CodeBuilder code_;
  Indexer indexer_;
  ElementEmitter elements_;
  std::vector<std::string> parameters_;
};

}  // namespace nvf

// A scatter or a mutating call writes into a copy of a tensor, its table. Where nothing needs the tensor
// afterwards, the table is the tensor's own memory, and no copy is made.
#pragma once

#include <unordered_set>

#include "segmenter/partition.h"

namespace nvf {

class Overwrites {
 public:
  // Gives those tables their aliases, and makes a root of whatever would otherwise be recomputed from
  // memory that has since changed.
  Overwrites(const Fusion& fusion, Roots& roots);

  // Orders each write after all reads of what it replaces.
  void order(Partition& partition) const;
  // The tensors whose memory is written more than once: these, and all updated inputs.
  const std::unordered_set<const TensorView*>& owners() const { return owners_; }

 private:
  TensorView* viewed(const TensorView* tensor) const { return viewed_[tensor->id()]; }
  std::vector<int> lastReads(const Fusion& fusion) const;
  void findDeadTensors(const Fusion& fusion, const Roots& roots);
  void spareInputs(const Fusion& fusion);
  void storeEarlyReads(Roots& roots) const;

  std::vector<const Expr*> exprs_;
  // These are by tensor.
  std::vector<TensorView*> viewed_;      // What lies beneath its views.
  std::vector<bool> returned_;           // Itself, or a view of it.
  std::vector<TensorView*> successors_;  // The result that takes over its memory, if any.
  std::unordered_set<const TensorView*> owners_;
};

}  // namespace nvf

// Issues loads ahead of the arithmetic that uses them, in the way that the tiling's residence says. The
// outline calls it at each of its points, and knows nothing else of residences.
#pragma once

#include <set>

#include "codegen/rows/emission.h"

namespace nvf {

class Staging {
 public:
  explicit Staging(Emission& emission);

  // Around the loop over rows, at the start of each row, and of each pass over it.
  void beginRows();
  void endRows();
  void beginRow(bool has_next);
  void beginPass(int pass);
  // Loops over the rounds of columns and their steps, with the columns bound.
  void forEachStep(int pass, const std::function<void()>& body);

  // Makes the element emitter read the loads from memory, or again from where they landed.
  void setActive(bool active);
  // In the first pass's lane loop: sets the tiling's kept values aside.
  void keepValues();

 private:
  // Issues the loads that `pass` needs, or any pass, for all steps.
  void issueLoads(std::optional<int> pass, const Sym& round);
  // Emits with the rows bound to those of another round.
  void atRound(const Sym& round, const std::function<void()>& emit);
  // Asks L2 for what will be streamed.
  void prefetch();
  // Reads the turned operands' tiles along their own fast axis into shared memory.
  void fetchTiles();
  Value keptValue(NodeId id);
  std::string slotInStash(NodeId load, const Sym& round);
  std::function<Value()> fetchToRegisters(NodeId load, const LaneAccess& access);
  std::function<Value()> fetchToSharedMemory(NodeId load, const LaneAccess& access, const Sym& round);

  Emission& out_;
  const Residence residence_;
  std::vector<NodeId> streamed_;
  std::map<NodeId, std::function<Value()>> readers_;  // Of whole vectors.
  bool has_kept_values_ = false;
  int step_depth_ = 0;
  std::vector<std::string> packed_;
  std::set<NodeId> stashed_;
};

}  // namespace nvf

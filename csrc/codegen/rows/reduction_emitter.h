// Emits the life of a reduction: a reducer for each thread, the merge across threads, and, if it is
// split across blocks, the way of the partial results through the workspace.
#pragma once

#include "codegen/rows/emission.h"
#include "codegen/rows/workspace.h"

namespace nvf {

class ReductionEmitter {
 public:
  explicit ReductionEmitter(Emission& emission) : out_(emission) {}

  // The reductions of a level whose inputs are ready in `pass`, or all of them.
  std::vector<int> select(Level level, std::optional<int> pass = std::nullopt) const;

  void declare(const std::vector<int>& reductions);
  // In a lane loop. What must wait for the loop's end is left for addVectors.
  void addElements(const std::vector<int>& reductions);
  void addVectors();

  // A block of a cluster may be written to only once it has started. Each says so first, and waits for the
  // others before its first merge.
  void announceBlock();
  void awaitPeers();
  // Afterwards each thread of a row can read the results.
  void mergeRows(int pass);
  void storeRowPartials(const WorkspaceLayout& workspace);
  // Both in a step loop, with the columns bound. After the first, a column's threads can read the results.
  void mergeColumns();
  void storeColumnPartials(const WorkspaceLayout& workspace);
  // For the second kernel.
  void mergePartials(const WorkspaceLayout& workspace);

 private:
  bool hasLanes(int reduction) const;
  std::string reducer(int reduction);
  void takeLaneStates(int reduction);
  void mergeAcross(int reduction, const Spread& along);
  std::string slotInWorkspace(const WorkspaceLayout& workspace, int reduction, const Sym& partial);

  Emission& out_;
  std::vector<std::string> vector_additions_;
};

}  // namespace nvf

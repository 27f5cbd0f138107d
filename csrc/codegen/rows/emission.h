// What the parts of code generation share while they write one space of a kernel of rows.
#pragma once

#include "codegen/elements/element_emitter.h"
#include "scheduler/rows/shared_memory.h"

namespace nvf {

// Where a thread is in one spread.
struct LoopPosition {
  Sym round;
  Sym block;
  Sym step;
  Sym thread;
};

struct Emission {
  // Variables called `block` and `thread` must be in scope.
  Emission(KernelContext& kernel, const ElementGraph& graph, const Tiling& tiling, const SharedMemory& shared,
           CodeBuilder builder = {});
  Emission(const Emission&) = delete;
  Emission& operator=(const Emission&) = delete;

  // Sets the coordinates of the spread's axes. Adds a predicate if the position may be past their end.
  void bind(const Spread& spread, const LoopPosition& position, bool may_overshoot = false);
  // The same for the elements on both sides of a peeled spread's vectors; `slot` numbers them.
  void bindEdge(const Spread& spread, const Sym& slot, const Sym& block);
  // Opens a loop over the thread's steps, and binds the columns in it.
  void openStepLoop(int unroll = Statement::kUnrollFully);

  // Emits a loop over the same tile with the roles of the two spreads exchanged.
  void acrossTiles(const std::function<void(Emission& turned)>& emit);
  // Of the present lane, and of the present vector of such a loop.
  Sym placeInTile(DataType dtype) const;
  Sym placeAcrossTile(const Emission& turned, DataType dtype) const;

  std::string print(const Sym& value) { return indexer.print(value).text; }
  // A test that each of the values is zero; empty if they always are.
  std::string allZero(const std::vector<Sym>& values);

  KernelContext& kernel;
  const ElementGraph& graph;
  const Tiling& tiling;
  const SharedMemory& shared;
  CodeBuilder code;
  Indexer indexer;
  ElementEmitter elements;
  LoopPosition row;
  LoopPosition column;

 private:
  // A variable for `text`, and a predicate that it is below `limit()`.
  Sym defineChecked(const std::string& text, const Sym& reach, const Sym& extent,
                    const std::function<std::string()>& limit);
};

}  // namespace nvf

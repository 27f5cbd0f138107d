#include "codegen/rows/reduction_emitter.h"

#include "codegen/kind.h"
#include "errors.h"

namespace nvf {
namespace {

// The device library's type for what a thread adds to.
std::string reducerType(const ElementGraph& graph, int number) {
  const Reduction& reduction = graph.reductions[number];
  return concat(reducerName(reduction.kind), "<", cudaName(graph.nodes[reduction.input].dtype),
                Reduce::givesPosition(reduction.kind) ? ", Index>" : ">");
}

// And for what it hands over.
std::string stateType(const ElementGraph& graph, int number) {
  const Reduction& reduction = graph.reductions[number];
  return reduction.kind == Reduce::Kind::Welford
             ? concat("Moments<", cudaName(graph.nodes[reduction.input].dtype), ">")
             : reducerType(graph, number);
}

std::string stateName(int reduction) {
  return concat("state", reduction);
}

}  // namespace

std::vector<int> ReductionEmitter::select(Level level, std::optional<int> pass) const {
  std::vector<int> chosen;
  for (int number = 0; number < std::ssize(out_.graph.reductions); ++number) {
    const Reduction& reduction = out_.graph.reductions[number];
    if (reduction.level == level && (!pass || out_.graph.nodes[reduction.input].pass == *pass)) {
      chosen.push_back(number);
    }
  }
  return chosen;
}

bool ReductionEmitter::hasLanes(int reduction) const {
  return out_.tiling.givesEachLaneAResult(out_.graph.reductions[reduction].level);
}

std::string ReductionEmitter::reducer(int reduction) {
  const bool by_step = out_.graph.reductions[reduction].level == Level::Column;
  return concat("reducer", reduction, by_step ? concat("[", out_.print(out_.column.step), "]") : "",
                hasLanes(reduction) ? out_.indexer.laneSubscript() : "");
}

void ReductionEmitter::declare(const std::vector<int>& reductions) {
  for (const int reduction : reductions) {
    const bool by_step = out_.graph.reductions[reduction].level == Level::Column;
    out_.code.line(concat(reducerType(out_.graph, reduction), " reducer", reduction,
                          by_step ? concat("[", out_.tiling.columns.steps, "]") : "",
                          hasLanes(reduction) ? concat("[", out_.tiling.lanes(), "]") : "", ";"));
  }
}

void ReductionEmitter::addElements(const std::vector<int>& reductions) {
  for (const int number : reductions) {
    const Reduction& reduction = out_.graph.reductions[number];
    const std::string element = out_.elements.value(reduction.input).text;
    if (Reduce::givesPosition(reduction.kind)) {
      out_.code.guardedLine(concat(reducer(number), ".add(", element, ", ",
                                   out_.print(out_.indexer.resolve(reduction.position)), ");"));
    } else if (hasLanes(number) || out_.indexer.lanes() == 1) {
      out_.code.guardedLine(concat(reducer(number), ".add(", element, ");"));
    } else {
      const std::string lanes = out_.code.freshName("terms");
      out_.code.line(concat(cudaName(out_.graph.nodes[reduction.input].dtype), " ", lanes, "[",
                            out_.indexer.lanes(), "];"),
                     out_.code.depth() - 1);
      out_.code.line(concat(lanes, "[lane] = ", element, ";"));
      vector_additions_.push_back(concat("addLanes(", reducer(number), ", ", lanes, ");"));
    }
  }
}

void ReductionEmitter::addVectors() {
  for (const std::string& addition : std::exchange(vector_additions_, {})) {
    out_.code.guardedLine(addition);
  }
}

void ReductionEmitter::takeLaneStates(int reduction) {
  out_.code.line(
      concat(stateType(out_.graph, reduction), " ", stateName(reduction), "[", out_.indexer.lanes(), "];"));
  out_.indexer.openLaneLoop();
  out_.code.line(
      concat(stateName(reduction), out_.indexer.laneSubscript(), " = ", reducer(reduction), ".partial();"));
  out_.code.close();
}

// Across the threads of the slower spread.
void ReductionEmitter::mergeAcross(int reduction, const Spread& along) {
  const int64_t lanes = out_.indexer.lanes();
  out_.elements.setState(reduction, {stateName(reduction) + out_.indexer.laneSubscript(),
                                     lanes > 1 ? Value::kPerLane : out_.code.depth()});
  if (along.threads > 1) {
    out_.code.line(concat("mergeAcrossThreads<", along.threads, ", ", out_.tiling.threads() / along.threads,
                          ">(scratch, ", stateName(reduction), ");"));
  }
}

void ReductionEmitter::announceBlock() {
  if (out_.tiling.clustered) {
    out_.code.line("arriveAtCluster<false>();");
  }
}

void ReductionEmitter::awaitPeers() {
  if (out_.tiling.clustered) {
    out_.code.line("waitForCluster();");
  }
}

void ReductionEmitter::mergeRows(int pass) {
  const Tiling& tiling = out_.tiling;
  const std::vector<int> reductions = select(Level::Row, pass);
  for (const int reduction : reductions) {
    if (tiling.rows_fastest) {
      takeLaneStates(reduction);
      mergeAcross(reduction, tiling.columns);
    } else {
      out_.code.line(concat("auto ", stateName(reduction), " = ", reducer(reduction), ".partial();"));
      out_.elements.setState(reduction, {stateName(reduction), out_.code.depth()});
    }
  }
  if (reductions.empty() || tiling.rows_fastest) {
    return;
  }
  std::string table = "nullptr";
  if (out_.shared.tables.contains(pass)) {
    const auto [offset, words] = out_.shared.tables.at(pass);
    const Sym turn = mod(out_.row.round, 2) * words;
    table = sharedAt("Word", offset) + (turn == 0 ? "" : " + " + out_.print(turn));
  }
  out_.code.line(concat("mergeAlongThreads<", tiling.columns.threads, ", ", tiling.blocksPerCluster(), ">(",
                        table, ", ", join(reductions, ", ", stateName), ");"));
}

// The first lane's address and the pitch, as arguments.
std::string ReductionEmitter::slotInWorkspace(const WorkspaceLayout& workspace, int reduction,
                                              const Sym& partial) {
  Sym element;
  for (const int axis : workspace.axes) {
    element = element * out_.graph.extents[axis] + out_.graph.coordinates[axis];
  }
  const Sym count = out_.graph.count(axisBits(workspace.axes));
  const Sym offset =
      workspace.starts.at(reduction) +
      partial * stateWords(out_.graph, out_.graph.reductions[reduction], out_.kernel.wide) * count +
      out_.indexer.resolve(element).substitute(out_.indexer.lane(), 0);
  return concat(out_.kernel.signature.workspace(), " + (", out_.print(offset), "), Index(", out_.print(count),
                ")");
}

void ReductionEmitter::storeRowPartials(const WorkspaceLayout& workspace) {
  for (const int reduction : select(Level::Row)) {
    out_.code.guardedLine(
        concat(hasLanes(reduction) ? "storeStates(" : "storeState(",
               slotInWorkspace(workspace, reduction, out_.column.block), ", ", stateName(reduction), ");"),
        out_.allZero({out_.column.thread}));
  }
}

void ReductionEmitter::mergeColumns() {
  for (const int reduction : select(Level::Column)) {
    if (hasLanes(reduction)) {
      takeLaneStates(reduction);
      mergeAcross(reduction, out_.tiling.rows);
    } else {
      out_.code.line(concat("auto ", stateName(reduction), " = ", reducer(reduction), ".partial();"));
      out_.code.line(concat("mergeAlongThreads<", out_.tiling.rows.threads, ", 1>(nullptr, ",
                            stateName(reduction), ");"));
    }
  }
}

void ReductionEmitter::storeColumnPartials(const WorkspaceLayout& workspace) {
  for (const int reduction : select(Level::Column)) {
    out_.code.guardedLine(
        concat(hasLanes(reduction) ? "storeStates(" : "storeState(",
               slotInWorkspace(workspace, reduction, out_.row.block), ", ", stateName(reduction), ");"),
        out_.allZero({out_.row.thread}));
  }
}

void ReductionEmitter::mergePartials(const WorkspaceLayout& workspace) {
  const std::vector<int> reductions = select(workspace.level);
  for (const int reduction : reductions) {
    out_.code.line(concat(stateType(out_.graph, reduction), " ", stateName(reduction), "[1];"));
  }
  constexpr int kLoadsInFlight = 8;
  const int64_t threads = out_.tiling.columns.threads;
  const Sym partial =
      out_.indexer.openLoop("round", ceilDiv(workspace.partials, threads), kLoadsInFlight) * threads +
      out_.column.thread;
  const Value valid = out_.indexer.printValidity({workspace.partials - 1 - partial}, out_.code.depth());
  for (const int reduction : reductions) {
    out_.code.line(concat(stateName(reduction), "[0].merge(loadState<", stateType(out_.graph, reduction),
                          ">(", slotInWorkspace(workspace, reduction, partial), lastArgument(valid), "));"));
  }
  out_.code.close();
  for (const int reduction : reductions) {
    mergeAcross(reduction, out_.tiling.columns);
  }
}

}  // namespace nvf

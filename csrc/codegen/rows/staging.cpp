#include "codegen/rows/staging.h"

#include <algorithm>

#include "codegen/kind.h"
#include "errors.h"

namespace nvf {

Staging::Staging(Emission& emission)
    : out_(emission), residence_(out_.tiling.residence), streamed_(streamedLoads(out_.graph, out_.tiling)) {
  std::erase_if(streamed_, [&](NodeId load) { return out_.tiling.turns(load); });
}

void Staging::beginRows() {
  if (residence_ == Residence::SharedAhead) {
    atRound(0, [&] { issueLoads(std::nullopt, 0); });
  }
}

void Staging::endRows() {
  if (residence_ == Residence::SharedAhead) {
    out_.code.line("waitForCopies();");  // The last ones only wrote zeros.
  }
}

void Staging::beginRow(bool has_next) {
  if (residence_ == Residence::Registers || residence_ == Residence::SharedMemory) {
    issueLoads(std::nullopt, out_.row.round);
  }
  if (out_.tiling.isStashed()) {
    out_.code.line("waitForCopies();");
  }
  if (has_next && residence_ == Residence::SharedAhead) {
    // Into the half of the stash that this round does not use.
    atRound(out_.row.round + 1, [&] { issueLoads(std::nullopt, out_.row.round + 1); });
  } else if (has_next && out_.tiling.rows_in_flight == 1) {
    atRound(out_.row.round + (out_.graph.windows ? 2 : 1), [&] { prefetch(); });
  }
}

// Later passes use the kept values. The compiler must not hold unpacked copies of the row as well.
void Staging::beginPass(int pass) {
  if (pass == 0 || !out_.tiling.isResident()) {
    return;
  }
  has_kept_values_ = true;
  setActive(true);
  for (const std::string& name : packed_) {
    out_.code.line(concat("keepPacked(", name, ");"));
  }
}

void Staging::forEachStep(int pass, const std::function<void()>& body) {
  const Tiling& tiling = out_.tiling;
  const bool tiled = residence_ == Residence::Tiles && !tiling.staged.empty();
  const Sym rounds = tiling.isResident() ? 1 : roundsOf(tiling.columns, out_.graph);
  out_.column.round = out_.indexer.openLoop("round", rounds, 1);
  if (tiled) {
    fetchTiles();
  }
  if (!tiling.isResident() && tiling.columns.steps > 1) {
    issueLoads(pass, out_.row.round);
  }
  if (tiled) {
    out_.code.line("syncBlock();");
  }
  out_.openStepLoop(residence_ == Residence::SharedMemory ? 2 : Statement::kUnrollFully);
  step_depth_ = out_.code.depth();
  body();
  out_.code.close();
  if (tiled && rounds != 1) {
    out_.code.line("syncBlock();");
  }
  out_.code.close();
}

void Staging::atRound(const Sym& round, const std::function<void()>& emit) {
  const Indexer present = out_.indexer;
  LoopPosition ahead = out_.row;
  ahead.round = round;
  out_.code.open();
  out_.bind(out_.tiling.rows, ahead, true);
  emit();
  out_.code.close();
  out_.indexer = present;
}

void Staging::issueLoads(std::optional<int> pass, const Sym& round) {
  setActive(false);
  readers_.clear();
  packed_.clear();
  const bool stashed = out_.tiling.isStashed();
  const std::vector<bool> needed = out_.graph.needed(out_.graph.workOf(pass));
  out_.openStepLoop(stashed ? 4 : Statement::kUnrollFully);
  for (const NodeId load : stashed ? out_.tiling.staged : streamed_) {
    if (!needed[load]) {
      continue;
    }
    const LaneAccess access = out_.elements.analyze(load);
    if (access.kind != LaneAccess::Kind::Uniform || out_.tiling.lanes() == 1) {
      readers_[load] = stashed ? fetchToSharedMemory(load, access, round) : fetchToRegisters(load, access);
    }
  }
  out_.code.close();
  setActive(true);
}

std::function<Value()> Staging::fetchToRegisters(NodeId load, const LaneAccess& access) {
  const DataType dtype = out_.graph.nodes[load].dtype;
  const std::string name = out_.code.freshName("held");
  out_.code.line(concat(out_.elements.vectorType(dtype), " ", name, "[", out_.tiling.columns.steps, "];"),
                 out_.code.depth() - 1);
  out_.code.line(concat(name, "[", out_.print(out_.column.step),
                        "] = ", out_.elements.loadVector(load, access).text, ";"));
  if (sizeOf(dtype) < 4 && out_.tiling.lanes() > 1) {
    packed_.push_back(name);
  }
  return [this, name] { return Value{concat(name, "[", out_.print(out_.column.step), "]"), step_depth_}; };
}

std::string Staging::slotInStash(NodeId load, const Sym& round) {
  const Tiling& tiling = out_.tiling;
  if (stashed_.insert(load).second) {
    const std::string stash = sharedAt(cudaName(out_.graph.nodes[load].dtype), out_.shared.staged.at(load));
    out_.code.line(concat("auto* const stash", load, " = ", stash, ";"), 0);
  }
  const Sym step = mod(round, 2) * tiling.columns.steps + out_.column.step;
  const Sym thread = tiling.rows_fastest ? out_.column.thread * tiling.rows.threads + out_.row.thread
                                         : out_.row.thread * tiling.columns.threads + out_.column.thread;
  return concat("stash", load, " + (", out_.print((step * tiling.threads() + thread) * tiling.lanes()), ")");
}

// Each thread reads back only what it wrote, so no barrier is needed.
std::function<Value()> Staging::fetchToSharedMemory(NodeId load, const LaneAccess& access, const Sym& round) {
  const Node& node = out_.graph.nodes[load];
  const int64_t lanes = out_.tiling.lanes();
  const int64_t alignment = std::min(lanes * sizeOf(node.dtype), kVectorBytes);
  const std::string slot = slotInStash(load, round);
  if (access.kind == LaneAccess::Kind::Consecutive && access.alignment == kVectorBytes &&
      !access.live_lanes) {
    out_.code.line(concat("copyVectorAsync<", lanes, ">(", slot, ", ",
                          out_.kernel.signature.input(node.source->asTensor()), " + (",
                          out_.print(access.offset), ")",
                          lastArgument(out_.indexer.printValidity(access.clauses, out_.code.depth())), ");"));
  } else {
    out_.code.line(concat("storePacked<", alignment, ">(", slot, ", ",
                          out_.elements.loadVector(load, access).text, ");"));
  }
  return [this, load, lanes, alignment] {
    return out_.code.define(
        "auto", "v",
        {concat("loadVector<", lanes, ", ", alignment, ">(", slotInStash(load, out_.row.round), ")"),
         step_depth_});
  };
}

void Staging::setActive(bool active) {
  for (const auto& [load, read] : readers_) {
    out_.elements.redirectVector(load, active ? read : nullptr);
  }
  for (const NodeId id : out_.tiling.kept) {
    const std::function<Value()> read = [this, id] { return keptValue(id); };
    out_.elements.redirect(id, active && has_kept_values_ ? read : nullptr);
  }
}

// One that all lanes share may be needed outside a loop over them.
Value Staging::keptValue(NodeId id) {
  const bool is_by_lane = out_.indexer.variesByLane(out_.graph.nodes[id]);
  return {concat("kept", id, "[", out_.print(out_.column.step), is_by_lane ? "][lane]" : "][0]"),
          is_by_lane ? Value::kPerLane : step_depth_};
}

void Staging::keepValues() {
  for (const NodeId id : out_.tiling.kept) {
    out_.code.line(concat(cudaName(widened(out_.graph.nodes[id].dtype)), " kept", id, "[",
                          out_.tiling.columns.steps, "][", out_.tiling.lanes(), "];"),
                   0);
    out_.code.line(concat(keptValue(id).text, " = ", out_.elements.value(id).text, ";"));
  }
}

void Staging::prefetch() {
  out_.openStepLoop();
  for (const NodeId load : streamed_) {
    const Node& node = out_.graph.nodes[load];
    if (node.condition.always() && out_.graph.isAddressKnownAhead(node)) {
      out_.elements.loadIndicesOf(node.index);
      const Sym first_lane = out_.indexer.resolve(node.index).substitute(out_.indexer.lane(), 0);
      out_.code.guardedLine(concat("prefetch(", out_.kernel.signature.input(node.source->asTensor()), " + (",
                                   out_.print(first_lane), "));"));
    }
  }
  out_.code.close();
}

void Staging::fetchTiles() {
  out_.acrossTiles([&](Emission& reader) {
    for (const NodeId load : out_.tiling.staged) {
      const DataType dtype = out_.graph.nodes[load].dtype;
      const std::string tile = reader.code.freshName("tile");
      reader.code.line(
          concat("auto* const ", tile, " = ", sharedAt(cudaName(dtype), out_.shared.staged.at(load)), ";"),
          0);
      const LaneAccess access = reader.elements.analyze(load);
      reader.code.line(concat("storePacked<", std::min(reader.tiling.lanes() * sizeOf(dtype), kVectorBytes),
                              ">(", tile, " + (", reader.print(out_.placeAcrossTile(reader, dtype)), "), ",
                              reader.elements.loadVector(load, access).text, ");"));
      out_.elements.redirect(load, [this, tile, dtype] {
        return Value{concat("load(", tile, " + (", out_.print(out_.placeInTile(dtype)), "))"),
                     Value::kPerLane};
      });
    }
  });
}

}  // namespace nvf

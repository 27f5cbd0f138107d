#include "codegen/staging.h"

#include <algorithm>

#include "errors.h"

namespace nvf {

void openStepLoop(Emission& out, int unroll) {
  out.column.step = out.indexer.openLoop("step", out.tiling.columns.steps, unroll);
  out.indexer.bind(out.tiling.columns, out.column);
}

Staging::Staging(Emission& emission)
    : out_(emission),
      streamed_(streamedLoads(out_.graph, axesOf(out_.tiling.rows), axesOf(out_.tiling.columns),
                              out_.tiling.rows_fastest)) {
  std::erase_if(streamed_, [&](NodeId load) { return std::ranges::count(out_.tiling.transposed, load) > 0; });
}

void Staging::fetch(const std::vector<NodeId>& work) {
  if (out_.tiling.columns.steps == 1 && !out_.tiling.isResident()) {
    return;
  }
  issueLoads(work, out_.row.round);
  if (out_.tiling.residence == Residence::SharedMemory) {
    out_.code.line("waitForCopies();");
  }
}

void Staging::fetchAhead(const std::vector<NodeId>& work, const Sym& round) {
  const Indexer present = out_.indexer;
  LoopPosition ahead = out_.row;
  ahead.round = round;
  out_.code.open();
  out_.indexer.bind(out_.tiling.rows, ahead, true);
  issueLoads(work, round);
  out_.code.close();
  out_.indexer = present;
}

void Staging::issueLoads(const std::vector<NodeId>& work, const Sym& round) {
  setActive(false);
  readers_.clear();
  packed_.clear();
  const bool shared = out_.tiling.residence == Residence::SharedMemory;
  const std::vector<bool> needed = out_.graph.needed(work);
  openStepLoop(out_, shared ? 4 : Statement::kUnrollFully);
  for (const NodeId load : streamed_) {
    if (!needed[load]) {
      continue;
    }
    const LaneAccess access = out_.elements.analyze(load);
    if (access.kind != LaneAccess::Kind::Uniform || out_.tiling.lanes() == 1) {
      readers_[load] = shared ? fetchToSharedMemory(load, access, round) : fetchToRegisters(load, access);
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
  return [this, name] {
    return Value{concat(name, "[", out_.print(out_.column.step), "][", out_.print(out_.indexer.lane()), "]"),
                 Value::kPerLane};
  };
}

std::string Staging::slotInStash(NodeId load, const Sym& round) {
  const Tiling& tiling = out_.tiling;
  if (stashed_.insert(load).second) {
    const DataType dtype = out_.graph.nodes[load].dtype;
    const int64_t bytes = tiling.lanes() * sizeOf(dtype) * tiling.threads() * tiling.columns.steps;
    out_.code.line(
        concat("auto* const stash", load, " = ",
               out_.kernel.allocateShared(cudaName(dtype), tiling.rows.blocks ? 2 * bytes : bytes), ";"),
        0);
  }
  const Sym step = mod(round, 2) * tiling.columns.steps + out_.column.step;
  const Sym thread = out_.row.thread * tiling.columns.threads + out_.column.thread;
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
    const Value vector = out_.code.define(
        "auto", "v",
        {concat("loadVector<", lanes, ", ", alignment, ">(", slotInStash(load, out_.row.round), ")"),
         out_.code.depth() - 1});
    return Value{concat(vector.text, "[", out_.print(out_.indexer.lane()), "]"), Value::kPerLane};
  };
}

void Staging::setActive(bool active) {
  for (const auto& [load, read] : readers_) {
    out_.elements.redirect(load, active ? read : nullptr);
  }
}

std::string Staging::keptValue(NodeId id) {
  return concat("kept", id, "[", out_.print(out_.column.step), "][", out_.print(out_.indexer.lane()), "]");
}

void Staging::keepValues() {
  for (const NodeId id : out_.tiling.kept) {
    out_.code.line(concat(cudaName(widened(out_.graph.nodes[id].dtype)), " kept", id, "[",
                          out_.tiling.columns.steps, "][", out_.tiling.lanes(), "];"),
                   0);
    out_.code.line(concat(keptValue(id), " = ", out_.elements.value(id).text, ";"));
  }
}

void Staging::beginLaterPass() {
  for (const NodeId id : out_.tiling.kept) {
    readers_[id] = [this, id] { return Value{keptValue(id), Value::kPerLane}; };
  }
  setActive(true);
  for (const std::string& name : packed_) {
    out_.code.line(concat("keepPacked(", name, ");"));
  }
}

void Staging::prefetch(const Sym& round) {
  Indexer ahead = out_.indexer;
  LoopPosition next = out_.row;
  next.round = round;
  out_.code.open();
  ahead.bind(out_.tiling.rows, next, true);
  LoopPosition column = out_.column;
  column.step = ahead.openLoop("step", out_.tiling.columns.steps);
  ahead.bind(out_.tiling.columns, column);
  for (const NodeId load : streamed_) {
    const Node& node = out_.graph.nodes[load];
    if (node.condition.always() && out_.graph.isAddressKnownAhead(node)) {
      const Sym first_lane = ahead.resolve(node.index).substitute(ahead.lane(), 0);
      out_.code.guardedLine(concat("prefetch(", out_.kernel.signature.input(node.source->asTensor()), " + (",
                                   ahead.print(first_lane).text, "));"));
    }
  }
  out_.code.close();
  out_.code.close();
}

void Staging::fetchTransposedTiles() {
  const Tiling& tiling = out_.tiling;
  const int64_t side = tiling.rows.threads * tiling.rows.lanes;
  const int64_t lanes = tiling.transposed_lanes;
  const int64_t across = tiling.threads() / (side / lanes);
  // The same tiles, with the roles of the two spreads exchanged.
  const Tiling turned{.rows = {.axes = tiling.columns.axes,
                               .lanes = lanes,
                               .threads = side / lanes,
                               .blocks = tiling.columns.blocks},
                      .columns = {.axes = tiling.rows.axes, .threads = across, .steps = side / across},
                      .rows_fastest = true};
  Emission reader(out_.kernel, out_.graph, turned, out_.code.nested());
  reader.row.block = out_.column.block;
  if (out_.column.round != 0) {
    reader.row.round = reader.indexer.variable("round", roundsOf(tiling.columns, out_.graph));
  }
  reader.column.block = out_.row.block;
  reader.indexer.bind(turned.rows, reader.row);
  openStepLoop(reader);

  for (const NodeId load : tiling.transposed) {
    const DataType dtype = out_.graph.nodes[load].dtype;
    // The rows that neighbouring threads read are skewed by a vector, to spread them over the banks.
    const auto offset = [side, skew = kVectorBytes / sizeOf(dtype), per_thread = tiling.rows.lanes](
                            const Sym& row, const Sym& column) {
      return row * side + floorDiv(row, per_thread) * skew + column;
    };
    const std::string tile = reader.code.freshName("tile");
    reader.code.line(
        concat("auto* const ", tile, " = ",
               out_.kernel.allocateShared(cudaName(dtype), offset(side, 0).constantTerm() * sizeOf(dtype)),
               ";"),
        0);
    const Sym written = offset(reader.column.step * across + reader.column.thread, reader.row.thread * lanes);
    LaneAccess access = reader.elements.analyze(load);
    access.kind =
        access.kind == LaneAccess::Kind::Uniform && lanes > 1 ? LaneAccess::Kind::Scattered : access.kind;
    reader.code.line(concat("storePacked<", std::min(lanes * sizeOf(dtype), kVectorBytes), ">(", tile, " + (",
                            reader.print(written), "), ", reader.elements.loadVector(load, access).text,
                            ");"));
    out_.elements.redirect(load, [this, tile, offset] {
      const Sym row = out_.row.thread * out_.tiling.rows.lanes + out_.indexer.lane();
      const Sym column = out_.column.step * out_.tiling.columns.threads + out_.column.thread;
      return Value{concat("load(", tile, " + (", out_.print(offset(row, column)), "))"), Value::kPerLane};
    });
  }
  reader.code.close();
  out_.code.append(std::move(reader.code));
}

}  // namespace nvf

#include "codegen/rows/emission.h"

#include "errors.h"

namespace nvf {
namespace {

// Whether a vector can go on into the next run, as one of 8 does in groups of 10 channels.
bool leavesInnermostAxis(const Spread& spread, const ElementGraph& graph) {
  return spread.axes.size() > 1 &&
         graph.extents[spread.axes.back()].constant().value_or(0) % spread.lanes != 0;
}

}  // namespace

Emission::Emission(KernelContext& kernel, const ElementGraph& graph, const Tiling& tiling,
                   const SharedMemory& shared, CodeBuilder builder)
    : kernel(kernel),
      graph(graph),
      tiling(tiling),
      shared(shared),
      code(std::move(builder)),
      indexer(code, kernel, graph),
      elements(code, kernel.signature, indexer, graph) {
  indexer.setLanes(tiling.lanes());
  const Sym fast_blocks = blocksOf(tiling.fast(), graph);
  const Sym slow_blocks = blocksOf(tiling.slow(), graph);
  Sym block = indexer.variable("block", blocksOf(tiling, graph));
  if (!tiling.groups.empty()) {
    indexer.place(tiling.groups, floorDiv(block, fast_blocks * slow_blocks));
    block = mod(block, fast_blocks * slow_blocks);
  }
  const Sym thread = indexer.variable("thread", tiling.threads());
  const LoopPosition fast{.block = slow_blocks == 1 ? block : mod(block, fast_blocks),
                          .thread = mod(thread, tiling.fast().threads)};
  const LoopPosition slow{.block = slow_blocks == 1 ? 0 : floorDiv(block, fast_blocks),
                          .thread = floorDiv(thread, tiling.fast().threads)};
  row = tiling.rows_fastest ? fast : slow;
  column = tiling.rows_fastest ? slow : fast;
}

Sym Emission::defineChecked(const std::string& text, const Sym& reach, const Sym& extent,
                            const std::function<std::string()>& limit) {
  const std::string name = code.freshName("at");
  code.line(concat("const Index ", name, " = ", text, ";"));
  const std::string condition = concat(name, " < ", limit());
  const std::string predicate = code.freshName("inside");
  code.line(concat("const bool ", predicate, " = ", condition, ";"));
  code.addPredicate(predicate);
  return indexer.variable(name, extent, reach);
}

void Emission::bind(const Spread& spread, const LoopPosition& position, bool may_overshoot) {
  const Sym tile =
      spread.blocks ? recombine(position.round * *spread.blocks + position.block) : position.block;
  Sym vector = recombine(recombine(tile * spread.steps + position.step) * spread.threads + position.thread);

  const Sym count = graph.count(axesOf(spread));
  const Sym whole_vectors = floorDiv(count, spread.lanes);
  const Sym tiles = ceilDiv(ceilDiv(ceilDiv(count, spread.lanes), spread.threads), spread.steps);
  const Sym visited = (spread.blocks ? ceilDiv(tiles, *spread.blocks) * *spread.blocks : tiles) *
                      spread.steps * spread.threads;
  const Sym head = indexer.resolve(spread.head.value_or(0));
  if (graph.windows && spread.axes == std::vector{graph.windows->position}) {
    vector = defineChecked(print(vector), vector, count,
                           [&] { return elements.value(graph.windows->length).text; });
  } else if (spread.head || may_overshoot || visited != whole_vectors) {
    vector = defineChecked(print(vector), vector, whole_vectors,
                           [&] { return print(floorDiv(count - head, spread.lanes)); });
  } else if (leavesInnermostAxis(spread, graph)) {
    // The lanes are consecutive only if the coordinates cancel in an address. Those of one variable do.
    const std::string name = code.freshName("at");
    code.line(concat("const Index ", name, " = ", print(vector), ";"));
    vector = indexer.variable(name, whole_vectors);
  }
  indexer.place(spread.axes,
                recombine(vector * spread.lanes + (spread.lanes > 1 ? indexer.lane() : 0)) + head);
}

void Emission::bindEdge(const Spread& spread, const Sym& slot, const Sym& block) {
  const Sym count = graph.count(axesOf(spread));
  const Sym head = indexer.resolve(*spread.head);
  const std::string text = concat(print(slot), " < ", print(head), " ? ", print(slot), " : ",
                                  print(slot + spread.lanes * max(floorDiv(count - head, spread.lanes), 0)));
  indexer.place(spread.axes, defineChecked(text, slot + count, count, [&] {
                  return concat(print(count),
                                block == 0 ? "" : concat(" && ", parenthesized(print(block)), " == 0"));
                }));
}

void Emission::openStepLoop(int unroll) {
  column.step = indexer.openLoop("step", tiling.columns.steps, unroll);
  bind(tiling.columns, column);
}

void Emission::acrossTiles(const std::function<void(Emission& turned)>& emit) {
  const int64_t lanes = tiling.transposed_lanes;
  const int64_t along = tiling.tileWidth() / lanes;
  const int64_t across = tiling.threads() / along;
  const Tiling exchanged{
      .rows = {.axes = tiling.columns.axes,
               .lanes = lanes,
               .threads = along,
               .blocks = tiling.columns.blocks},
      .columns = {.axes = tiling.rows.axes, .threads = across, .steps = tiling.tileHeight() / across},
      .rows_fastest = true};
  Emission turned(kernel, graph, exchanged, shared, code.nested());
  turned.row.block = column.block;
  if (column.round != 0) {
    turned.row.round = turned.indexer.variable("round", roundsOf(tiling.columns, graph));
  }
  turned.column.block = row.block;
  turned.bind(exchanged.rows, turned.row);
  turned.openStepLoop();
  emit(turned);
  turned.code.close();
  code.append(std::move(turned.code));
}

Sym Emission::placeInTile(DataType dtype) const {
  return nvf::placeInTile(tiling, dtype, row.thread * tiling.rows.lanes + indexer.lane(),
                          column.step * tiling.columns.threads + column.thread);
}

Sym Emission::placeAcrossTile(const Emission& turned, DataType dtype) const {
  return nvf::placeInTile(tiling, dtype,
                          turned.column.step * turned.tiling.columns.threads + turned.column.thread,
                          turned.row.thread * turned.tiling.lanes());
}

std::string Emission::allZero(const std::vector<Sym>& values) {
  std::string test;
  for (const Sym& value : values) {
    test += value == 0 ? "" : (test.empty() ? "" : " && ") + print(value) + " == 0";
  }
  return test;
}

}  // namespace nvf

#include "codegen/rows/staged_stores.h"

#include "codegen/kind.h"
#include "errors.h"

namespace nvf {
namespace {

std::string placeOf(int store) {
  return concat("staged", store);
}

void divertToTile(Emission& out, int number) {
  const Store& store = out.graph.stores[number];
  const DataType dtype = store.tensor->dtype();
  out.code.line(concat("auto* const ", placeOf(number), " = ",
                       sharedAt(cudaName(dtype), out.shared.staged_stores.at(number)), ";"));
  out.elements.divert(store, [&out, number, dtype](const Value& value) {
    out.code.line(concat("store(", placeOf(number), " + (", out.print(out.placeInTile(dtype)), "), ",
                         value.text, ");"));
  });
}

void flushTiles(Emission& out) {
  out.acrossTiles([&](Emission& writer) {
    std::vector<const Store*> stores;
    for (const int number : out.tiling.staged_stores) {
      const Store& store = *stores.emplace_back(&out.graph.stores[number]);
      const DataType dtype = store.tensor->dtype();
      const int64_t lanes = writer.tiling.lanes();
      const Value vector = writer.code.define(
          "auto", "v",
          {concat("loadVector<", lanes, ", ", std::min(lanes * sizeOf(dtype), kVectorBytes), ">(",
                  placeOf(number), " + (", writer.print(out.placeAcrossTile(writer, dtype)), "))"),
           writer.code.depth()});
      writer.elements.redirectVector(store.value, [vector] { return Value{vector}; });
    }
    writer.elements.store(stores, "");
  });
}

void divertToTable(Emission& out, int number) {
  const Store& store = out.graph.stores[number];
  out.kernel.signature.include("scatter/combine.cuh");
  out.code.line(concat("const BlockTable<", reducerName(store.combination().value()), ", ",
                       cudaName(store.tensor->dtype()), ", ", out.tiling.threads(), "> ", placeOf(number),
                       "(", sharedAt("Word", out.shared.staged_stores.at(number)), ", ",
                       out.print(store.tensor->span()), ");"));
  out.elements.divert(store, [&out, &store, number](const Value& value) {
    out.elements.loadIndicesOf(store.offset);
    out.code.guardedLine(concat(placeOf(number), ".combine(", out.print(out.indexer.resolve(store.offset)),
                                ", ", value.text, ");"));
  });
}

}  // namespace

void divertStagedStores(Emission& out) {
  for (const int store : out.tiling.staged_stores) {
    out.tiling.residence == Residence::Tiles ? divertToTile(out, store) : divertToTable(out, store);
  }
}

void flushStagedStores(Emission& out) {
  if (out.tiling.staged_stores.empty()) {
    return;
  }
  out.code.line("syncBlock();");
  if (out.tiling.residence == Residence::Tiles) {
    flushTiles(out);
    return;
  }
  for (const int store : out.tiling.staged_stores) {
    out.code.line(
        concat(placeOf(store), ".flush(", out.kernel.signature.output(out.graph.stores[store].tensor), ");"));
  }
}

}  // namespace nvf

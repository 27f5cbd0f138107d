#include "codegen/elements/functor.h"

#include "errors.h"

namespace nvf {

Functor::Functor(KernelContext& kernel, const ElementGraph& graph, int64_t lanes)
    : graph_(graph), indexer_(code_, kernel, graph), elements_(code_, kernel.signature, indexer_, graph) {
  indexer_.setLanes(lanes);
  code_.addPredicate("inside");
}

void Functor::addIndex(const std::string& name, const std::vector<int>& axes, bool has_lanes,
                       int64_t excess) {
  parameters_.push_back("Index " + name);
  const int64_t lanes = has_lanes ? indexer_.lanes() : 1;
  const Sym extent = floorDiv(graph_.count(axisBits(axes)), lanes);
  indexer_.place(
      axes, indexer_.variable(name, extent, extent + excess) * lanes + (has_lanes ? indexer_.lane() : 0));
}

void Functor::addLeaves(const std::vector<NodeId>& leaves) {
  parameters_.emplace_back("bool inside");
  for (const NodeId leaf : leaves) {
    parameters_.push_back(concat("const auto& given", leaf));
    provide(leaf, concat("given", leaf, indexer_.laneSubscript()));
  }
}

void Functor::provide(NodeId node, const std::string& text) {
  elements_.redirect(node, [text] { return Value{text, Value::kPerLane}; });
}

double Functor::takeFactor(NodeId node) {
  const auto [base, factor] = elements_.scaled(node);
  if (factor <= 0 || factor == 1) {
    return 1;
  }
  provide(node, base.text);
  return factor;
}

Statement Functor::loading(const std::string& name, NodeId load) {
  addLeaves({});
  code_.line(concat("return ", elements_.loadVector(load, elements_.analyze(load)).text, ";"));
  return finish(name);
}

Statement Functor::giving(const std::string& name, const std::vector<NodeId>& leaves, NodeId result) {
  addLeaves(leaves);
  parameters_.emplace_back("auto& result");
  indexer_.openLaneLoop();
  code_.line(concat("result", indexer_.laneSubscript(), " = ", elements_.value(result).text, ";"));
  code_.close();
  return finish(name);
}

Statement Functor::storing(const std::string& name, const std::vector<NodeId>& leaves) {
  addLeaves(leaves);
  elements_.store(graph_.storesOf(Level::Element), "");
  return finish(name);
}

Statement Functor::packing(const std::string& name, const std::vector<NodeId>& results, AxisSet streamed) {
  addLeaves({});
  elements_.stream(streamed);
  parameters_.emplace_back("auto& result");
  packResults("result", results);
  return finish(name);
}

Statement Functor::fetching(const std::string& name, const std::vector<NodeId>& results, AxisSet streamed) {
  addLeaves({});
  elements_.stream(streamed);
  const Statement later{.kind = Statement::Kind::Function, .text = "return [=](auto& result)"};
  // Loads at loaded indices cannot all start together.
  if (std::ranges::count(graph_.nodes, Node::Kind::Checked, &Node::kind) > 0) {
    code_.line(concat(elements_.vectorType(graph_.nodes[results[0]].dtype), " ready[", results.size(), "];"));
    packResults("ready", results);
    code_.open(later);
    code_.line("memcpy(static_cast<void*>(result), ready, sizeof(ready));");
  } else {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (graph_.nodes[id].kind == Node::Kind::Load) {
        elements_.fetch(id);
      }
    }
    code_.open(later);
    code_.stopHoisting();
    packResults("result", results);
  }
  code_.close();
  return finish(name);
}

Statement Functor::copying(const std::string& name, NodeId result) {
  addLeaves({});
  parameters_.emplace_back("auto* target");
  const std::optional<std::string> address = elements_.addressOfVector(result);
  if (address) {
    code_.line(concat("copyAsync(target, ", *address, ", inside);"));
  } else {
    code_.line(concat(elements_.vectorType(graph_.nodes[result].dtype), " result[1];"));
    packResults("result", {result});
    code_.line("storePacked<16>(target, result[0]);");
  }
  return finish(name);
}

Statement Functor::ending(const std::string& name, const std::string& parameters,
                          const std::vector<NodeId>& results, Statement last, bool stores) {
  addLeaves({});
  parameters_.push_back(parameters);
  for (size_t i = 0; i < results.size(); ++i) {
    code_.line(concat("const auto value", i, " = ", elements_.value(results[i]).text, ";"));
  }
  if (stores) {
    elements_.store(graph_.storesOf(Level::Element), "");
  }
  code_.append(std::move(last));
  return finish(name);
}

void Functor::packResults(const char* array, const std::vector<NodeId>& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const Node& node = graph_.nodes[results[i]];
    const std::string vector = elements_.packed(results[i]);
    const std::string otherwise = concat(" : ", elements_.vectorType(node.dtype), "()");
    code_.line(concat(array, "[", i, "] = ",
                      node.kind == Node::Kind::Load ? vector : concat("inside ? ", vector, otherwise), ";"));
  }
}

Statement Functor::storingSums(const std::string& name) {
  addLeaves({});
  parameters_.emplace_back("const auto& sums");
  const std::vector<NodeId> leaves = graph_.leaves();
  for (size_t i = 0; i < leaves.size(); ++i) {
    elements_.redirect(leaves[i], [this, i, &leaf = graph_.nodes[leaves[i]]] {
      std::string sum = concat("sums[", i, "]");
      for (const NodeId addend : leaf.operands) {
        sum += " + " + elements_.value(addend).text;
      }
      return Value{isHalf(leaf.dtype) ? concat("roundTo<", cudaName(leaf.dtype), ">(", sum, ")") : sum,
                   Value::kPerLane};
    });
  }
  elements_.store(graph_.storesOf(Level::Element), "");
  return finish(name);
}

Statement Functor::finishingStrip(const std::string& name, const std::vector<NodeId>& loads,
                                  const std::map<NodeId, Sym>& distances) {
  addLeaves({});
  for (const NodeId load : loads) {
    elements_.fetch(load);
  }
  code_.open({.kind = Statement::Kind::Function,
              .text = concat("return [=](", join(parameters_), ", const auto* sums, auto& terms)")});
  code_.stopHoisting();
  for (const auto& [leaf, distance] : distances) {
    elements_.readFrom(leaf, "sums", distance + indexer_.lane());
  }
  elements_.packPairs(graph_.workOf(0));
  elements_.store(graph_.storesOf(Level::Element), "", [&] {
    for (size_t i = 0; i < graph_.reductions.size(); ++i) {
      const Reduction& reduction = graph_.reductions[i];
      std::string term = elements_.value(reduction.input).text;
      if (reduction.length) {
        const Value taken =
            indexer_.printClauses({indexer_.resolve(*reduction.length - 1 - reduction.position)});
        term = concat(taken.text, " ? ", term, " : ", reducerName(reduction.kind), "<float>().first()");
      }
      code_.line(concat("terms[", i, "][lane] = ", term, ";"));
    }
  });
  code_.close();
  return finish(name);
}

Statement Functor::finish(const std::string& name) {
  return function(name, join(parameters_), std::move(code_).finish());
}

}  // namespace nvf

// The part of the element emitter that keeps a vector's lanes packed, as they lie in memory.
#include <algorithm>
#include <cmath>

#include "codegen/elements/element_emitter.h"
#include "errors.h"

namespace nvf {
namespace {

// Null unless the op on packed pairs gives the same bits. A number keeps float32's precision in eager.
const char* pairedOperator(const Node& node, const ElementGraph& graph) {
  const auto fits = [&](NodeId id) {
    const Node& operand = graph.nodes[id];
    const Node& source = operand.kind == Node::Kind::Cast ? graph.nodes[operand.operands[0]] : operand;
    const Scalar* number = source.kind == Node::Kind::Host ? source.source->asScalar() : nullptr;
    const double value = number != nullptr ? number->constant().value_or(NAN) : NAN;
    return operand.dtype == node.dtype || (std::abs(value) <= 256 && value == std::round(value));
  };
  if (node.kind != Node::Kind::Pointwise || !isHalf(node.dtype) ||
      !std::ranges::all_of(node.operands, fits)) {
    return nullptr;
  }
  const std::string_view name = node.expr->as<Pointwise>()->op->name;
  return name == "add" ? " + " : name == "sub" ? " - " : name == "mul" ? " * " : nullptr;
}

}  // namespace

std::string ElementEmitter::packed(NodeId id) {
  const Node& node = graph_.nodes[id];
  const std::string key = concat("packed ", id);
  if (const Value* known = code_.recall(key)) {
    return known->text;
  }
  if (node.kind == Node::Kind::Load && !redirected_.contains(id)) {
    const LaneAccess access = analyze(id);
    if (access.kind != LaneAccess::Kind::Uniform || indexer_.lanes() == 1) {
      return loadVector(id, access).text;
    }
  }
  const auto is_byte = [&](NodeId each) {
    return graph_.nodes[each].dtype == DataType::Int8 || graph_.nodes[each].dtype == DataType::UInt8;
  };
  if (node.kind == Node::Kind::Cast && isHalf(node.dtype) && is_byte(node.operands[0]) &&
      indexer_.lanes() % 4 == 0) {
    signature_.include("halves/pairs.cuh");
    const Node& bytes = graph_.nodes[node.operands[0]];
    const std::string spread = bytes.kind == Node::Kind::Load
                                   ? concat("spreadBytes(", packed(node.operands[0]), ")")
                                   : packedLanes(node.operands[0], DataType::Int16);
    return concat("bytesTo<", cudaName(node.dtype), ", ", cudaName(bytes.dtype), ">(", spread, ")");
  }
  const char* symbol = indexer_.lanes() > 1 ? pairedOperator(node, graph_) : nullptr;
  if (symbol == nullptr) {
    return packedLanes(id, node.dtype);
  }
  signature_.include("halves/pairs.cuh");
  const auto operand = [&](NodeId each) {
    return graph_.nodes[each].dtype == node.dtype ? packed(each) : packedLanes(each, node.dtype);
  };
  const std::string first = operand(node.operands[0]);
  const Value result =
      code_.define("auto", "v", {concat(first, symbol, operand(node.operands[1])), code_.depth()});
  code_.remember(key, result, result.depth);
  return result.text;
}

void ElementEmitter::packPairs(const std::vector<NodeId>& values) {
  const auto keep_packed = [&](NodeId id) {
    const std::string key = concat("packed ", id);
    const std::string text = packed(id);
    const Value vector =
        code_.recall(key) != nullptr ? Value{text} : code_.define("auto", "v", {text, code_.depth()});
    code_.remember(key, vector, code_.depth());
    in_vectors_[id] = {vector.text + "[lane]", Value::kPerLane};
  };
  const std::vector<bool> needed = graph_.needed(values);
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    const Node& node = graph_.nodes[id];
    if (!needed[id] || (node.axes & graph_.columns) == 0 || pairedOperator(node, graph_) == nullptr) {
      continue;
    }
    for (const NodeId operand : node.operands) {
      if (graph_.nodes[operand].dtype == node.dtype && (graph_.nodes[operand].axes & graph_.columns) != 0) {
        keep_packed(operand);
      }
    }
    keep_packed(id);
  }
}

std::string ElementEmitter::packedLanes(NodeId id, DataType dtype) {
  const std::string values = code_.freshName("values");
  code_.line(concat(registerType(dtype), " ", values, "[", indexer_.lanes(), "];"));
  indexer_.openLaneLoop();
  code_.line(concat(values, indexer_.laneSubscript(), " = ", unrounded(id).text, ";"));
  code_.close();
  return concat("pack<", cudaName(dtype), ", ", indexer_.lanes(), ">(", values, ")");
}

}  // namespace nvf

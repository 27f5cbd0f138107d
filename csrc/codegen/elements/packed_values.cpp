// The part of the element emitter that keeps a vector's lanes packed, as they lie in memory.
#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/elements/element_emitter.h"
#include "errors.h"

namespace nvf {
namespace {

constexpr std::array kComputed{Node::Kind::Pointwise, Node::Kind::Cast, Node::Kind::Select,
                               Node::Kind::Random};

// In bfloat16's 8 significant bits, and float16's normal range.
bool fitsBothHalves(double value) {
  int exponent = 0;
  const double digits = std::frexp(value, &exponent) * 256;
  return digits == std::round(digits) && std::abs(exponent) < 14;
}

// Null unless the op on packed pairs gives the same bits. A number keeps float32's precision in eager.
const char* pairedOperator(const Node& node, const ElementGraph& graph) {
  const auto fits = [&](NodeId id) {
    const Node& operand = graph.nodes[id];
    const Node& source = operand.kind == Node::Kind::Cast ? graph.nodes[operand.operands[0]] : operand;
    const Scalar* number = source.kind == Node::Kind::Host ? source.source->asScalar() : nullptr;
    const double value = number != nullptr ? number->constant().value_or(NAN) : NAN;
    return operand.dtype == node.dtype || fitsBothHalves(value);
  };
  if (node.kind != Node::Kind::Pointwise || !isHalf(node.dtype) ||
      !std::ranges::all_of(node.operands, fits)) {
    return nullptr;
  }
  const std::string_view name = node.expr->as<Pointwise>()->op->name;
  return name == "add" ? " + " : name == "sub" ? " - " : name == "mul" ? " * " : nullptr;
}

}  // namespace

// An index that each lane loads for itself exists only inside a loop over them.
bool ElementEmitter::isLoadOfVector(NodeId id) {
  const Node& node = graph_.nodes[id];
  const auto is_by_lane = [&](NodeId index) { return indexer_.variesByLane(graph_.nodes[index]); };
  return node.kind == Node::Kind::Load && !redirected_.contains(id) &&
         std::ranges::none_of(graph_.loadedIndicesOf(node), is_by_lane);
}

std::string ElementEmitter::packed(NodeId id) {
  const Node& node = graph_.nodes[id];
  const std::string key = concat("packed ", id);
  if (const Value* known = code_.recall(key)) {
    return known->text;
  }
  if (const auto found = redirected_vectors_.find(id); found != redirected_vectors_.end()) {
    return found->second().text;
  }
  if (isLoadOfVector(id)) {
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
  const char* symbol =
      indexer_.lanes() > 1 && !redirected_.contains(id) ? pairedOperator(node, graph_) : nullptr;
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

// It is rounded already.
const Value* ElementEmitter::finishedLane(NodeId id) const {
  return code_.recall(concat("lane of ", id));
}

// As where two tensors are interleaved. Behind it, single values skip the lanes that it drops.
bool ElementEmitter::picksByLane(const Node& node) {
  const auto drops_a_lane = [&](const Sym& clause) {
    const auto fails = [&](int lane) {
      return provablyNonNegative(-clause.substitute(indexer_.lane(), lane) - 1);
    };
    return fails(0) || fails(1);
  };
  return node.kind == Node::Kind::Select && graph_.loadedIndicesOf(node).empty() &&
         std::ranges::any_of(indexer_.resolve(node.condition), drops_a_lane);
}

// The lanes of `shared` go to arrays on the way, so that no later loop computes them again.
void ElementEmitter::keepPacked(NodeId id, const std::vector<NodeId>& shared) {
  const Node& node = graph_.nodes[id];
  const int depth = code_.depth();
  Value vector{"", depth};
  if (isLoadOfVector(id) && code_.recall(concat("packed ", id)) == nullptr &&
      analyze(id).kind == LaneAccess::Kind::Consecutive) {
    vector = loadVector(id, analyze(id));  // It may leave the loops that it does not vary in.
  } else {
    vector.text = shared.empty() ? packed(id) : packedLanes(id, node.dtype, shared);
  }
  if (vector.text.ends_with(')')) {  // A call, and not yet a variable.
    vector = code_.define("auto", "v", vector);
  }
  code_.remember(concat("packed ", id), vector, depth);
  code_.remember(concat("lane of ", id), {vector.text + "[lane]", Value::kPerLane}, depth);
}

void ElementEmitter::packPairs(const std::vector<NodeId>& values) {
  const auto varies = [&](NodeId id) { return indexer_.variesByLane(graph_.nodes[id]); };
  const auto is_at_hand = [&](NodeId id) { return redirected_.contains(id) || finishedLane(id) != nullptr; };
  // What is computed on the way to `id`, and is needed without it too.
  const auto shared_behind = [&](NodeId id) {
    const std::vector<bool> behind = graph_.needed({id}, is_at_hand);
    const std::vector<bool> besides =
        graph_.needed(values, [&](NodeId each) { return behind[each] || is_at_hand(each); });
    std::vector<NodeId> shared;
    for (NodeId each = 0; each < id; ++each) {
      const Node::Kind kind = graph_.nodes[each].kind;
      if (behind[each] && besides[each] && varies(each) && !is_at_hand(each) &&
          std::ranges::count(kComputed, kind) > 0) {
        shared.push_back(each);
      }
    }
    return shared;
  };
  const std::vector<bool> wanted =
      graph_.needed(values, [&](NodeId id) { return is_at_hand(id) || picksByLane(graph_.nodes[id]); });
  for (NodeId id = 0; id < std::ssize(wanted); ++id) {
    const Node& node = graph_.nodes[id];
    if (!wanted[id] || !varies(id) || is_at_hand(id) || pairedOperator(node, graph_) == nullptr) {
      continue;
    }
    for (const NodeId operand : node.operands) {
      if (graph_.nodes[operand].dtype == node.dtype && varies(operand)) {
        const bool is_computed = !is_at_hand(operand) && !graph_.nodes[operand].operands.empty();
        keepPacked(operand, is_computed ? shared_behind(operand) : std::vector<NodeId>());
      }
    }
    keepPacked(id, {});
  }
}

std::string ElementEmitter::packedLanes(NodeId id, DataType dtype, const std::vector<NodeId>& shared) {
  const int outside = code_.depth();
  indexer_.openLaneLoop();
  const std::string values = laneArray(registerType(dtype), "values", unrounded(id).text);
  for (const NodeId each : shared) {
    const std::string lanes = laneArray(registerType(graph_.nodes[each].dtype), "values", value(each).text);
    code_.remember(concat("lane of ", each), {lanes + "[lane]", Value::kPerLane}, outside);
  }
  code_.close();
  return concat("pack<", cudaName(dtype), ", ", indexer_.lanes(), ">(", values, ")");
}

}  // namespace nvf

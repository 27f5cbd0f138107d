#include "scheduler/elements/quick_math.h"

namespace nvf {
namespace {

bool isUsersOwn(const Node& node) {
  return node.kind == Node::Kind::Pointwise &&
         (node.expr->origin() == nullptr || !node.expr->origin()->in_half_op);
}

}  // namespace

void markQuickNodes(ElementGraph& graph) {
  std::vector<bool> precise(graph.nodes.size());
  for (const Store& store : graph.stores) {
    precise[store.value] = true;
  }
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    Node& node = graph.nodes[id];
    node.quick = isHalf(node.dtype) || (node.dtype == DataType::Float && !precise[id] && !isUsersOwn(node));
    const bool continuous = node.kind != Node::Kind::Pointwise || node.expr->as<Pointwise>()->op->continuous;
    for (const NodeId operand : node.operands) {
      precise[operand] = precise[operand] || !node.quick || !continuous;
    }
  }
}

}  // namespace nvf

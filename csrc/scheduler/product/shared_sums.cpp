#include "scheduler/product/shared_sums.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace nvf {
namespace {

// A node that a leaf reaches by additions and multiplications alone, and what the leaf counts for there.
struct Step {
  NodeId node;
  double factor;
};

// By node, its only user.
std::vector<std::optional<NodeId>> soleUsers(const ElementGraph& graph) {
  std::vector<int> uses(graph.nodes.size());
  std::vector<std::optional<NodeId>> users(graph.nodes.size());
  for (const Store& store : graph.stores) {
    ++uses[store.value];
  }
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const NodeId operand : graph.nodes[id].operands) {
      users[operand] = ++uses[operand] == 1 ? std::optional(id) : std::nullopt;
    }
  }
  return users;
}

NodeId otherOperand(const Node& user, NodeId operand) {
  return user.operands[user.operands[0] == operand ? 1 : 0];
}

std::vector<Step> pathFrom(NodeId leaf, const ElementGraph& graph,
                           const std::vector<std::optional<NodeId>>& users) {
  constexpr double kLargestFactor = 1024;  // The sums are divided by it too.
  std::vector<Step> path{{leaf, 1}};
  while (const std::optional<NodeId> next = users[path.back().node]) {
    const Node& user = graph.nodes[*next];
    const double factor =
        path.back().factor * (user.isPointwise("add") ? 1
                              : user.isPointwise("mul")
                                  ? graph.constantAt(otherOperand(user, path.back().node)).value_or(0)
                                  : 0);
    const bool is_moderate = std::abs(factor) <= kLargestFactor && std::abs(factor) >= 1 / kLargestFactor;
    if (!is_moderate || user.dtype != graph.nodes[leaf].dtype) {
      break;
    }
    path.push_back({*next, factor});
  }
  return path;
}

// Ends all paths at the first node that they share, if there is one.
bool endAtCommonNode(std::vector<std::vector<Step>>& paths) {
  for (const Step step : std::vector(paths[0])) {
    const auto reaches = [&](const std::vector<Step>& path) {
      return std::ranges::count(path, step.node, &Step::node) > 0;
    };
    if (std::ranges::all_of(paths, reaches)) {
      for (std::vector<Step>& path : paths) {
        path.erase(std::ranges::find(path, step.node, &Step::node) + 1, path.end());
      }
      return true;
    }
  }
  return false;
}

// Whether other values join the products on their way, and so come later than in the program.
bool reordersOthers(const std::vector<std::vector<Step>>& paths, const ElementGraph& graph) {
  std::set<NodeId> on_paths;
  for (const std::vector<Step>& path : paths) {
    std::ranges::transform(path, std::inserter(on_paths, on_paths.end()), &Step::node);
  }
  return std::ranges::any_of(on_paths, [&](NodeId id) {
    const Node& node = graph.nodes[id];
    return node.isPointwise("add") &&
           !(on_paths.contains(node.operands[0]) && on_paths.contains(node.operands[1]));
  });
}

// The first addition on the way passes its other operand on, as an After with nothing to wait for does.
void detach(const std::vector<Step>& path, ElementGraph& graph) {
  const auto sum =
      std::ranges::find_if(path, [&](const Step& step) { return graph.nodes[step.node].isPointwise("add"); });
  Node& node = graph.nodes[sum->node];
  node.operands = {otherOperand(node, sum[-1].node)};
  node.kind = Node::Kind::After;
}

}  // namespace

std::vector<Summand> shareSums(ElementGraph& results) {
  constexpr size_t kMostSummands = 4;
  const std::vector<NodeId> leaves = results.leaves();
  const auto call_of = [&](NodeId leaf) { return ProductCall::of(*results.nodes[leaf].expr).value(); };
  const auto is_plain = [&](NodeId leaf) {
    const ProductCall call = call_of(leaf);
    return results.nodes[leaf].index == results.coordinates.back() &&
           results.nodes[leaf].condition.always() &&
           Shape{call.batches(), call.rows(), call.columns()} == results.extents && call.ends == nullptr &&
           !call.scales;
  };
  if (leaves.size() < 2 || leaves.size() > kMostSummands || !std::ranges::all_of(leaves, is_plain)) {
    return {};
  }
  const std::vector<std::optional<NodeId>> users = soleUsers(results);
  std::vector<std::vector<Step>> paths(leaves.size());
  std::ranges::transform(leaves, paths.begin(), [&](NodeId leaf) { return pathFrom(leaf, results, users); });
  // In float16 the products' own sum might overflow where the program's does not.
  if (!endAtCommonNode(paths) ||
      (results.nodes[leaves[0]].dtype == DataType::Half && reordersOthers(paths, results))) {
    return {};
  }
  // An addend joins last, so its product must be the one that stays, and be taken as it is.
  const auto has_addend = [&](const std::vector<Step>& path) {
    return call_of(path[0].node).addend != nullptr;
  };
  const auto is_unscaled = [](const std::vector<Step>& path) {
    return std::ranges::count(path, 1, &Step::factor) == std::ssize(path);
  };
  std::ranges::stable_sort(paths, {},
                           [&](const auto& path) { return std::pair(has_addend(path), is_unscaled(path)); });
  if (!is_unscaled(paths.back()) || has_addend(paths[paths.size() - 2])) {
    return {};
  }
  paths.pop_back();
  std::vector<Summand> summands;
  for (const std::vector<Step>& path : paths) {
    summands.push_back({call_of(path[0].node), path.back().factor});
    detach(path, results);
  }
  return summands;
}

}  // namespace nvf

// The segmenter's graph, against a search over plain sets of edges.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "segmenter/group_graph.h"

namespace nvf {
namespace {

using Edges = std::set<std::pair<int, int>>;

bool hasPath(const Edges& edges, int from, int to) {
  std::set<int> reached{from};
  for (size_t before = 0; before != reached.size();) {
    before = reached.size();
    for (const auto& [tail, head] : edges) {
      if (reached.contains(tail)) {
        reached.insert(head);
      }
    }
  }
  return reached.contains(to);
}

bool hasDetour(Edges edges, int a, int b) {
  edges.erase({a, b});
  edges.erase({b, a});
  return hasPath(edges, a, b) || hasPath(edges, b, a);
}

Edges merged(const Edges& edges, int kept, int absorbed) {
  Edges result;
  for (const auto& [tail, head] : edges) {
    result.emplace(tail == absorbed ? kept : tail, head == absorbed ? kept : head);
  }
  result.erase({kept, kept});
  return result;
}

void expectEdgesInOrder(const GroupGraph& graph, int nodes, const Edges& edges) {
  Edges forward;
  Edges backward;
  std::set<int> positions;
  for (int node = 0; node < nodes; ++node) {
    positions.insert(graph.position(node));
    for (const int successor : graph.successors(node)) {
      forward.emplace(node, successor);
      EXPECT_LT(graph.position(node), graph.position(successor));
    }
    for (const int predecessor : graph.predecessors(node)) {
      backward.emplace(predecessor, node);
    }
  }
  EXPECT_EQ(forward, edges);
  EXPECT_EQ(backward, edges);
  EXPECT_EQ(std::ssize(positions), nodes);
}

TEST(GroupGraphTest, RandomEditsAgreeWithBruteForce) {
  constexpr int kNodes = 12;
  for (unsigned seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    GroupGraph graph;
    Edges edges;
    for (int node = 0; node < kNodes; ++node) {
      graph.addNode();
    }
    for (int edit = 0; edit < 60; ++edit) {
      const auto a = static_cast<int>(random() % kNodes);
      const auto b = static_cast<int>((a + 1 + random() % (kNodes - 1)) % kNodes);
      ASSERT_EQ(graph.reaches(a, b), hasPath(edges, a, b));
      ASSERT_EQ(graph.canMerge(a, b), !hasDetour(edges, a, b));
      if (const auto kind = random() % 8; kind == 0) {
        graph.removeEdge(a, b);
        edges.erase({a, b});
      } else if (kind == 1 && graph.canMerge(a, b)) {
        graph.merge(a, b);
        edges = merged(edges, a, b);
      } else if (hasPath(edges, b, a)) {
        ASSERT_FALSE(graph.addEdge(a, b));
      } else {
        ASSERT_TRUE(graph.addEdge(a, b));
        edges.emplace(a, b);
      }
      expectEdgesInOrder(graph, kNodes, edges);
    }
  }
}

}  // namespace
}  // namespace nvf

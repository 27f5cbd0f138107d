// A division of a fusion's roots into groups, each a future segment, that can always be run in some order.
#pragma once

#include <set>

#include "scheduler/kernel_plan.h"
#include "segmenter/group_graph.h"
#include "segmenter/roots.h"

namespace nvf {

struct Group {
  std::vector<TensorView*> roots;   // In program order. Empty once the group is merged away.
  const Expr* evaluated = nullptr;  // If ExprEval runs it, and no kernel.
  std::vector<TensorView*> inputs;
  double microseconds = 0;
  std::string reason;
  int version = 0;  // Changes with the roots.
  bool has_product =
      false;  // A large one that a kernel takes, even if ExprEval runs it for want of an epilogue.

  bool isKernel() const { return evaluated == nullptr && !roots.empty(); }
  bool canMerge() const { return isKernel() || has_product; }
};

// What a set of roots would be as one kernel.
struct Trial {
  Region region;
  std::optional<double> microseconds;
  Refusal refusal;
};

class Partition {
 public:
  // One group for each expression that defines roots.
  Partition(const Fusion& fusion, Roots roots, const SchedulerOptions& options, const SizeOracle& oracle);

  int size() const { return static_cast<int>(groups_.size()); }
  Group& operator[](int group) { return groups_[group]; }
  GroupGraph& graph() { return graph_; }
  const Roots& roots() const { return roots_; }
  double bytesOf(const TensorView* tensor) const;

  // -1 for an input of the fusion.
  int producerOf(const TensorView* tensor) const { return producers_[tensor->id()]; }
  const std::set<int>& readersOf(const TensorView* tensor) const { return readers_[tensor->id()]; }

  // What some groups store together, and their region. They store only the roots that others need.
  // `recomputed`, if given, is neither stored nor read.
  std::vector<TensorView*> outputsOf(const std::vector<int>& groups,
                                     const TensorView* recomputed = nullptr) const;
  Region regionOf(const std::vector<int>& groups, const TensorView* recomputed = nullptr) const;
  Trial attempt(const std::vector<int>& groups, const TensorView* recomputed = nullptr);

  // Returns whether it did. `together` is a trial of the two.
  bool mergeIfFaster(int kept, int absorbed, const Trial& together);
  // Takes a trial of the group alone as its new state.
  void update(int group, const Trial& trial);
  // The tensor is no longer computed by its group.
  void dropRoot(TensorView* tensor, bool recomputed);

 private:
  void splitUntilSchedulable(std::vector<TensorView*> pending);
  void addGroup(const Expr& expr);
  void offerKernel(int number);
  void setInputs(int group, std::vector<TensorView*> inputs);
  Trial attempt(Region region);
  Trial attemptAlone(const Expr& expr);
  bool libraryIsFaster(const Expr& expr, std::optional<double> generated);

  const SchedulerOptions& options_;
  SizeOracle oracle_;  // A scratch one: trials leave no guards.
  Roots roots_;
  std::unordered_map<const Expr*, std::string> left_to_library_;  // And why.
  std::vector<Group> groups_;
  GroupGraph graph_;
  std::vector<int> producers_;          // By tensor.
  std::vector<std::set<int>> readers_;  // By tensor.
};

}  // namespace nvf

#include "segmenter/segmenter.h"

#include <algorithm>
#include <map>
#include <queue>
#include <ranges>
#include <unordered_set>

#include "errors.h"
#include "segmenter/in_place.h"
#include "segmenter/overwrites.h"
#include "segmenter/partition.h"

namespace nvf {
namespace {

// Merges groups wherever one kernel is estimated to be faster than two, most shared memory first.
class Merger {
 public:
  explicit Merger(Partition& partition) : partition_(partition) {}

  // Early merges must not stand in the way of better ones.
  enum class Phase {
    // A kernel with outputs of several sizes saves only a launch, and can no longer join a reduction.
    SavingMemory,
    // A product that took a norm's residual or statistics would leave the rest of the norm a kernel of its
    // own. So until now products take only what no other kernel wants.
    SavingLaunches,
    Free,
  };

  void run(Phase phase) {
    for (bool changed = true; changed;) {
      changed = false;
      for (const Candidate& candidate : candidates()) {
        const int a = partition_.producerOf(candidate.first);
        const int b = partition_.producerOf(candidate.second);
        const bool may_merge =
            phase == Phase::Free || (hasProduct(a, b) ? isEpilogue(a, b) || isEpilogue(b, a)
                                                      : phase == Phase::SavingLaunches || !addsASize(a, b));
        changed |= may_merge && tryMerge(a, b);
      }
    }
  }

 private:
  // Groups are named by a root, which stays valid as they merge.
  struct Candidate {
    const TensorView* first;
    const TensorView* second;
    double shared_bytes;
    int distance;
    bool has_product;
  };

  bool hasProduct(int a, int b) { return partition_[a].has_product || partition_[b].has_product; }

  // Whether together they would be elementwise, with outputs of more sizes than either has.
  bool addsASize(int a, int b) {
    const auto sizes = [&](const std::vector<int>& groups) {
      std::unordered_set<Sym, SymHash> found;
      for (const TensorView* output : partition_.outputsOf(groups)) {
        found.insert(output->numel());
      }
      return found.size();
    };
    const auto is_elementwise = [&](int group) {
      return std::ranges::none_of(partition_[group].roots, &Expr::isCollective, &TensorView::definition);
    };
    return is_elementwise(a) && is_elementwise(b) && sizes({a, b}) > std::max(sizes({a}), sizes({b}));
  }

  // Whether a group only finishes a product's results, or joins them with another's.
  bool isEpilogue(int group, int product) {
    if (!partition_[product].has_product || !partition_.graph().successors(product).contains(group)) {
      return false;
    }
    const auto products = std::ranges::count_if(partition_[group].inputs, [&](const TensorView* input) {
      return partition_.producerOf(input) >= 0 && partition_[partition_.producerOf(input)].has_product;
    });
    const auto is_other_kernel = [&](int reader) {
      return reader != group && partition_[reader].isKernel() && !partition_[reader].has_product;
    };
    const std::vector<TensorView*>& roots = partition_[group].roots;
    const bool reduces =
        std::ranges::any_of(roots, [](const TensorView* root) { return root->definition()->isCollective(); });
    const bool is_wanted = std::ranges::any_of(roots, [&](const TensorView* root) {
      return std::ranges::any_of(partition_.readersOf(root), is_other_kernel);
    });
    return !reduces && (partition_[group].has_product || !is_wanted || products > 1);
  }

  std::vector<Candidate> candidates() {
    // Siblings are paired only with their nearest: a mask that every layer reads relates nothing.
    constexpr int kSiblingsTried = 4;
    std::map<std::pair<int, int>, double> shared;
    for (int group = 0; group < partition_.size(); ++group) {
      for (const TensorView* input :
           partition_[group].canMerge() ? partition_[group].inputs : std::vector<TensorView*>()) {
        if (const int producer = partition_.producerOf(input); producer >= 0) {
          // The write is saved too, and a chain should close before siblings get in its way.
          shared[std::minmax(producer, group)] += 2 * partition_.bytesOf(input);
        }
        const std::set<int>& readers = partition_.readersOf(input);
        auto sibling = readers.upper_bound(group);
        for (int tried = 0; sibling != readers.end() && tried < kSiblingsTried; ++sibling, ++tried) {
          shared[{group, *sibling}] += partition_.bytesOf(input);
        }
      }
    }
    addSiblingProducts(shared);
    std::vector<Candidate> found;
    for (const auto& [pair, bytes] : shared) {
      const auto [a, b] = pair;
      if (partition_[a].canMerge() && partition_[b].canMerge()) {
        found.push_back({partition_[a].roots[0], partition_[b].roots[0], bytes, b - a, hasProduct(a, b)});
      }
    }
    std::ranges::stable_sort(found, {}, [](const Candidate& c) {
      return std::tuple(!c.has_product, -c.shared_bytes, c.distance);
    });
    return found;
  }

  // Each may read a view of its own of the operand that they share.
  void addSiblingProducts(std::map<std::pair<int, int>, double>& shared) {
    std::map<const TensorView*, int> last_readers;
    for (int group = 0; group < partition_.size(); ++group) {
      for (const TensorView* input :
           partition_[group].has_product ? partition_[group].inputs : std::vector<TensorView*>()) {
        int& last = last_readers.try_emplace(input->storageOwner(), group).first->second;
        if (const int sibling = std::exchange(last, group); sibling != group) {
          shared.try_emplace({sibling, group}, partition_.bytesOf(input));
        }
      }
    }
  }

  bool tryMerge(int a, int b) {
    const auto [kept, absorbed] = std::pair(std::min(a, b), std::max(a, b));
    const std::array key{kept, partition_[kept].version, absorbed, partition_[absorbed].version};
    if (a == b || refused_.contains(key) || !isNear(a, b)) {
      return false;
    }
    if (!partition_.graph().canMerge(a, b)) {
      explainBoundary(a, b, "another segment must run between them");
      return false;
    }
    const Trial together = partition_.attempt({kept, absorbed});
    if (partition_.mergeIfFaster(kept, absorbed, together)) {
      return true;
    }
    refused_.insert(key);
    explainBoundary(a, b,
                    "the result " + (together.microseconds ? "would be slower" : together.refusal.reason));
    return false;
  }

  // A group that passes results to another, or takes some, says more than one that only reads alike.
  void explainBoundary(int a, int b, const std::string& cause) {
    for (const auto& [group, other] : {std::pair(a, b), std::pair(b, a)}) {
      if (partition_[group].isKernel() && (areAdjacent(a, b) || partition_[group].reason.empty())) {
        const std::string last_op =
            Region{.exprs = {partition_[other].roots.back()->definition()}}.opNames()[0];
        partition_[group].reason = concat("not merged with the segment of ", last_op, ": ", cause);
      }
    }
  }

  bool areAdjacent(int a, int b) {
    return partition_.graph().successors(a).contains(b) || partition_.graph().successors(b).contains(a);
  }

  // Joining distant siblings keeps memory alive in between, and makes the search for cycles long.
  bool isNear(int a, int b) {
    constexpr int kFarthestSiblings = 96;
    const GroupGraph& graph = partition_.graph();
    return areAdjacent(a, b) || std::abs(graph.position(a) - graph.position(b)) <= kFarthestSiblings;
  }

  Partition& partition_;
  std::set<std::array<int, 4>> refused_;
};

// The tensors of an op on lists share nothing, nor do a model's counters, so only saved launches speak for
// joining their kernels.
void batchListOps(Partition& partition) {
  constexpr ptrdiff_t kOpenBatches = 4;
  const auto is_list_op = [](const Expr* expr) {
    const bool updates_counter = expr->output()->rank() == 0 && expr->output()->alias && !expr->isView();
    return updates_counter || (expr->origin() != nullptr && expr->origin()->on_lists);
  };
  struct Batch {
    int group;
    bool small;
  };
  std::vector<Batch> batches;
  for (int group = 0; group < partition.size(); ++group) {
    if (!partition[group].isKernel() || std::ranges::none_of(partition.regionOf({group}).exprs, is_list_op)) {
      continue;
    }
    // Scalars, such as step counts, are batched apart: the large kernels wait for them.
    const bool small =
        std::ranges::all_of(partition[group].roots, [](const TensorView* root) { return root->rank() == 0; });
    const auto joins = [&](const Batch& batch) {
      if (batch.small != small || partition.graph().reaches(batch.group, group) ||
          partition.graph().reaches(group, batch.group)) {
        return false;
      }
      return partition.mergeIfFaster(batch.group, group, partition.attempt({batch.group, group}));
    };
    if (std::none_of(batches.rbegin(), batches.rbegin() + std::min(std::ssize(batches), kOpenBatches),
                     joins)) {
      batches.push_back({group, small});
    }
  }
}

// Lets the readers of a stored tensor compute it themselves, if that is estimated to be faster.
bool tryRecomputing(TensorView* tensor, Partition& partition,
                    const std::unordered_set<const TensorView*>& updated) {
  constexpr size_t kMostReaders = 4;
  const int producer = partition.producerOf(tensor);
  const std::set<int> readers = partition.readersOf(tensor);
  if (partition.roots().isPinned(tensor) || tensor->definition()->isCollective() ||
      tensor->definition()->is<AtenOp>() || readers.empty() || readers.size() > kMostReaders) {
    return false;
  }
  // Its own operands may have lived only in the producer's registers, and must then be stored.
  const Region recipe =
      Region::behind({tensor}, [&](const TensorView* operand) { return partition.roots().isRead(operand); });
  const auto is_updated = [&](const TensorView* operand) {
    return updated.contains(operand->storageOwner());
  };
  if (std::ranges::any_of(recipe.inputs, is_updated)) {
    return false;
  }
  std::map<int, Trial> before;
  std::map<int, Trial> after;
  double saved = 0;
  const auto apply = [&](int group) {
    after[group] = partition.attempt({group}, tensor);
    if (after[group].microseconds) {
      before[group] = {{.inputs = partition[group].inputs}, partition[group].microseconds};
      saved += partition[group].microseconds - *after[group].microseconds;
    }
    return after[group].microseconds.has_value();
  };
  bool possible =
      std::ranges::all_of(readers, [&](int reader) { return partition[reader].isKernel() && apply(reader); });
  for (const auto& [reader, old] : before) {
    partition.update(reader, after[reader]);
  }
  possible = possible && apply(producer);
  if (!possible || saved <= 0) {
    for (const auto& [group, old] : before) {
      partition.update(group, old);
    }
    return false;
  }
  partition.update(producer, after[producer]);
  partition.dropRoot(tensor, true);
  return true;
}

bool recomputeWhereFaster(Partition& partition, const std::unordered_set<const TensorView*>& updated) {
  bool changed = false;
  for (int group = partition.size(); group-- > 0;) {
    const std::vector<TensorView*> roots =
        partition[group].isKernel() ? partition[group].roots : std::vector<TensorView*>();
    for (TensorView* root : std::views::reverse(roots)) {
      changed |= tryRecomputing(root, partition, updated);
    }
  }
  return changed;
}

// As near to the program's own order as the dependencies allow, since that keeps memory as in eager.
std::vector<int> executionOrder(Partition& partition) {
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  std::vector<size_t> waiting_for(partition.size());
  for (int group = 0; group < partition.size(); ++group) {
    if ((waiting_for[group] = partition.graph().predecessors(group).size()) == 0) {
      ready.push(group);
    }
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int successor : partition.graph().successors(order.back())) {
      if (--waiting_for[successor] == 0) {
        ready.push(successor);
      }
    }
  }
  NVF_ASSERT(std::ssize(order) == partition.size(), "the segments form a cycle");
  return order;
}

}  // namespace

std::vector<Segment> segmentFusion(Fusion& fusion, const SchedulerOptions& options, SizeOracle& oracle) {
  Roots roots(fusion, oracle);
  const Overwrites overwrites(fusion, roots);
  Partition partition(fusion, std::move(roots), options, oracle);
  overwrites.order(partition);
  orderUpdates(fusion, partition);
  Merger merger(partition);
  merger.run(Merger::Phase::SavingMemory);
  if (recomputeWhereFaster(partition, overwrites.owners())) {
    merger.run(Merger::Phase::SavingMemory);
  }
  merger.run(Merger::Phase::SavingLaunches);
  merger.run(Merger::Phase::Free);
  batchListOps(partition);
  storeUpdatesOnce(fusion, partition);

  std::vector<Segment> segments;
  bool follows_generated = false;
  for (const int number : executionOrder(partition)) {
    const Group& group = partition[number];
    if (group.evaluated != nullptr && isElidedCopy(*group.evaluated)) {
      continue;
    }
    if (group.evaluated != nullptr) {
      segments.push_back({{group.inputs, {group.evaluated}, group.roots}, std::nullopt, group.reason});
      follows_generated &= group.evaluated->isView();
    } else if (Region region = partition.regionOf({number}); !region.outputs.empty()) {
      std::variant<KernelPlan, Refusal> plan = planKernel(region, options, oracle, follows_generated);
      NVF_ASSERT(std::holds_alternative<KernelPlan>(plan), "a segment that was accepted ",
                 std::get<Refusal>(plan).reason);
      segments.push_back({std::move(region), std::get<KernelPlan>(std::move(plan)), group.reason});
      follows_generated = true;
    }
  }
  return segments;
}

}  // namespace nvf

#include "codegen/elements/indexer.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <numeric>
#include <ranges>

#include "errors.h"

namespace nvf {

Sym Indexer::variable(const std::string& name, const Sym& extent) {
  depths_[name] = code_->depth();
  return Sym::index(name, extent);
}

Sym Indexer::openLoop(const std::string& name, const Sym& extent, int unroll) {
  if (extent.range().max <= 1 && extent.range().min >= 1) {
    code_->open();
    return 0;
  }
  const std::string header = concat("Index ", name, " = 0; ", name, " < ", print(extent).text, "; ++", name);
  code_->open({.kind = Statement::Kind::Loop, .text = header, .unroll = unroll});
  return variable(name, extent);
}

void Indexer::setLanes(int64_t lanes) {
  lanes_ = lanes;
  lane_ = Sym::index("lane", lanes);
  depths_["lane"] = Value::kPerLane;
}

void Indexer::openLaneLoop() {
  openLoop("lane", lanes_);
  setLanes(lanes_);
}

bool Indexer::variesByLane(const Node& node) const {
  for (int axis = 0; axis < std::ssize(coordinates_) && lanes_ > 1; ++axis) {
    if ((node.axes & axisBit(axis)) != 0 && coordinates_[axis].dependsOn(lane_)) {
      return true;
    }
  }
  return false;
}

Sym Indexer::variable(const std::string& name, const Sym& extent, const Sym& reach) {
  reaches_[name] = magnitudeBound(reach, reaches_);
  return variable(name, extent);
}

void Indexer::place(const std::vector<int>& axes, const Sym& position) {
  Shape extents;
  for (const int axis : axes) {
    extents.push_back(graph_->extents[axis]);
  }
  const Coordinates point = delinearize(position, extents);
  for (size_t i = 0; i < axes.size(); ++i) {
    coordinates_[axes[i]] = point[i];
  }
}

void Indexer::setLoaded(NodeId node, const Value& value) {
  code_->remember(concat("loaded ", node), value, value.depth);
}

Value Indexer::loaded(NodeId node) const {
  const Value* value = code_->recall(concat("loaded ", node));
  NVF_ASSERT(value != nullptr, "an address is printed before the index that it loads");
  return *value;
}

Sym Indexer::resolve(const Sym& value) {
  return separateLane(value.mapIndices([&](const AtomPtr& variable) {
    const bool of_space = variable->slot >= 0 && !ElementGraph::loadedBy(*variable);
    return of_space ? coordinates_[variable->slot] : Sym(variable);
  }));
}

std::vector<Sym> Indexer::resolve(const Condition& condition) {
  std::vector<Sym> clauses;
  for (const Sym& original : condition.clauses()) {
    Sym clause = resolve(original);
    // A seam that falls between two vectors is the same for all lanes.
    const int64_t slope = laneStride(clause).value_or(0);
    if (slope != 0 && kernel_->oracle.isMultiple(clause - lane_ * slope + (slope < 0 ? 1 : 0), lanes_)) {
      clause = clause - lane_ * slope;
    }
    if (!provablyNonNegative(clause)) {
      clauses.push_back(clause);
    }
  }
  return clauses;
}

// The simplifier takes the lane out of (8 * v + lane) // size if the size is a constant. If it is
// dynamic, that needs a guard.
Sym Indexer::separateLane(const Sym& value) {
  if (!value.dependsOn(lane_)) {
    return value;
  }
  return value.mapAtoms([&](const AtomPtr& atom) {
    if (atom->kind == Atom::Kind::Min || atom->kind == Atom::Kind::Max) {
      return Sym(atom).dependsOn(lane_) ? atom->rebuild(separateLane(atom->left), separateLane(atom->right))
                                        : Sym(atom);
    }
    if (atom->isVariable() || !atom->left.dependsOn(lane_)) {
      return Sym(atom);
    }
    const Sym dividend = separateLane(atom->left);
    const Sym base = dividend - lane_;
    if (base.dependsOn(lane_) || !kernel_->oracle.isMultiple(atom->right, lanes_) ||
        !kernel_->oracle.isMultiple(base, lanes_)) {
      return atom->rebuild(dividend, atom->right);
    }
    return atom->rebuild(base, atom->right) + (atom->kind == Atom::Kind::Mod ? lane_ : 0);
  });
}

bool Indexer::variesByLane(const Sym& value) {
  bool varies = value.dependsOn(lane_);
  value.forEachVariable([&](const Atom& variable) {
    if (const std::optional<NodeId> node = ElementGraph::loadedBy(variable)) {
      varies = varies || loaded(*node).depth == Value::kPerLane;
    }
  });
  return varies;
}

std::optional<int64_t> Indexer::laneStride(const Sym& value) {
  for (const int64_t stride : {0, 1, -1}) {
    if (!variesByLane(value - lane_ * stride)) {
      return stride;
    }
  }
  return std::nullopt;
}

int64_t Indexer::alignmentOf(const TensorView& tensor, const Sym& offset, int64_t lanes) {
  const int64_t element = sizeOf(tensor.dtype());
  const int64_t wanted = std::min({kVectorBytes, lanes * element, tensor.layout.alignment});
  if (kernel_->oracle.isMultiple(offset, std::max<int64_t>(wanted / element, 1))) {
    return std::max(wanted, element);
  }
  int64_t elements = offset.constantTerm();
  for (const Term& term : offset.terms()) {
    elements = std::gcd(elements, term.coefficient);
  }
  return std::max(std::gcd(wanted, elements * element), element);
}

LaneAccess Indexer::analyze(const TensorView& tensor, const Sym& offset, const Condition& condition) {
  LaneAccess scattered{LaneAccess::Kind::Scattered, resolve(offset), sizeOf(tensor.dtype()),
                       resolve(condition)};
  const std::optional<int64_t> stride = laneStride(scattered.offset);
  if (stride == 0 &&
      std::ranges::none_of(scattered.clauses, [&](const Sym& clause) { return variesByLane(clause); })) {
    scattered.kind = LaneAccess::Kind::Uniform;
  }
  if (stride != 1) {
    return scattered;
  }

  LaneAccess access{LaneAccess::Kind::Consecutive, scattered.offset - lane_};
  access.alignment = alignmentOf(tensor, access.offset, lanes_);
  for (const Sym& clause : scattered.clauses) {
    const std::optional<int64_t> slope = laneStride(clause);
    if (!slope) {
      return scattered;
    }
    const Sym at_first = clause - lane_ * *slope;
    if (*slope == 0) {
      access.clauses.push_back(clause);
      continue;
    }
    const auto [first, end] = access.live_lanes.value_or(std::pair<Sym, Sym>(0, lanes_));
    access.live_lanes =
        *slope > 0 ? std::pair(max(first, -at_first), end) : std::pair(first, min(end, at_first + 1));
  }
  return access;
}

std::optional<SharedRun> Indexer::sharedRun(const TensorView& tensor, const LaneAccess& access) {
  if (access.kind != LaneAccess::Kind::Scattered || !access.clauses.empty()) {
    return std::nullopt;
  }
  for (int64_t length = lanes_ / 2; length > 1; length /= 2) {
    const Sym place = floorDiv(lane_, lanes_ / length);
    if (const Sym offset = access.offset - place; !variesByLane(offset)) {
      const int64_t alignment = alignmentOf(tensor, offset, length);
      const bool aligned = alignment >= std::min(kVectorBytes, length * sizeOf(tensor.dtype()));
      return aligned ? std::optional(SharedRun{offset, length, alignment}) : std::nullopt;
    }
  }
  return std::nullopt;
}

std::optional<LaneWindow> Indexer::window(const TensorView& tensor, const LaneAccess& access) {
  constexpr int64_t kMostBlocks = 4;
  const int64_t block = std::min(kVectorBytes / sizeOf(tensor.dtype()), lanes_);
  if (access.kind != LaneAccess::Kind::Scattered || !fillsWholeBlocks(tensor)) {
    return std::nullopt;
  }
  const Sym first = access.offset.substitute(lane_, 0);
  LaneWindow window{first - first.constantTerm(), block * sizeOf(tensor.dtype())};
  std::map<int64_t, int64_t> places;  // By live lane.
  for (int64_t lane = 0; lane < lanes_; ++lane) {
    bool is_live = true;
    for (const Sym& clause : access.clauses) {
      const Sym own = clause.substitute(lane_, lane);
      is_live &= !provablyNonNegative(-own - 1);
    }
    const std::optional<int64_t> place = (access.offset.substitute(lane_, lane) - window.offset).constant();
    const auto may_fail = [&](const Sym& clause) {
      return variesByLane(clause) && !provablyNonNegative(clause.substitute(lane_, lane));
    };
    if (is_live && (!place || std::ranges::any_of(access.clauses, may_fail))) {
      return std::nullopt;
    }
    if (is_live) {
      places[lane] = *place;
    }
  }
  if (places.empty() || variesByLane(window.offset)) {
    return std::nullopt;
  }
  const auto [least, greatest] = std::ranges::minmax(std::views::values(places));
  const int64_t start = least - (least % block + block) % block;
  const int64_t blocks = (greatest - start) / block + 1;
  if (blocks > std::min(kMostBlocks, std::ssize(places) / 2) ||
      alignmentOf(tensor, window.offset, block) < window.alignment) {
    return std::nullopt;
  }
  window.offset += start;
  window.length = blocks * block;
  for (int64_t lane = 0; lane < lanes_; ++lane) {
    window.places.push_back(places.contains(lane) ? places[lane] - start : -1);
  }
  std::ranges::copy_if(access.clauses, std::back_inserter(window.clauses),
                       [&](const Sym& clause) { return !variesByLane(clause); });
  return window;
}

Value Indexer::print(const Sym& value) {
  if (!kernel_->wide &&
      kernel_->oracle.atLeast(magnitudeBound(value, reaches_), std::numeric_limits<int32_t>::max())) {
    throw NeedsWideIndices{};
  }
  struct Summand {
    bool negative;
    Value value;
  };
  std::vector<Summand> summands;
  for (const auto& [varying, fixed] : groupByIndex(value)) {
    const bool negative = fixed.range().max < 0;
    const Sym scale = negative ? -fixed : fixed;
    std::vector<std::string> factors;
    int depth = 0;
    for (const Term& term : varying.terms()) {
      for (const AtomPtr& atom : term.factors) {
        const Value factor = printAtom(*atom);
        factors.push_back(factor.text);
        depth = std::max(depth, factor.depth);
      }
    }
    if (scale != 1 || factors.empty()) {
      factors.push_back(scale.isConstant() ? scale.toString() : kernel_->signature.size(scale));
    }
    summands.push_back({negative, {join(factors, " * "), depth}});
  }
  // Outer loops first, so that the compiler can hoist their part of the sum.
  std::ranges::stable_sort(summands, {}, [](const Summand& summand) { return summand.value.depth; });
  Value sum;
  for (const auto& [negative, part] : summands) {
    sum.text += concat(sum.text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + "), part.text);
    sum.depth = part.depth;
  }
  return summands.empty() ? Value{"0"} : sum;
}

Value Indexer::printAtom(const Atom& atom) {
  if (const std::optional<NodeId> node = ElementGraph::loadedBy(atom)) {
    return loaded(*node);
  }
  if (atom.kind == Atom::Kind::Index) {
    NVF_ASSERT(depths_.contains(atom.name), "the index ", atom.name, " is not bound");
    return {atom.name, depths_.at(atom.name)};
  }
  if (atom.kind == Atom::Kind::FloorDiv || atom.kind == Atom::Kind::Mod) {
    return code_->define("Index", "i", printDivision(atom));
  }
  const Value left = print(atom.left);
  const Value right = print(atom.right);
  const char* function = atom.kind == Atom::Kind::Min ? "minimum" : "maximum";
  return code_->define(
      "Index", "i",
      {concat(function, "<Index>(", left.text, ", ", right.text, ")"), std::max(left.depth, right.depth)});
}

// Threads past the end still compute indices, and their arithmetic must not overflow either.
bool Indexer::movesWhenIdle(const Sym& value, int direction) const {
  return std::ranges::any_of(value.terms(), [&](const Term& term) {
    const int own = term.coefficient > 0 ? direction : -direction;
    return std::ranges::any_of(term.factors, [&](const AtomPtr& atom) {
      return atom->isVariable() ? own > 0 && reaches_.contains(atom->name)
                                : atom->kind != Atom::Kind::Mod &&
                                      (movesWhenIdle(atom->left, own) || movesWhenIdle(atom->right, own));
    });
  });
}

Value Indexer::printDivision(const Atom& atom) {
  const Value dividend = print(atom.left);
  const bool remainder = atom.kind == Atom::Kind::Mod;
  const std::optional<int64_t> constant = atom.right.constant();
  if (constant && std::has_single_bit(static_cast<uint64_t>(*constant))) {
    const std::string operation = remainder
                                      ? concat(" & ", *constant - 1)
                                      : concat(" >> ", std::countr_zero(static_cast<uint64_t>(*constant)));
    return {parenthesized(dividend.text) + operation, dividend.depth};
  }
  const std::string divisor =
      constant || kernel_->wide ? print(atom.right).text : kernel_->signature.divisor(atom.right);
  const char* function =
      provablyNonNegative(atom.left) && !movesWhenIdle(atom.left, -1) ? "quotient" : "signedQuotient";
  Value quotient{concat(function, "(Index(", dividend.text, "), ", divisor, ")"), dividend.depth};
  if (!remainder) {
    return quotient;
  }
  return {
      concat(dividend.text, " - ", code_->define("Index", "i", quotient).text, " * ", print(atom.right).text),
      dividend.depth};
}

Value Indexer::printClauses(const std::vector<Sym>& clauses) {
  Value all;
  for (const Sym& clause : clauses) {
    const Value value = print(clause);
    all = {concat(all.text, all.text.empty() ? "" : " && ", value.text, " >= 0"),
           std::max(all.depth, value.depth)};
  }
  return all;
}

int Indexer::depthOfVector(const Sym& value) const {
  int depth = 0;
  value.forEachVariable([&](const Atom& variable) {
    if (const std::optional<NodeId> node = ElementGraph::loadedBy(variable)) {
      depth = std::max(depth, loaded(*node).depth);
    } else if (variable.kind == Atom::Kind::Index && variable.name != "lane") {
      depth = std::max(depth, depths_.at(variable.name));
    }
  });
  return depth;
}

Value Indexer::printValidity(const std::vector<Sym>& clauses, int depth) {
  const Value tested = printClauses(clauses);
  std::vector<std::string> all = code_->predicates(std::max(depth, tested.depth));
  if (!tested.text.empty()) {
    all.push_back(tested.text);
  }
  return {join(all, " && "), std::max(depth, tested.depth)};
}

}  // namespace nvf

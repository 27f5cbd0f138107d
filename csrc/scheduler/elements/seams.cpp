#include "scheduler/elements/seams.h"

#include <algorithm>
#include <set>

#include "scheduler/elements/puller.h"

namespace nvf {
namespace {

// With both ends. Empty for a dynamic extent.
std::vector<int64_t> seamsAlong(const ElementGraph& graph, int axis) {
  const std::optional<int64_t> extent = graph.extents[axis].constant();
  if (!extent) {
    return {};
  }
  std::set<int64_t> seams{0, *extent};
  for (const Node& node : graph.nodes) {
    for (const Sym& clause : node.condition.clauses()) {
      if (const auto start = (graph.coordinates[axis] - clause).constant()) {
        seams.insert(std::clamp<int64_t>(*start, 0, *extent));
      } else if (const auto last = (graph.coordinates[axis] + clause).constant()) {
        seams.insert(std::clamp<int64_t>(*last + 1, 0, *extent));
      }
    }
  }
  return {seams.begin(), seams.end()};
}

// On average, in the first output's memory.
bool piecesAreWide(const ElementGraph& graph, int axis, int64_t pieces) {
  constexpr int64_t kFewestElements = 512;
  const Sym& offset = graph.stores.front().offset;
  const Sym stride =
      offset.substitute(graph.coordinates[axis], 1) - offset.substitute(graph.coordinates[axis], 0);
  return (stride * graph.extents[axis]).range().min >= pieces * kFewestElements;
}

ElementGraph piece(const Region& region, const ElementGraph& whole, const std::vector<StoredPoint>& stored,
                   int axis, int64_t start, int64_t end) {
  Shape extents = whole.extents;
  extents[axis] = end - start;
  Puller puller(region, extents, 0);
  const Sym position = puller.graph().coordinates[axis] + start;
  for (auto [output, point] : stored) {
    for (Sym& coordinate : point) {
      coordinate = coordinate.substitute(whole.coordinates[axis], position);
    }
    puller.addStore(output, Level::Element, point);
  }
  return std::move(puller).finish();
}

}  // namespace

std::vector<ElementGraph> piecesBetweenSeams(const Region& region, const ElementGraph& whole,
                                             const std::vector<StoredPoint>& stored) {
  std::vector<ElementGraph> pieces;
  for (int axis = 0; axis < std::ssize(whole.extents) && pieces.empty(); ++axis) {
    const std::vector<int64_t> seams = seamsAlong(whole, axis);
    if (seams.size() > 2 && piecesAreWide(whole, axis, std::ssize(seams) - 1)) {
      for (size_t i = 1; i < seams.size(); ++i) {
        pieces.push_back(piece(region, whole, stored, axis, seams[i - 1], seams[i]));
      }
    }
  }
  return pieces;
}

bool isLongCat(const Expr& expr, const SizeOracle& oracle, const std::vector<TensorView*>& inputs) {
  constexpr size_t kMostTestedPieces = 16;
  constexpr int64_t kFewestElements = int64_t{1} << 17;  // Fewer take one wave of blocks even so.
  const auto is_overlay = [&](Val* value) {
    const TensorView* tensor = value->asTensor();
    return tensor != nullptr && tensor->definition() != nullptr && tensor->definition()->is<Overlay>() &&
           std::ranges::count(inputs, tensor) == 0;
  };
  if (!expr.is<Overlay>() || !is_overlay(expr.inputs()[0]) || expr.inputs()[1]->asTensor() == nullptr ||
      oracle.estimate(expr.output()->numel()) < kFewestElements) {
    return false;
  }
  std::vector<const Expr*> overlays{&expr};
  for (size_t next = 0; next < overlays.size() && overlays.size() <= kMostTestedPieces; ++next) {
    for (Val* operand : overlays[next]->inputs()) {
      if (is_overlay(operand)) {
        overlays.push_back(operand->asTensor()->definition());
      }
    }
  }
  return overlays.size() > kMostTestedPieces;
}

bool hasLongCat(const Region& region, const SizeOracle& oracle) {
  return std::ranges::any_of(region.exprs,
                             [&](const Expr* expr) { return isLongCat(*expr, oracle, region.inputs); });
}

}  // namespace nvf

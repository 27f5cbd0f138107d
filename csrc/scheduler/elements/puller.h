// Builds an element graph by pulling each stored value back through the index maps of the ops behind it.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "scheduler/elements/element_graph.h"
#include "scheduler/elements/region.h"

namespace nvf {

// For a scatter its source, else the tensor itself: what a store of `output` has one value for each of.
TensorView* storedElements(TensorView* output);

// Whether coordinates have grown too much to work with. Each reshape that does not undo the last uses its
// position twice, in a quotient and a remainder, so a chain of them doubles their length at each link. A
// chain of repeats and strided slices doubles their coefficients.
bool isUnwieldy(const Coordinates& point);

class Puller {
 public:
  // An element that is wanted wherever `condition` holds, by a value of `level`.
  struct Request {
    TensorView* tensor;
    Coordinates point;
    Condition condition;
    bool for_column;

    bool operator==(const Request&) const = default;
  };

  // An element that a skeleton computes itself: its place along the row, and the values that it is made from.
  struct Leaf {
    Sym column;
    std::vector<NodeId> operands;
    Condition condition;  // Elsewhere its place may be out of range.
  };
  // Describes such an element, or refuses it. Nothing for any other.
  using Leaves = std::function<std::optional<Leaf>(Puller&, const Request&)>;

  Puller(const Region& region, const Shape& extents, AxisSet columns, Leaves leaves = nullptr);

  // The space of a WindowReduce: its result's axes, and the position in the window after the reduced one.
  Puller(const Region& region, const Expr& window_reduction);

  const ElementGraph& graph() const { return graph_; }
  // A reduction may then take only the start of each row, as of a product that was padded.
  void allowShortRows() { allows_short_rows_ = true; }
  void groupRows(AxisSet groups) { graph_.groups = groups; }
  NodeId pull(const Request& request);
  // `point`, an element of storedElements(output), must be one-to-one with the space at that level, or
  // with the first `length` elements of each row.
  void addStore(TensorView* output, Level level, const Coordinates& point,
                const std::optional<Sym>& length = std::nullopt);
  // `terms` has the space's shape.
  void handOver(TensorView* terms) { graph_.term = pull({terms, graph_.coordinates, {}, false}); }
  ElementGraph finish() &&;

 private:
  struct RequestHash {
    size_t operator()(const Request& request) const;
  };

  NodeId pullOperand(Val* operand, Request request, DataType dtype, bool wide_scalars = false);
  NodeId compute(const Expr& expr, const Request& request);
  NodeId load(const Request& request);
  NodeId pullPointwise(const Expr& expr, const Request& request);
  NodeId pullOverlay(const Expr& expr, const Request& request);
  NodeId pullReduced(const Expr& expr, const Request& request);
  NodeId pullWindowReduced(const Expr& expr, const Request& request);
  NodeId pullSearched(const Expr& expr, const Request& request);
  NodeId reduced(const Reduction& wanted, const Expr& expr, const TensorView* result);
  // The table element that a point names. Adds the bounds checks that it needs to `checks`.
  Coordinates address(const Expr& expr, const Addressing& addressing, const Request& request,
                      std::vector<NodeId>& checks);
  // An integer value as a function of the coordinates, if it is one of at most `budget` nodes.
  std::optional<Sym> asIndex(NodeId id, int& budget) const;
  // Such a value as a Position, which takes 32 bits where they suffice. Any other as it is.
  NodeId narrowed(NodeId id);

  NodeId after(NodeId value, std::vector<NodeId> checks);
  NodeId convert(NodeId value, DataType dtype);
  NodeId intern(Node node);

  ElementGraph graph_;
  Leaves leaves_;
  std::unordered_set<const TensorView*> inputs_;
  std::unordered_map<Request, NodeId, RequestHash> pulled_;
  std::unordered_multimap<size_t, NodeId> interned_;
  size_t budget_;
  bool allows_short_rows_ = false;
  TensorView* last_computed_ = nullptr;  // On the way to the present request, views aside.
};

}  // namespace nvf

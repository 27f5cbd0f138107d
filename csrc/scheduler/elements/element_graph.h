// What one point of a kernel's iteration space computes, as scalar operations.
//
// All movement ops have been folded into the addresses of the loads, so any of them can share a kernel.
// The graph knows nothing of threads: its indices are the coordinates of the space.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/coordinates.h"

namespace nvf {

using NodeId = int;
using AxisSet = uint64_t;  // One bit for each axis of the space.

inline AxisSet axisBit(int axis) {
  return AxisSet{1} << static_cast<unsigned>(axis);
}
inline AxisSet axisBits(const std::vector<int>& axes) {
  AxisSet bits = 0;
  for (const int axis : axes) {
    bits |= axisBit(axis);
  }
  return bits;
}

// The space's reduced axes are its columns, and the others its rows. A value belongs to one element,
// to a whole row, or to a whole column.
enum class Level { Element, Row, Column };

struct Node {
  enum class Kind {
    Host,       // A number or host scalar `source`.
    Load,       // From the tensor `source` at `index`; zero unless `condition`.
    Position,   // The value of `index`.
    Checked,    // Operand 0 as a coordinate below `index`. Addresses refer to it by loadedIndex.
    After,      // Operand 0, once the other operands have been checked.
    Select,     // Operand 0 where `condition`, else operand 1.
    Cast,       // Of operand 0.
    Bitcast,    // Likewise.
    Pointwise,  // `expr`'s op.
    Random,     // `expr`'s element at `index`.
    Reduced,    // Result `result` of reduction number `reduction`, whose input is operand 0.
    Searched,   // `expr`'s search for operand 0 among the `index` entries of `source`.
    Given,      // A leaf: the skeleton provides result `result` of `expr` at `index` along the row.
  };

  Kind kind;
  DataType dtype;
  std::vector<NodeId> operands;
  Sym index;
  Condition condition;
  Val* source = nullptr;
  const Expr* expr = nullptr;
  int reduction = 0;
  int result = 0;
  bool wrap_negative = false;

  // Derived from the above.
  AxisSet axes = 0;    // Those along which it varies.
  int pass = 0;        // How many passes over the row must come before it.
  bool quick = false;  // It may use approximate functions.

  bool isPointwise(std::string_view name) const { return kind == Kind::Pointwise && expr->isPointwise(name); }
};

struct Reduction {
  Reduce::Kind kind;
  Level level;  // Of its results.
  NodeId input;
  Sym position;               // Of the element among those reduced, for ArgMax and ArgMin.
  std::optional<Sym> length;  // If it takes only so many of a row's elements.
};

struct Store {
  TensorView* tensor;
  Level level;
  NodeId value;
  Sym offset;
  std::optional<Sym> length;  // If it takes only so many of a row's elements, which are neighbours in memory.

  // How a scatter joins the value with what is there, if it does.
  std::optional<Reduce::Kind> combination() const;
};

// In the space of a WindowReduce each window is a group of rows.
struct Windows {
  const Expr* reduction;
  int position;  // The axis along a window.
  NodeId start;  // Both Checked.
  NodeId length;
};

struct ElementGraph {
  static constexpr int kMostAxes = 64;

  Shape extents;
  Coordinates coordinates;  // Index variables whose slots are their axes.
  AxisSet columns = 0;
  AxisSet groups = 0;  // Among the rows' axes. Each group of rows has results of its own for every column.
  std::vector<Node> nodes;  // Operands first.
  std::vector<Reduction> reductions;
  std::vector<Store> stores;
  std::optional<NodeId> term;  // What a skeleton takes from each element.
  std::optional<Windows> windows;

  // The index variable that stands for a Checked node, and back.
  static Sym loadedIndex(NodeId node, const Sym& extent) {
    return Sym::index("t" + std::to_string(node), extent, kMostAxes + node);
  }
  static std::optional<NodeId> loadedBy(const Atom& variable) {
    const bool loaded = variable.kind == Atom::Kind::Index && variable.slot >= kMostAxes;
    return loaded ? std::optional(variable.slot - kMostAxes) : std::nullopt;
  }

  AxisSet rows() const { return ~columns; }
  Sym count(AxisSet axes) const;
  // In row-major order over some axes.
  Sym positionAlong(AxisSet axes) const;
  // The points that are visited: windows are mostly shorter than their axis.
  Sym points() const;
  AxisSet axesOf(const Sym& value) const;
  // The Checked nodes that a node's index and condition use.
  std::vector<NodeId> loadedIndicesOf(const Node& node) const;
  // Whether its address needs no load but those that a whole group shares.
  bool isAddressKnownAhead(const Node& node) const;
  // Which nodes the wanted ones need, by id. What lies behind a reduction, or a node at hand, does not count.
  std::vector<bool> needed(const std::vector<NodeId>& wanted,
                           const std::function<bool(NodeId)>& is_at_hand = nullptr) const;

  // The number that a node is, if converting it has changed no more than float32 would.
  std::optional<double> constantAt(NodeId id) const;

  bool hasReductions(Level level) const;
  std::vector<NodeId> leaves() const;
  // How often the kernel must go over a row, and in which of those passes an element is stored.
  int passes() const;
  int passOf(const Store& store) const;
  std::vector<const Store*> storesOf(Level level, std::optional<int> pass = std::nullopt) const;
  // What a pass, or any, computes for each element: reductions' inputs, stored values and the term.
  std::vector<NodeId> workOf(std::optional<int> pass) const;

  // Marks the results of ops on 16-bit floats, and the steps inside such ops from which only continuous ones
  // lead to the result. Their error hides in its rounding. Float32 arithmetic of the user's is never marked.
  void markQuickNodes();
};

// With the coordinates of `axes` at fixed positions, and loaded indices at 0.
Sym withAxesAt(const Sym& value, AxisSet axes, const std::function<int64_t(int axis)>& position);

}  // namespace nvf

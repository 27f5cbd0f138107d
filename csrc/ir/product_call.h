// A call of a library's matrix product, as the compiler reads it.
#pragma once

#include <optional>

#include "ir/nodes.h"

namespace nvf {

// mm and its relatives, of float32 or 16-bit floats.
bool isProductCall(const Expr* expr);

// One of two matrices, or of batches or groups of them, with a result of 16-bit floats.
struct ProductCall {
  enum class Groups {
    None,
    OfRows,   // [rows, depth] times [groups, depth, columns].
    OfDepth,  // [rows, depth] times [depth, columns] gives [groups, rows, columns].
  };

  static std::optional<ProductCall> of(const Expr& expr);

  const Expr* expr;
  TensorView* left;
  TensorView* right;
  TensorView* addend = nullptr;  // It broadcasts.
  TensorView* ends = nullptr;    // Of the groups.
  Groups groups = Groups::None;
  // Of float8 operands. Each has one element, or is a column or a row.
  struct Scales {
    TensorView* of_rows;
    TensorView* of_columns;
    bool by_tensor;
    bool accumulates_fast;  // In the tensor cores' own precision, which is less than float32's.
  };
  std::optional<Scales> scales;

  // Of the result.
  Sym batches() const { return expr->output()->rank() == 3 ? expr->output()->shape()[0] : 1; }
  const Sym& rows() const { return left->shape()[left->rank() - 2]; }
  const Sym& columns() const { return right->shape().back(); }
  const Sym& depth() const { return left->shape().back(); }
  Sym multiplications() const { return left->numel() * columns(); }
};

}  // namespace nvf

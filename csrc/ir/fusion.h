// A program in the fusion IR. It owns its nodes, and only ever grows: passes build a new one.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "ir/nodes.h"

namespace nvf {

// When the fusion has run, the input `target` holds `value`.
struct Update {
  TensorView* target;
  TensorView* value;
};

// Something that sizes must satisfy for the program to make sense, checked once they are known.
struct Requirement {
  Sym value;
  Range range;
  std::string complaint;
};

class Fusion {
 public:
  Fusion() = default;
  Fusion(const Fusion&) = delete;
  Fusion& operator=(const Fusion&) = delete;

  // A size symbol. It must be an extent of an input, or an integer input, so that calls bind it.
  Sym makeSize(Range range = {.min = 0});
  int sizeCount() const { return size_count_; }

  Scalar* integer(const Sym& value) { return makeScalar(DataType::Int64, value); }
  Scalar* boolean(bool value) { return makeScalar(DataType::Bool, Sym(value ? 1 : 0)); }
  Scalar* real(double value) { return makeScalar(DataType::Double, value); }
  Scalar* makeScalar(DataType dtype, Scalar::Value value);
  TensorView* makeTensor(DataType dtype, TensorDomain domain);
  TensorView* makeTensor(DataType dtype, const Shape& shape);

  // Defines `outputs`, and returns the first, if any.
  TensorView* addExpr(Op op, std::vector<Val*> inputs, std::vector<TensorView*> outputs);
  // Expressions added from now on came from this op of the user's program.
  void setOrigin(std::shared_ptr<const Origin> origin) { origin_ = std::move(origin); }
  int nextRandomDraw() { return random_draws_++; }

  void addInput(Val* input);
  void addOutput(Val* output);
  void addUpdate(TensorView* target, TensorView* value);
  // Throws the complaint at once if it can never hold.
  void require(const Sym& value, Range range, const std::string& complaint);

  const std::vector<Val*>& inputs() const { return inputs_; }
  const std::vector<Val*>& outputs() const { return outputs_; }
  const std::vector<Update>& updates() const { return updates_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }
  int randomDraws() const { return random_draws_; }
  // Whether it views a 16-bit float as another type or the reverse, so that the bits of a NaN are data.
  bool retypesHalves() const { return retypes_halves_; }
  int valCount() const { return static_cast<int>(vals_.size()); }
  // Those that an output, an update or a side effect needs, producers first.
  std::vector<const Expr*> exprs() const;

 private:
  friend class IterDomain;
  friend class RaggedIterDomain;
  friend class Rewriter;

  IterDomain* makeAxis(Sym extent, IterType type);
  IterDomain* ownAxis(std::unique_ptr<IterDomain> axis) { return axes_.emplace_back(std::move(axis)).get(); }
  void addTransform(Transform transform);
  template <typename Node>
  Node* own(std::unique_ptr<Node> node);
  void checkOwned(const Val* val) const;

  std::vector<std::unique_ptr<IterDomain>> axes_;
  std::deque<Transform> transforms_;
  std::vector<std::unique_ptr<Val>> vals_;
  std::deque<Expr> exprs_;

  std::vector<Val*> inputs_;
  std::vector<Val*> outputs_;
  std::vector<Update> updates_;
  std::vector<Requirement> requirements_;
  std::shared_ptr<const Origin> origin_;
  int size_count_ = 0;
  int random_draws_ = 0;
  bool concretized_ = false;
  bool retypes_halves_ = false;
};

}  // namespace nvf

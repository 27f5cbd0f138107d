// Axes, and the transforms that derive one set of axes from another.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "symbolic/sym.h"

namespace nvf {

class Fusion;
class IterDomain;
class RaggedIterDomain;

// Symbolic: whether the extent is 1 is not known until the inputs are. Concretization removes it.
enum class IterType { Iteration, Reduction, Broadcast, Symbolic };

struct Transform {
  enum class Kind { Split, Merge, Resize, Partition };

  Kind kind;
  std::vector<IterDomain*> inputs;   // Outer first.
  std::vector<IterDomain*> outputs;  // Outer first.
  Sym left;                          // What a resize adds at each end; negative to remove.
  Sym right;
};

class IterDomain {
 public:
  virtual ~IterDomain() = default;

  // An axis of no tensor yet. Without a type, it is Broadcast if the extent is 1, else Iteration.
  static IterDomain* create(Fusion& fusion, Sym extent, std::optional<IterType> type = std::nullopt);

  // Returns (outer, inner). Give `outer_extent` where the split is known to be exact.
  static std::pair<IterDomain*, IterDomain*> split(IterDomain* input, const Sym& inner_extent,
                                                   const std::optional<Sym>& outer_extent = std::nullopt);
  static IterDomain* merge(IterDomain* outer, IterDomain* inner);
  // Without a type, the result is Broadcast if its extent is provably 1, Iteration if provably not,
  // and Symbolic otherwise.
  static IterDomain* resize(IterDomain* input, const Sym& left, const Sym& right,
                            std::optional<IterType> type = std::nullopt);

  // An equal axis with no history, as a consumer's root domain holds.
  virtual IterDomain* mirror() const { return create(*fusion_, extent_, type_); }

  Fusion& fusion() const { return *fusion_; }
  const Sym& extent() const { return extent_; }
  IterType type() const { return type_; }
  bool isBroadcast() const { return type_ == IterType::Broadcast; }
  bool isReduction() const { return type_ == IterType::Reduction; }
  const Transform* definition() const { return definition_; }
  virtual RaggedIterDomain* asRagged() { return nullptr; }

 protected:
  IterDomain(Fusion* fusion, Sym extent, IterType type)
      : fusion_(fusion), extent_(std::move(extent)), type_(type) {}

 private:
  friend class Fusion;

  Fusion* fusion_;
  Sym extent_;
  IterType type_;
  const Transform* definition_ = nullptr;
};

// Broadcast, Iteration or Symbolic, by what can be proved of the extent.
IterType iterTypeFor(const Sym& extent);

}  // namespace nvf

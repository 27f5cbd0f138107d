// Symbolic integers: sizes, strides, coordinates and addresses.
//
// A Sym is an immutable polynomial over atoms, in a canonical form, so that equal forms compare equal.
// An atom is a variable, or a floor division, remainder, minimum or maximum that could not be
// simplified away. Constants allocate nothing, so static shapes cost little.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "symbolic/range.h"

namespace nvf {

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient = 1;
  std::vector<AtomPtr> factors;  // Sorted, and never empty inside a Sym.
};

class Sym {
 public:
  Sym(int64_t constant = 0) : constant_(constant) {}  // NOLINT: numbers mix freely with expressions.
  explicit Sym(AtomPtr atom);
  static Sym sum(std::vector<Term> terms, int64_t constant = 0);

  // A value that is fixed for one call of a fusion, and found at `slot` of its size bindings.
  static Sym size(std::string name, int slot, Range range = {.min = 0});
  // A value in [0, extent) that varies within a kernel. `slot` is for its maker to know it by.
  static Sym index(std::string name, Sym extent, int slot = -1);

  int64_t constantTerm() const { return constant_; }
  std::span<const Term> terms() const;
  bool isConstant() const { return terms_ == nullptr; }
  std::optional<int64_t> constant() const { return isConstant() ? std::optional(constant_) : std::nullopt; }
  // The atom, if that is all there is.
  const Atom* atom() const;

  bool hasIndex() const;
  // How many atoms with an index it has when it is written out, which is what working on it costs.
  double indexAtoms() const;
  bool dependsOn(const Sym& variable) const;
  void forEachVariable(const std::function<void(const Atom&)>& visit) const;

  Range range() const;
  int64_t evaluate(std::span<const int64_t> sizes) const;
  size_t hash() const;
  std::string toString() const;

  // Replaces each top-level atom.
  Sym mapAtoms(const std::function<Sym(const AtomPtr&)>& replace) const;
  // Replaces each index variable, however deep, and simplifies.
  Sym mapIndices(const std::function<Sym(const AtomPtr&)>& replace) const;
  Sym substitute(const Sym& index, const Sym& value) const;

  friend bool operator==(const Sym& a, const Sym& b);
  friend Sym operator+(const Sym& a, const Sym& b);
  friend Sym operator*(const Sym& a, const Sym& b);
  friend Sym operator-(const Sym& a) { return a * -1; }
  friend Sym operator-(const Sym& a, const Sym& b) { return a + -b; }
  Sym& operator+=(const Sym& other) { return *this = *this + other; }
  Sym& operator*=(const Sym& other) { return *this = *this * other; }

 private:
  struct Terms;

  int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;
};

struct Atom {
  enum class Kind { Size, Index, FloorDiv, Mod, Min, Max };

  Kind kind;
  std::string name;  // Of a variable.
  int slot = -1;     // Of a variable.
  Sym left;          // An index keeps its extent here.
  Sym right;
  Range range;
  bool has_index = false;
  size_t hash = 0;

  bool isVariable() const { return kind == Kind::Size || kind == Kind::Index; }
  // The same operation on other operands, simplified.
  Sym rebuild(const Sym& new_left, const Sym& new_right) const;
  // Wraps an operation as it stands. For the simplifier.
  static Sym make(Kind kind, Sym left, Sym right, Range range);
};

bool operator==(const Atom& a, const Atom& b);
std::ostream& operator<<(std::ostream& out, const Sym& value);

inline size_t mixHash(size_t seed, size_t value) {
  const size_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15ULL + (seed << 7U);
  return mixed ^ (mixed >> 29U);
}

struct SymHash {
  size_t operator()(const Sym& value) const { return value.hash(); }
};

// Division rounds down, as in Python. The divisor must be positive wherever the result is used.
Sym floorDiv(const Sym& dividend, const Sym& divisor);
Sym mod(const Sym& dividend, const Sym& divisor);
Sym ceilDiv(const Sym& dividend, const Sym& divisor);
std::optional<Sym> exactQuotient(const Sym& dividend, const Sym& divisor);
Sym min(const Sym& a, const Sym& b);
Sym max(const Sym& a, const Sym& b);

// Rejoins quotients with their remainders: 8 * (i // 8) + i % 8 is i.
Sym recombine(const Sym& value);
Sym product(std::span<const Sym> factors);
// The offset of `coordinates` under `strides`, recombined.
Sym dot(std::span<const Sym> coordinates, std::span<const Sym> strides);

// Splits a value by the index-dependent part of each term: (i, 4 * s0), (1, s0 + 3) for 4*s0*i + s0 + 3.
std::vector<std::pair<Sym, Sym>> groupByIndex(const Sym& value);

// At least the magnitude of the value and of any sum of some of its terms, whatever its indices are.
// `reaches` bounds the variables that may pass their extents, by name.
using Reaches = std::map<std::string, Sym>;
Sym magnitudeBound(const Sym& value, const Reaches& reaches = {});

// False means that no proof was found.
bool provablyNonNegative(const Sym& value);
bool provablyWithin(const Sym& value, const Sym& extent);  // 0 <= value < extent.

}  // namespace nvf

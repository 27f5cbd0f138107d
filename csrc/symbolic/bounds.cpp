// Proofs of inequalities. Intervals settle static shapes; dynamic ones need bounds that are
// themselves symbolic, as in i + s0 * j < s0 * s1.
#include <algorithm>

#include "errors.h"
#include "symbolic/sym.h"

namespace nvf {
namespace {

std::optional<Sym> boundOverIndices(const Sym& value, bool upper);
bool nonNegative(const Sym& value, int& relaxations_left);

std::optional<Sym> atomBound(const AtomPtr& atom, bool upper) {
  if (!atom->has_index) {
    return Sym(atom);
  }
  if (upper && (atom->kind == Atom::Kind::Index || atom->kind == Atom::Kind::Mod)) {
    return boundOverIndices((atom->kind == Atom::Kind::Index ? atom->left : atom->right) - 1, true);
  }
  if (upper && atom->kind == Atom::Kind::FloorDiv && !atom->right.hasIndex()) {
    if (const std::optional<Sym> dividend = boundOverIndices(atom->left, true)) {
      return floorDiv(*dividend, atom->right);
    }
  }
  const int64_t end = upper ? atom->range.max : atom->range.min;
  return Range::infinite(end) ? std::nullopt : std::optional<Sym>(end);
}

// A bound that is free of indices. Each term is bounded on its own.
std::optional<Sym> boundOverIndices(const Sym& value, bool upper) {
  if (!value.hasIndex()) {
    return value;
  }
  Sym total;
  for (const auto& [varying, fixed] : groupByIndex(value)) {
    const bool grows = provablyNonNegative(fixed);
    if (varying != 1 && !grows && !provablyNonNegative(-fixed)) {
      return std::nullopt;
    }
    Sym part = fixed;
    for (const Term& term : varying.terms()) {
      for (const AtomPtr& factor : term.factors) {
        const std::optional<Sym> bound = atomBound(factor, upper == grows);
        if (!bound || (term.factors.size() > 1 && factor->range.min < 0)) {
          return std::nullopt;
        }
        part *= *bound;
      }
    }
    total += part;
  }
  return total;
}

// With every atom moved to start at zero, a polynomial with no negative coefficient is not negative.
bool nonNegativeFromLowestSizes(const Sym& value) {
  bool bounded = true;
  const Sym moved = value.mapAtoms([&](const AtomPtr& atom) {
    bounded &= !Range::infinite(atom->range.min);
    return Sym(atom) + (bounded ? atom->range.min : 0);
  });
  return bounded && moved.constantTerm() >= 0 &&
         std::ranges::all_of(moved.terms(), [](const Term& term) { return term.coefficient > 0; });
}

// Replaces one division, remainder, minimum or maximum by something that makes the value no larger.
bool nonNegativeWhenRelaxed(const Sym& value, int& relaxations_left) {
  for (const Term& term : value.terms()) {
    const auto operation =
        std::ranges::find_if(term.factors, [](const auto& atom) { return !atom->isVariable(); });
    if (operation == term.factors.end()) {
      continue;
    }
    const Atom& atom = **operation;
    Term others = term;
    others.factors.erase(others.factors.begin() + (operation - term.factors.begin()));
    const Sym scale = Sym::sum({others});
    const Sym rest = value - Sym::sum({term});
    const bool grows = scale.range().min >= 0;
    if (!grows && scale.range().max > 0) {
      continue;
    }
    const auto holds_with = [&](const Sym& replacement) {
      return nonNegative(rest + scale * replacement, relaxations_left);
    };
    if (atom.kind == (grows ? Atom::Kind::Max : Atom::Kind::Min)) {
      return holds_with(atom.left) || holds_with(atom.right);
    }
    if (atom.kind == Atom::Kind::Mod && !grows) {
      return holds_with(atom.right - 1);
    }
    if (atom.kind == Atom::Kind::FloorDiv && atom.right.isConstant()) {
      return nonNegative(rest * atom.right + scale * (grows ? atom.left - atom.right + 1 : atom.left),
                         relaxations_left);
    }
  }
  return false;
}

bool nonNegative(const Sym& value, int& relaxations_left) {
  const Range range = value.range();
  if (range.min >= 0 || range.max < 0) {
    return range.min >= 0;
  }
  if (value.hasIndex()) {
    bool dynamic = false;
    value.forEachVariable(
        [&](const Atom& atom) { dynamic |= atom.kind == Atom::Kind::Size || !atom.left.isConstant(); });
    const std::optional<Sym> lowest = dynamic ? boundOverIndices(value, false) : std::nullopt;
    return lowest && nonNegative(*lowest, relaxations_left);
  }
  if (nonNegativeFromLowestSizes(value)) {
    return true;
  }
  --relaxations_left;
  return relaxations_left >= 0 && nonNegativeWhenRelaxed(value, relaxations_left);
}

Sym magnitudeOf(const AtomPtr& atom, const Reaches& reaches) {
  const auto bound = [&](const Sym& value) { return magnitudeBound(value, reaches); };
  if (!atom->has_index) {
    return atom->range.min >= 0 ? Sym(atom) : max(Sym(atom), -Sym(atom));
  }
  switch (atom->kind) {
    case Atom::Kind::Index:
      return reaches.contains(atom->name) ? reaches.at(atom->name) : bound(atom->left);
    case Atom::Kind::Mod:
      return bound(atom->right);
    case Atom::Kind::FloorDiv:
      return floorDiv(bound(atom->left), atom->right.hasIndex() ? 1 : atom->right) + 1;
    default:
      return (atom->kind == Atom::Kind::Min && atom->range.min >= 0 ? min : max)(bound(atom->left),
                                                                                 bound(atom->right));
  }
}

}  // namespace

Sym magnitudeBound(const Sym& value, const Reaches& reaches) {
  Sym total = std::abs(value.constantTerm());
  for (const Term& term : value.terms()) {
    Sym part = std::abs(term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      part *= magnitudeOf(factor, reaches);
    }
    total += part;
  }
  return total;
}

bool provablyNonNegative(const Sym& value) {
  // Each minimum or maximum doubles the search, and each crop of a dynamic size brings one.
  int relaxations_left = 16;
  try {
    return nonNegative(value, relaxations_left);
  } catch (const Overflow&) {
    return false;
  }
}

bool provablyWithin(const Sym& value, const Sym& extent) {
  return provablyNonNegative(value) && provablyNonNegative(extent - 1 - value);
}

Sym min(const Sym& a, const Sym& b) {
  if (provablyNonNegative(b - a)) {
    return a;
  }
  if (provablyNonNegative(a - b)) {
    return b;
  }
  const Range range{std::min(a.range().min, b.range().min), std::min(a.range().max, b.range().max)};
  return a.hash() < b.hash() ? Atom::make(Atom::Kind::Min, a, b, range)
                             : Atom::make(Atom::Kind::Min, b, a, range);
}

Sym max(const Sym& a, const Sym& b) {
  if (provablyNonNegative(a - b)) {
    return a;
  }
  if (provablyNonNegative(b - a)) {
    return b;
  }
  const int64_t least = std::max(a.range().min, b.range().min);
  const Range range{a == -b ? std::max<int64_t>(least, 0) : least, std::max(a.range().max, b.range().max)};
  return a.hash() < b.hash() ? Atom::make(Atom::Kind::Max, a, b, range)
                             : Atom::make(Atom::Kind::Max, b, a, range);
}

}  // namespace nvf

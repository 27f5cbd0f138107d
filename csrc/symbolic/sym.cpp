// The canonical form, and the operations that need no reasoning about ranges.
#include "symbolic/sym.h"

#include <algorithm>
#include <ostream>

#include "errors.h"

namespace nvf {

struct Sym::Terms {
  std::vector<Term> list;
  size_t hash = 0;
  bool has_index = false;
  double index_atoms = 0;
};

namespace {

bool atomBefore(const AtomPtr& a, const AtomPtr& b) {
  return a->hash < b->hash;
}

bool sameFactors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors, [](const auto& x, const auto& y) { return *x == *y; });
}

int64_t checkedSum(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) {
    throw Overflow(concat("a size does not fit in 64 bits: ", a, " + ", b));
  }
  return result;
}

int64_t checkedProduct(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) {
    throw Overflow(concat("a size does not fit in 64 bits: ", a, " * ", b));
  }
  return result;
}

Sym finishAtom(Atom atom) {
  atom.has_index = atom.kind == Atom::Kind::Index || atom.left.hasIndex() || atom.right.hasIndex();
  atom.hash = mixHash(static_cast<size_t>(atom.kind) + 1, std::hash<std::string>()(atom.name));
  atom.hash = mixHash(mixHash(atom.hash, atom.left.hash()), atom.right.hash());
  return Sym(std::make_shared<const Atom>(std::move(atom)));
}

int64_t evaluateAtom(const Atom& atom, std::span<const int64_t> sizes) {
  NVF_ASSERT(atom.kind != Atom::Kind::Index, "the index ", atom.name, " has no value on the host");
  if (atom.kind == Atom::Kind::Size) {
    return sizes[atom.slot];
  }
  return atom.rebuild(atom.left.evaluate(sizes), atom.right.evaluate(sizes)).constantTerm();
}

// Valid Python, so that a printed definition can be run.
std::string showAtom(const AtomPtr& atom) {
  const auto operand = [](const Sym& value) {
    return value.isConstant() || value.atom() != nullptr ? value.toString() : concat("(", value, ")");
  };
  switch (atom->kind) {
    case Atom::Kind::FloorDiv:
      return concat("(", operand(atom->left), " // ", operand(atom->right), ")");
    case Atom::Kind::Mod:
      return concat("(", operand(atom->left), " % ", operand(atom->right), ")");
    case Atom::Kind::Min:
      return concat("min(", atom->left, ", ", atom->right, ")");
    case Atom::Kind::Max:
      return concat("max(", atom->left, ", ", atom->right, ")");
    default:
      return atom->name;
  }
}

}  // namespace

Sym::Sym(AtomPtr atom) : Sym(sum({Term{.factors = {std::move(atom)}}})) {}

Sym Sym::sum(std::vector<Term> terms, int64_t constant) {
  for (Term& term : terms) {
    std::ranges::sort(term.factors, atomBefore);
  }
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    return std::ranges::lexicographical_compare(a.factors, b.factors, atomBefore);
  });
  Terms merged;
  merged.list.reserve(terms.size());
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checkedSum(constant, term.coefficient);
    } else if (!merged.list.empty() && sameFactors(merged.list.back(), term)) {
      merged.list.back().coefficient = checkedSum(merged.list.back().coefficient, term.coefficient);
    } else {
      merged.list.push_back(std::move(term));
    }
  }
  std::erase_if(merged.list, [](const Term& term) { return term.coefficient == 0; });
  for (const Term& term : merged.list) {
    merged.hash = mixHash(merged.hash, term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      merged.hash = mixHash(merged.hash, factor->hash);
      merged.has_index |= factor->has_index;
      merged.index_atoms +=
          factor->has_index ? 1 + factor->left.indexAtoms() + factor->right.indexAtoms() : 0;
    }
  }
  Sym result(constant);
  if (!merged.list.empty()) {
    result.terms_ = std::make_shared<const Terms>(std::move(merged));
  }
  return result;
}

Sym Sym::size(std::string name, int slot, Range range) {
  return finishAtom({.kind = Atom::Kind::Size, .name = std::move(name), .slot = slot, .range = range});
}

Sym Sym::index(std::string name, Sym extent, int slot) {
  const Range range{0, (extent - 1).range().max};
  if (range.max <= 0) {
    return 0;
  }
  return finishAtom({.kind = Atom::Kind::Index,
                     .name = std::move(name),
                     .slot = slot,
                     .left = std::move(extent),
                     .range = range});
}

Sym Atom::make(Kind kind, Sym left, Sym right, Range range) {
  if (range.min == range.max) {
    return range.min;
  }
  return finishAtom({.kind = kind, .left = std::move(left), .right = std::move(right), .range = range});
}

Sym Atom::rebuild(const Sym& new_left, const Sym& new_right) const {
  switch (kind) {
    case Kind::FloorDiv:
      return floorDiv(new_left, new_right);
    case Kind::Mod:
      return mod(new_left, new_right);
    case Kind::Min:
      return min(new_left, new_right);
    case Kind::Max:
      return max(new_left, new_right);
    default:
      NVF_FAIL("the variable ", name, " has no operands");
  }
}

std::span<const Term> Sym::terms() const {
  return terms_ ? std::span<const Term>(terms_->list) : std::span<const Term>();
}

const Atom* Sym::atom() const {
  const bool alone = constant_ == 0 && terms().size() == 1 && terms()[0].coefficient == 1;
  return alone && terms()[0].factors.size() == 1 ? terms()[0].factors[0].get() : nullptr;
}

bool Sym::hasIndex() const {
  return terms_ && terms_->has_index;
}

double Sym::indexAtoms() const {
  return terms_ ? terms_->index_atoms : 0;
}

void Sym::forEachVariable(const std::function<void(const Atom&)>& visit) const {
  for (const Term& term : terms()) {
    for (const AtomPtr& factor : term.factors) {
      if (factor->isVariable()) {
        visit(*factor);
      } else {
        factor->left.forEachVariable(visit);
        factor->right.forEachVariable(visit);
      }
    }
  }
}

bool Sym::dependsOn(const Sym& variable) const {
  bool found = false;
  if (const Atom* wanted = variable.atom()) {
    forEachVariable([&](const Atom& atom) { found |= atom == *wanted; });
  }
  return found;
}

Range Sym::range() const {
  Range total{constant_, constant_};
  for (const Term& term : terms()) {
    Range part{term.coefficient, term.coefficient};
    for (const AtomPtr& factor : term.factors) {
      part = part * factor->range;
    }
    total = total + part;
  }
  return total;
}

int64_t Sym::evaluate(std::span<const int64_t> sizes) const {
  int64_t total = constant_;
  for (const Term& term : terms()) {
    int64_t part = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      part = checkedProduct(part, evaluateAtom(*factor, sizes));
    }
    total = checkedSum(total, part);
  }
  return total;
}

size_t Sym::hash() const {
  return mixHash(terms_ ? terms_->hash : 0, constant_);
}

std::string Sym::toString() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    text += coefficient < 0 ? (text.empty() ? "-" : " - ") : (text.empty() ? "" : " + ");
    const uint64_t magnitude = coefficient < 0 ? -static_cast<uint64_t>(coefficient) : coefficient;
    text += factors.empty()  ? concat(magnitude)
            : magnitude == 1 ? factors
                             : concat(magnitude, " * ", factors);
  };
  for (const Term& term : terms()) {
    append(term.coefficient, join(term.factors, " * ", showAtom));
  }
  if (constant_ != 0 || text.empty()) {
    append(constant_, "");
  }
  return text;
}

Sym Sym::mapAtoms(const std::function<Sym(const AtomPtr&)>& replace) const {
  std::vector<Term> replaced;
  int64_t constant = constant_;
  for (const Term& term : terms()) {
    Sym part = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      part *= replace(factor);
    }
    replaced.insert(replaced.end(), part.terms().begin(), part.terms().end());
    constant = checkedSum(constant, part.constant_);
  }
  return replaced.empty() ? constant : sum(std::move(replaced), constant);
}

Sym Sym::mapIndices(const std::function<Sym(const AtomPtr&)>& replace) const {
  if (!hasIndex()) {
    return *this;
  }
  return recombine(mapAtoms([&](const AtomPtr& atom) {
    if (!atom->has_index) {
      return Sym(atom);
    }
    return atom->isVariable()
               ? replace(atom)
               : atom->rebuild(atom->left.mapIndices(replace), atom->right.mapIndices(replace));
  }));
}

Sym Sym::substitute(const Sym& index, const Sym& value) const {
  if (!dependsOn(index)) {
    return *this;
  }
  return mapIndices([&](const AtomPtr& atom) { return *atom == *index.atom() ? value : Sym(atom); });
}

bool operator==(const Atom& a, const Atom& b) {
  return &a == &b ||
         (a.hash == b.hash && a.kind == b.kind && a.name == b.name && a.left == b.left && a.right == b.right);
}

bool operator==(const Sym& a, const Sym& b) {
  const auto same = [](const Term& x, const Term& y) {
    return x.coefficient == y.coefficient && sameFactors(x, y);
  };
  return a.constant_ == b.constant_ &&
         (a.terms_ == b.terms_ || (a.hash() == b.hash() && std::ranges::equal(a.terms(), b.terms(), same)));
}

Sym operator+(const Sym& a, const Sym& b) {
  const int64_t constant = checkedSum(a.constant_, b.constant_);
  if (a.isConstant() || b.isConstant()) {
    Sym result = a.isConstant() ? b : a;
    result.constant_ = constant;
    return result;
  }
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  terms.insert(terms.end(), a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Sym::sum(std::move(terms), constant);
}

Sym operator*(const Sym& a, const Sym& b) {
  const int64_t constant = checkedProduct(a.constant_, b.constant_);
  if ((a.isConstant() && b.isConstant()) || a == 0 || b == 0) {
    return constant;
  }
  if (a == 1 || b == 1) {
    return a == 1 ? b : a;
  }
  std::vector<Term> terms;
  const auto scale = [&](const Sym& value, int64_t by) {
    for (const Term& term : by == 0 ? std::span<const Term>() : value.terms()) {
      terms.push_back({checkedProduct(term.coefficient, by), term.factors});
    }
  };
  scale(a, b.constant_);
  scale(b, a.constant_);
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& both = terms.emplace_back(Term{checkedProduct(x.coefficient, y.coefficient), x.factors});
      both.factors.insert(both.factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return Sym::sum(std::move(terms), constant);
}

std::ostream& operator<<(std::ostream& out, const Sym& value) {
  return out << value.toString();
}

Sym product(std::span<const Sym> factors) {
  Sym result = 1;
  for (const Sym& factor : factors) {
    result *= factor;
  }
  return result;
}

Sym dot(std::span<const Sym> coordinates, std::span<const Sym> strides) {
  NVF_ASSERT(coordinates.size() == strides.size(), coordinates.size(), " coordinates for ", strides.size(),
             " strides");
  Sym offset;
  for (size_t i = 0; i < coordinates.size(); ++i) {
    offset += coordinates[i] * strides[i];
  }
  return recombine(offset);
}

std::vector<std::pair<Sym, Sym>> groupByIndex(const Sym& value) {
  std::vector<std::pair<Sym, Sym>> groups;
  const auto add = [&](const Sym& varying, const Sym& fixed) {
    const auto found = std::ranges::find(groups, varying, &std::pair<Sym, Sym>::first);
    if (found == groups.end()) {
      groups.emplace_back(varying, fixed);
    } else {
      found->second += fixed;
    }
  };
  for (const Term& term : value.terms()) {
    Term varying;
    Term fixed{.coefficient = term.coefficient};
    for (const AtomPtr& factor : term.factors) {
      (factor->has_index ? varying : fixed).factors.push_back(factor);
    }
    add(Sym::sum({varying}), fixed.factors.empty() ? Sym(fixed.coefficient) : Sym::sum({fixed}));
  }
  if (value.constantTerm() != 0) {
    add(1, value.constantTerm());
  }
  return groups;
}

}  // namespace nvf

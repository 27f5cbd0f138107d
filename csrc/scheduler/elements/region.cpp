#include "scheduler/elements/region.h"

#include <algorithm>
#include <unordered_set>

namespace nvf {

Region Region::behind(std::vector<TensorView*> outputs,
                      const std::function<bool(const TensorView*)>& is_input) {
  Region region{.outputs = std::move(outputs)};
  std::unordered_set<const void*> seen;
  const auto include = [&](const Expr* expr) {
    if (seen.insert(expr).second) {
      region.exprs.push_back(expr);
    }
  };
  for (const TensorView* output : region.outputs) {
    include(output->definition());
  }
  for (size_t next = 0; next < region.exprs.size(); ++next) {
    for (TensorView* input : region.exprs[next]->tensorInputs()) {
      if (input->definition() != nullptr && !is_input(input)) {
        include(input->definition());
      } else if (seen.insert(input).second) {
        region.inputs.push_back(input);
      }
    }
  }
  std::ranges::sort(region.exprs, {}, &Expr::position);
  return region;
}

std::pair<Region, Region> Region::partAt(const std::function<bool(const Expr*)>& is_chosen) const {
  std::unordered_set<const Expr*> later;
  const auto is_later = [&](const TensorView* tensor) { return later.contains(tensor->definition()); };
  for (const Expr* expr : exprs) {
    if (is_chosen(expr) || std::ranges::any_of(expr->tensorInputs(), is_later)) {
      later.insert(expr);
    }
  }
  std::pair parts(*this, *this);
  std::erase_if(parts.first.outputs, is_later);
  std::erase_if(parts.second.outputs, std::not_fn(is_later));
  return parts;
}

std::vector<std::string> Region::opNames() const {
  std::vector<std::string> names;
  std::unordered_set<const Origin*> seen;
  for (const Expr* expr : exprs) {
    if (expr->origin() == nullptr) {
      names.push_back(opName(expr->op()));
    } else if (seen.insert(expr->origin().get()).second) {
      names.push_back(expr->origin()->name);
    }
  }
  return names;
}

std::vector<std::string> Region::sourceLines() const {
  std::vector<std::string> lines;
  for (const Expr* expr : exprs) {
    const Origin* origin = expr->origin().get();
    if (origin != nullptr && !origin->line.empty() && std::ranges::count(lines, origin->line) == 0) {
      lines.push_back(origin->line);
    }
  }
  return lines;
}

}  // namespace nvf

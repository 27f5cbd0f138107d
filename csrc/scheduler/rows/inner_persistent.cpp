// Reduce a contiguous row, use the result on the same row, and so on: softmax and the row norms.
#include "scheduler/rows/families.h"

namespace nvf {
namespace {

std::optional<std::string> refuse(const Problem& problem) {
  const std::vector<int> columns = problem.axesAmong(problem.graph.columns);
  const bool innermost = std::equal(columns.rbegin(), columns.rend(), problem.axes.rbegin());
  return innermost ? std::nullopt : std::optional<std::string>("reduces outer axes");
}

}  // namespace

const Scheduler kInnerPersistent{"InnerPersistent", refuse, residentRows};

}  // namespace nvf

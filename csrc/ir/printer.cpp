#include "ir/printer.h"

#include <array>
#include <ostream>

#include "errors.h"
#include "ir/ragged_iter_domain.h"

namespace nvf {
namespace {

std::string names(const auto& vals) {
  return join(vals, ", ", [](const Val* val) { return val->name(); });
}

std::string attributes(const Op& op) {
  const auto window = [](const auto& cut) {
    return concat(", axis=", cut.axis, ", start=", cut.start, ", step=", cut.step);
  };
  const auto axes = [](const std::vector<int>& list) { return concat(", [", join(list), "]"); };
  const auto view_step = [](const ViewStep& step) {
    const Op view = std::visit([](const auto& kind) { return Op(kind); }, step.op);
    return concat(", through ", opName(view), "([", join(step.shape), "]", attributes(view), ")");
  };
  return std::visit(Overloaded{[&](const Slice& slice) { return window(slice); },
                               [&](const Overlay& overlay) { return window(overlay); },
                               [&](const Permute& permute) { return axes(permute.order); },
                               [&](const Reduce& reduce) { return axes(reduce.axes); },
                               [&](const Scan& scan) { return axes({scan.axis}); },
                               [&](const Sort& sort) {
                                 return concat(axes({sort.axis}), sort.descending ? ", descending" : "",
                                               ", from ", sort.first);
                               },
                               [&](const Nest& nest) { return axes({nest.axis}); },
                               [&](const Unnest& unnest) { return axes({unnest.axis}); },
                               [&](const WindowReduce& reduce) { return axes({reduce.axis}); },
                               [&](const Flip& flip) { return axes({flip.axis}); },
                               [&](const Gather& gather) { return axes(gather.addressing.axes); },
                               [&](const Scatter& scatter) {
                                 return concat(axes(scatter.addressing.axes),
                                               join(scatter.view, "", view_step));
                               },
                               [](const auto&) { return std::string(); }},
                    op);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const IterDomain& axis) {
  static constexpr std::array kTypes{"", "r", "b", "?"};
  return out << kTypes.at(static_cast<size_t>(axis.type())) << axis.extent();
}

std::ostream& operator<<(std::ostream& out, const TensorView& tensor) {
  out << tensor.name() << ": " << tensor.dtype() << "[" << join(tensor.axes(), ", ", [](IterDomain* axis) {
    return axis->asRagged() != nullptr ? concat("ragged ", axis->asRagged()->extents()->name())
                                       : concat(*axis);
  }) << "]";
  if (!tensor.layout.strides.empty()) {
    out << " strides [" << join(tensor.layout.strides) << "]";
  }
  if (tensor.alias) {
    out << " in " << tensor.alias->base->name() << " + " << tensor.alias->offset;
  }
  return out << (tensor.declared.on_host ? " on host" : "");
}

std::ostream& operator<<(std::ostream& out, const Expr& expr) {
  return out << join(expr.outputs(), ", ", [](const TensorView* output) { return concat(*output); }) << " = "
             << (expr.is<AtenOp>() ? "aten " : "") << opName(expr.op()) << "(" << names(expr.inputs())
             << attributes(expr.op()) << ")";
}

std::ostream& operator<<(std::ostream& out, const Fusion& fusion) {
  for (Val* input : fusion.inputs()) {
    out << "input " << (input->asTensor() != nullptr ? concat(*input->asTensor()) : input->name()) << "\n";
  }
  for (const Expr* expr : fusion.exprs()) {
    out << *expr << "\n";
  }
  for (const Update& update : fusion.updates()) {
    out << "update " << update.target->name() << " with " << update.value->name() << "\n";
  }
  return out << "return " << names(fusion.outputs()) << "\n";
}

}  // namespace nvf

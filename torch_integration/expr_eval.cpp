#include "torch_integration/expr_eval.h"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <limits>
#include <unordered_map>

#include "errors.h"
#include "ir/product_call.h"
#include "ir/view_path.h"
#include "ops/type_promotion.h"
#include "torch_integration/dispatcher_call.h"
#include "torch_integration/tensors.h"

namespace nvf {
namespace {

using Tensors = std::vector<at::Tensor>;

Tensors both(const std::tuple<at::Tensor, at::Tensor>& pair) {
  return {std::get<0>(pair), std::get<1>(pair)};
}

// Not all of ATen's movement ops take float8.
at::Tensor movable(const at::Tensor& x) {
  return at::isFloat8Type(x.scalar_type()) ? x.view(at::kByte) : x;
}

at::Tensor forHeads(const at::Tensor& shared, int64_t heads) {
  return shared.repeat_interleave(heads / shared.size(1), 1);
}

// Calls the overload of aten::name that takes these tensors first.
at::Tensor callByName(std::string_view name, const Tensors& operands) {
  if (name == "trunc_divide") {
    return at::div(operands[0], operands[1], "trunc");
  }
  for (const char* overload : {"Tensor", "Tensor_Tensor", "self", ""}) {
    if (const auto op = c10::Dispatcher::singleton().findSchema({concat("aten::", name), overload})) {
      torch::jit::Stack stack(operands.begin(), operands.end());
      op->schema().checkAndNormalizeInputs<c10::Type>(stack);
      op->callBoxed(stack);
      return stack[0].toTensor();
    }
  }
  NVF_FAIL("ATen has no op called ", name);
}

at::Scalar neutralValue(Reduce::Kind kind, at::ScalarType type) {
  if (kind == Reduce::Kind::Sum || kind == Reduce::Kind::Product) {
    return kind == Reduce::Kind::Sum ? 0 : 1;
  }
  const bool lowest = kind != Reduce::Kind::Min;
  if (at::isFloatingType(type)) {
    return (lowest ? -1 : 1) * std::numeric_limits<double>::infinity();
  }
  const int64_t highest =
      type == at::kInt ? std::numeric_limits<int32_t>::max() : std::numeric_limits<int64_t>::max();
  return lowest ? -highest - 1 : highest;
}

class Evaluator {
 public:
  Evaluator(const Expr& expr, std::vector<c10::IValue> inputs, const SizeBindings& sizes, at::Device device)
      : expr_(expr),
        inputs_(std::move(inputs)),
        sizes_(sizes),
        device_(device),
        shape_(evaluateAll(expr.output()->shape(), sizes)) {}

  Tensors operator()(const Pointwise& pointwise) const {
    Tensors operands;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const bool is_number = !inputs_[i].isTensor() || expr_.tensorInput(i)->declared.on_host;
      const DataType wide = widened(pointwise.typeOfOperand(i));
      const bool keeps_precision = wide == DataType::Bool || (is_number && pointwise.op->wide_scalars);
      operands.push_back(operand(i, keeps_precision ? wide : pointwise.operand_type).to(toScalarType(wide)));
    }
    return {callByName(pointwise.op->name, operands).to(type())};
  }

  Tensors operator()(const Cast&) const {
    const bool stays = expr_.output()->dtype() == DataType::Opaque || expr_.output()->declared.on_host;
    return {stays ? tensor(0).clone() : operand(0, expr_.output()->dtype()).expand(shape_).clone()};
  }

  Tensors operator()(const Bitcast&) const { return {tensor(0).view(type())}; }

  Tensors operator()(const Iota&) const { return {at::arange(shape_[0], options())}; }

  Tensors operator()(const Random& random) const {
    return {random.distribution == Random::Distribution::Uniform ? at::rand(shape_, options())
                                                                 : at::randn(shape_, options())};
  }

  Tensors operator()(const Permute& permute) const {
    return {tensor(0).permute(std::vector<int64_t>(permute.order.begin(), permute.order.end()))};
  }
  Tensors operator()(const Reshape&) const { return {tensor(0).reshape(shape_)}; }
  Tensors operator()(const Expand&) const { return {tensor(0).expand(shape_)}; }
  Tensors operator()(const Flip& flip) const { return {movable(tensor(0)).flip(flip.axis).view(type())}; }

  Tensors operator()(const Slice& slice) const {
    return {tensor(0).index_select(slice.axis, positions(shape_[slice.axis], slice.start, slice.step))};
  }

  Tensors operator()(const Overlay& overlay) const {
    const at::Tensor places = positions(tensor(0).size(overlay.axis), overlay.start, overlay.step);
    const at::Tensor kept = (places.ge(0) & places.lt(shape_[overlay.axis])).nonzero().flatten();
    const at::Tensor fill = operand(1, expr_.output()->dtype()).expand(shape_);
    return {movable(fill)
                .index_copy(overlay.axis, places.index_select(0, kept),
                            movable(tensor(0)).index_select(overlay.axis, kept))
                .view(type())};
  }

  Tensors operator()(const Gather& gather) const {
    NVF_CHECK(gather.addressing.complaint == nullptr || !tensor(1).any().item<bool>(),
              gather.addressing.complaint);
    return {tensor(0).index(indices(gather.addressing, shape_)).expand(shape_)};
  }

  Tensors operator()(const Scatter& scatter) const {
    const c10::List<std::optional<at::Tensor>> point = indices(scatter.addressing, tensor(1).sizes());
    if (!scatter.combination && scatter.view.empty()) {
      return {tensor(0).index_put(point, tensor(1))};
    }
    const at::Tensor places = placesIn(scatter.view).index(point).expand_as(tensor(1));
    if (!scatter.combination) {
      return {tensor(0).flatten().index_put({places}, tensor(1)).view(shape_)};
    }
    const auto flat = [&](size_t i) { return operand(i, accumulatorFor(expr_.output()->dtype())).flatten(); };
    return {flat(0)
                .scatter_reduce(0, places.flatten(), flat(1), reductionName(scatter.combination->kind))
                .view(shape_)
                .to(type())};
  }

  Tensors operator()(const RunSum& sum) const {
    const at::Tensor runs = at::searchsorted(tensor(2), positions(tensor(0).size(0)), false, true).sub(1);
    if (sum.kind == Reduce::Kind::Max) {
      const at::Tensor least = at::full(shape_, std::numeric_limits<int64_t>::min(), options());
      return {least.index_reduce(0, runs, tensor(0), "amax")};
    }
    return {at::full(shape_, -0.0, options()).index_put({runs}, tensor(0), true)};
  }

  Tensors operator()(const Sort& sort) const {
    const at::Tensor& x = tensor(0);
    const int64_t first = sort.first.evaluate(sizes_);
    const int64_t count = shape_[sort.axis];
    const bool selects = count < x.size(sort.axis) && x.scalar_type() != at::kBool;
    if (selects && first == 0) {
      return both(x.topk(count, sort.axis, sort.descending));
    }
    // kthvalue gives each row one block, and any of equal values.
    if (selects && x.numel() > x.size(sort.axis) && !at::globalContext().deterministicAlgorithms()) {
      return both(x.kthvalue(first + 1, sort.axis, true));
    }
    const auto [values, places] = x.sort(/*stable=*/true, sort.axis, sort.descending);
    // A narrowed result would keep the whole alive.
    const auto wanted = [&](const at::Tensor& all) {
      return count == all.size(sort.axis) ? all : all.narrow(sort.axis, first, count).clone();
    };
    return {wanted(values), wanted(places)};
  }

  Tensors operator()(const MatrixProduct&) const {
    const bool adds = inputs_.size() > 2;
    if (shape_[0] > 1) {
      return {adds ? at::baddbmm(tensor(2), tensor(0), tensor(1)) : at::bmm(tensor(0), tensor(1))};
    }
    if (!adds) {
      return {at::mm(tensor(0)[0], tensor(1)[0]).unsqueeze(0)};
    }
    // cuBLAS adds a vector as it stores, where a matrix is copied first.
    const bool same_rows = shape_[1] == 1 || tensor(2).stride(1) == 0;
    return {at::addmm(same_rows ? tensor(2)[0][0] : tensor(2)[0], tensor(0)[0], tensor(1)[0]).unsqueeze(0)};
  }

  Tensors operator()(const Attention& attention) const {
    const std::optional<at::Tensor> bias = inputs_.size() > 3 ? std::optional(tensor(3)) : std::nullopt;
    return {at::scaled_dot_product_attention(tensor(0), tensor(1), tensor(2), bias, 0, false, attention.scale,
                                             tensor(0).size(1) != tensor(1).size(1))};
  }

  Tensors operator()(const Scores&) const {
    return {at::matmul(tensor(0).to(at::kFloat), forHeads(tensor(1), shape_[1]).to(at::kFloat).mT())};
  }

  Tensors operator()(const BlockMask& mask) const {
    if (inputs_.size() == 1) {
      return {tensor(0).clone()};
    }
    const at::Tensor row_blocks = positions(shape_[mask.axis]).floor_divide(mask.rows);
    const at::Tensor column_blocks = positions(shape_[5 - mask.axis]).floor_divide(mask.columns);
    const auto listed = [&](size_t lengths) {
      const at::Tensor& entries = tensor(lengths + 1);
      const at::Tensor unused = positions(entries.size(3)).ge(tensor(lengths).unsqueeze(-1));
      const at::Tensor rows = entries.masked_fill(unused, -1).unsqueeze(-1).eq(column_blocks).any(3);
      return rows.index_select(2, row_blocks).transpose(2, mask.axis);
    };
    const at::Tensor shown = listed(1) & tensor(0);
    return {inputs_.size() > 3 ? shown | listed(3) : shown};
  }

  Tensors operator()(const MaskedSums& sums) const {
    const at::Tensor hidden = tensor(0).logical_not();
    const auto weighed = [&](const at::Tensor& weights, const at::Tensor& values) {
      return at::matmul(weights.to(values.scalar_type()).transpose(2, sums.axis),
                        forHeads(values, hidden.size(1)))
          .unflatten(1, {shape_[1], -1})
          .sum(2);
    };
    if (sums.softmax) {
      const at::Tensor scores = tensor(1).masked_fill(hidden, -std::numeric_limits<double>::infinity());
      const at::Tensor top = scores.amax(-1);
      return {weighed(scores.softmax(-1).masked_fill(top.isneginf().unsqueeze(-1), 0), tensor(2)),
              scores.logsumexp(-1), top};
    }
    Tensors results;
    for (size_t weights = 1; weights < inputs_.size(); weights += 2) {
      results.push_back(weighed(tensor(weights).masked_fill(hidden, 0), tensor(weights + 1)));
    }
    return results;
  }

  Tensors operator()(const Reduce& reduce) const {
    // As one last axis, which also covers a reduction over none.
    at::DimVector order;
    for (int axis = 0; axis < tensor(0).dim(); ++axis) {
      if (std::ranges::count(reduce.axes, axis) == 0) {
        order.push_back(axis);
      }
    }
    order.append(reduce.axes.begin(), reduce.axes.end());
    return reduceRows(reduce.kind, tensor(0).permute(order).unsqueeze(-1).flatten(std::ssize(shape_)));
  }

  Tensors operator()(const WindowReduce& reduce) const {
    const at::Tensor position = positions(std::max<int64_t>(tensor(2).max().item<int64_t>(), 1));
    const at::Tensor outside = position.ge(tensor(2).unsqueeze(1));
    const at::Tensor places = (tensor(1).unsqueeze(1) + position).masked_fill(outside, 0);
    const at::Tensor windows =
        tensor(0).movedim(reduce.axis, -1).index_select(-1, places.flatten()).unflatten(-1, places.sizes());
    return reduceRows(
        reduce.kind,
        windows.masked_fill(outside, neutralValue(reduce.kind, type())).movedim(-2, reduce.axis));
  }

  Tensors operator()(const Search& search) const {
    const at::Tensor starts =
        search.chunk == 0 ? tensor(0) : tensor(0).floor_divide(search.chunk) + positions(tensor(0).numel());
    return {at::searchsorted(starts.contiguous(), tensor(1).contiguous(), true, true).sub(1).clamp_min(0)};
  }

  Tensors operator()(const Nest&) const { NVF_FAIL("a ragged op was not lowered"); }
  Tensors operator()(const Unnest&) const { NVF_FAIL("a ragged op was not lowered"); }

  Tensors reduceRows(Reduce::Kind kind, const at::Tensor& rows) const {
    switch (kind) {
      case Reduce::Kind::Sum:
        return {rows.sum(-1, false, type())};
      case Reduce::Kind::Product:
        return {rows.prod(-1, false, type())};
      case Reduce::Kind::Max:
        return {rows.amax(-1)};
      case Reduce::Kind::Min:
        return {rows.amin(-1)};
      case Reduce::Kind::ArgMax:
        return both(rows.max(-1));
      case Reduce::Kind::ArgMin:
        return both(rows.min(-1));
      case Reduce::Kind::Welford:
        return {rows.mean(-1), (rows - rows.mean(-1, true)).square().sum(-1)};
      default:
        return {rows.amax(-1), (rows - rows.amax(-1, true)).exp().sum(-1)};
    }
  }

  Tensors operator()(const Scan& scan) const {
    return {scan.kind == Reduce::Kind::Sum ? tensor(0).cumsum(scan.axis, type())
                                           : tensor(0).cumprod(scan.axis, type())};
  }

  Tensors operator()(const AtenOp& aten) const {
    NVF_ASSERT(ProductCall::of(expr_), aten.call->name, " shares a segment with other ops");
    return {static_cast<const DispatcherCall&>(*aten.call).run(inputs_)[0]};
  }

 private:
  at::ScalarType type() const { return toScalarType(expr_.output()->dtype()); }
  at::TensorOptions options() const { return at::dtype(type()).device(device_); }
  const at::Tensor& tensor(size_t i) const { return inputs_[i].toTensor(); }

  at::Tensor operand(size_t i, DataType dtype) const {
    const at::Tensor value = inputs_[i].isTensor() ? tensor(i) : at::scalar_to_tensor(inputs_[i].toScalar());
    return value.to(device_, toScalarType(dtype));
  }

  at::Tensor positions(int64_t count, const Sym& start = 0, const Sym& step = 1) const {
    return at::arange(count, at::dtype(at::kLong).device(device_)) * step.evaluate(sizes_) +
           start.evaluate(sizes_);
  }

  // For each element of a view of the output, its row-major position in the output.
  at::Tensor placesIn(const std::vector<ViewStep>& view) const {
    at::Tensor places = positions(tensor(0).numel()).view(shape_);
    for (const ViewStep& step : view) {
      const at::DimVector shape = evaluateAll(step.shape, sizes_);
      if (const auto* slice = std::get_if<Slice>(&step.op)) {
        places = places.index_select(slice->axis, positions(shape[slice->axis], slice->start, slice->step));
      } else if (const auto* permute = std::get_if<Permute>(&step.op)) {
        places = places.permute(at::DimVector(permute->order.begin(), permute->order.end()));
      } else {
        places = places.reshape(shape);
      }
    }
    return places;
  }

  c10::List<std::optional<at::Tensor>> indices(const Addressing& addressing, at::IntArrayRef space) const {
    c10::List<std::optional<at::Tensor>> list;
    size_t next = inputs_.size() - std::ranges::count(addressing.axes, Addressing::kIndexed);
    for (const int axis : addressing.axes) {
      if (axis == Addressing::kIndexed) {
        // ATen's indexing wraps, so a negative index that must not is moved out of range.
        const at::Tensor index = operand(next++, DataType::Int64);
        list.push_back(
            addressing.wrap_negative
                ? index
                : index.masked_fill(index.lt(0), addressedShape(expr_)[list.size()].evaluate(sizes_)));
      } else {
        at::DimVector along(space.size(), 1);
        along[axis] = space[axis];
        list.push_back(positions(space[axis]).view(along));
      }
    }
    return list;
  }

  const Expr& expr_;
  std::vector<c10::IValue> inputs_;
  const SizeBindings& sizes_;
  at::Device device_;
  at::DimVector shape_;
};

}  // namespace

c10::IValue evaluateScalar(const Scalar& scalar, const SizeBindings& sizes) {
  if (const Sym* integer = scalar.integer()) {
    const int64_t value = integer->evaluate(sizes);
    return scalar.dtype() == DataType::Bool ? c10::IValue(value != 0) : c10::IValue(value);
  }
  return scalar.constant().value_or(0.0);
}

std::vector<at::Tensor> evaluateRegion(const Region& region, const std::function<c10::IValue(Val*)>& value_of,
                                       const SizeBindings& sizes, at::Device device) {
  std::unordered_map<const Val*, at::Tensor> computed;
  for (const Expr* expr : region.exprs) {
    std::vector<c10::IValue> inputs;
    for (Val* input : expr->inputs()) {
      inputs.push_back(computed.contains(input) ? c10::IValue(computed.at(input)) : value_of(input));
    }
    const Tensors outputs = std::visit(Evaluator(*expr, std::move(inputs), sizes, device), expr->op());
    for (size_t i = 0; i < outputs.size(); ++i) {
      computed[expr->outputs()[i]] = outputs[i];
    }
  }
  Tensors outputs;
  for (const TensorView* output : region.outputs) {
    outputs.push_back(computed.at(output));
  }
  return outputs;
}

std::vector<c10::IValue> evaluateFusion(const Fusion& fusion, const std::vector<c10::IValue>& inputs,
                                        const SizeBindings& sizes, at::Device device) {
  NVF_ASSERT(fusion.updates().empty(), "ATen cannot stand in for a fusion that updates its inputs");
  std::unordered_map<const Val*, c10::IValue> values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    values[fusion.inputs()[i]] = inputs[i];
  }
  const auto value_of = [&](Val* value) {
    return values.contains(value) ? values.at(value) : evaluateScalar(*value->asScalar(), sizes);
  };
  for (const Expr* expr : fusion.exprs()) {
    const Tensors results = evaluateRegion({{}, {expr}, expr->outputs()}, value_of, sizes, device);
    for (size_t i = 0; i < results.size(); ++i) {
      values[expr->outputs()[i]] = results[i];
    }
  }
  std::vector<c10::IValue> outputs;
  std::ranges::transform(fusion.outputs(), std::back_inserter(outputs), value_of);
  return outputs;
}

}  // namespace nvf

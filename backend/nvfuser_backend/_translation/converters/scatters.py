"""Ops that write to a tensor at the indices in another, or combine values with what is there."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._extension import _C
from ..._interop.data_types import is_float8, torch_type
from .indexing import at_least_1d, integer_indices, is_empty
from .registry import Call, NotGeneratedError, Tensor, aten, converts, numel, sym

# Scatters a source into a table, at indices that it knows.
_Put = Callable[[Tensor, Any, _C.Combination], Tensor]
_INT32 = _C.DataType.int32


def _check_repeats_are_allowed() -> None:
    if torch.are_deterministic_algorithms_enabled():
        raise NotGeneratedError("deterministic algorithms are on, and indices might repeat")


def combination_for(name: str, dtype: _C.DataType, eager_repeats: bool = False) -> _C.Combination:
    """Floats are added by atomics only where eager does the same."""
    in_order = eager_repeats or torch.are_deterministic_algorithms_enabled()
    if is_float8(torch_type(dtype)):
        raise NotGeneratedError("kernels only move and convert float8")
    if in_order and name == "prod" and torch_type(dtype).is_floating_point:
        raise NotGeneratedError("deterministic algorithms are on, and it multiplies floats")
    return _C.Combination(name, in_order)


def _count(call: Call, put: _Put, table_shape: list[_C.Sym], source_shape: list[_C.Sym]) -> Tensor:
    zeros, ones = _C.full(table_shape, call.value(0), _INT32), _C.full(source_shape, call.value(1), _INT32)
    return put(zeros, ones, combination_for("sum", _INT32))


def _neutral(name: str, dtype: torch.dtype) -> float:
    if name in ("sum", "prod") or dtype == torch.bool:
        return name in ("prod", "amin")
    if dtype.is_floating_point:
        return math.inf if name == "amin" else -math.inf
    return torch.iinfo(dtype).max if name == "amin" else torch.iinfo(dtype).min


def _reduce(call: Call, put: _Put, base: Tensor, source: Tensor, reduce: str, include_self: bool) -> Tensor:
    name = "sum" if reduce == "mean" else reduce
    dtype = torch_type(call.dtype)
    if name not in ("sum", "prod", "amax", "amin") or (reduce == "mean" and dtype == torch.bool):
        raise NotGeneratedError(f"it reduces {dtype} by {reduce}")
    start = base if include_self else _C.full(base.shape, call.value(_neutral(name, dtype)), call.dtype)
    result = put(start, source, combination_for(name, call.dtype))
    counts = _count(call, put, base.shape, source.shape)
    if reduce == "mean":
        wide = call.wide if dtype.is_floating_point else _C.DataType.int64
        terms = call.op("add", counts, int(include_self))
        quotient = call.op("div" if dtype.is_floating_point else "floor_divide", result, terms, dtype=wide)
        result = _C.cast(quotient, call.dtype)
    if not include_self:
        result = call.op("where", call.op("gt", counts, 0), result, base)
    return _C.reshape(result, call.shape)


@converts(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
@converts(aten.scatter_add.default, reduce="add")
def _scatter(
    call: Call, base: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str | None = None
) -> Tensor:
    if is_empty(index):
        return base
    combination = None
    if reduce not in (None, "add", "multiply"):
        raise NotGeneratedError(f"it reduces by {reduce}")
    if reduce is not None:
        combination = combination_for("sum" if reduce == "add" else "prod", call.dtype)
    elif isinstance(source, Tensor):
        _check_repeats_are_allowed()
    result = _C.scatter(at_least_1d(base), dim, at_least_1d(index), call.value(source), combination)
    return _C.reshape(result, call.shape)


@converts(aten.scatter_reduce.two)
def _scatter_reduce(
    call: Call,
    base: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    def put(table: Tensor, values: Tensor, combination: _C.Combination) -> Tensor:
        return _C.scatter(table, dim, at_least_1d(index), values, combination)

    return base if is_empty(index) else _reduce(call, put, at_least_1d(base), source, reduce, include_self)


@converts(aten.index_copy)
def _index_copy(call: Call, base: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    _check_repeats_are_allowed()
    return _C.reshape(_C.index_copy(at_least_1d(base), dim, index, source, None), call.shape)


def _at_slices(base: Tensor, dim: int, index: Tensor, source: Tensor) -> _Put:
    """Tracing lets the source broadcast, and eager does not."""
    wanted = at_least_1d(base).shape
    wanted[dim] = numel(index)
    if len(index.shape) > 1 or at_least_1d(source).shape != wanted or source.dtype != base.dtype:
        raise NotGeneratedError("its source does not match the slices that it names")
    return lambda table, values, combination: _C.index_copy(table, dim, index, values, combination)


@converts(aten.index_add.default)
def _index_add(
    call: Call, base: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> Tensor:
    put = _at_slices(base, dim, index, source)
    if not isinstance(alpha, int | float) or alpha != 1:
        source = call.op("mul", source, alpha, dtype=call.dtype)
    return _C.reshape(put(at_least_1d(base), source, combination_for("sum", call.dtype)), call.shape)


@converts(aten.index_reduce.default)
def _index_reduce(
    call: Call,
    base: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    return _reduce(
        call, _at_slices(base, dim, index, source), at_least_1d(base), source, reduce, include_self
    )


@converts(aten.index_put, aten._unsafe_index_put)
def _index_put(
    call: Call, base: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    if values.dtype != base.dtype:
        raise NotGeneratedError("its values have another type")
    values = _C.copy(values, None) if values.on_host else values
    if accumulate:
        combination = combination_for("sum", call.dtype, eager_repeats=True)
        return _C.index_put(base, integer_indices(indices), values, combination)
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == _C.DataType.bool and not values.shape:
        if any((a == _C.Sym(1)) != (b == _C.Sym(1)) for a, b in zip(mask.shape, base.shape, strict=False)):
            raise NotGeneratedError("its mask has another shape")
        spread = mask.shape + [_C.Sym(1)] * (len(base.shape) - len(mask.shape))
        return call.op("where", _C.reshape(_C.copy(mask, None), spread), values, base, dtype=call.dtype)
    _check_repeats_are_allowed()
    return _C.index_put(base, integer_indices(indices), values, None)


def sum_into_rows(call: Call, terms: Tensor, index: Tensor, padding: Any) -> Tensor:
    """A table of the result's shape and the terms' type, whose row `padding` stays zero."""
    if not isinstance(padding, int) or padding >= 0:
        is_padding = call.op("eq", _C.reshape(index, [numel(index), 1]), padding)
        terms = call.op("where", is_padding, 0, terms, dtype=terms.dtype)
    zeros = _C.full(call.shape, call.value(0), terms.dtype)
    return _C.index_copy(zeros, 0, index, terms, combination_for("sum", terms.dtype, eager_repeats=True))


@converts(aten.embedding_dense_backward.default)
def _embedding_gradient(
    call: Call, grad: Tensor, index: Tensor, _rows: Any, padding: Any, scale_by_frequency: bool
) -> Tensor:
    def put(table: Tensor, values: Tensor, combination: _C.Combination) -> Tensor:
        return _C.index_copy(table, 0, index, values, combination)

    count = numel(index)
    table = sum_into_rows(call, _C.reshape(grad, [count, call.shape[1]]), index, padding)
    if not scale_by_frequency:
        return table
    counts = _count(call, put, [call.shape[0], _C.Sym(1)], [count, _C.Sym(1)])
    return _C.cast(call.op("div", table, call.op("maximum", counts, 1), dtype=call.wide), call.dtype)


@converts(aten.bincount.default)
def _bincount(call: Call, x: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Tensor:
    """Reached only if the program has said how long the result is. A larger index then asserts."""
    if len(x.shape) != 1 or x.dtype != _C.DataType.int64 or weights is not None:
        raise NotGeneratedError("it counts something other than a vector of int64")
    if call.shape != [sym(minlength)]:
        raise NotGeneratedError("its length depends on data, and is not just minlength")
    # Narrow atomics are faster.
    dtype = _INT32 if numel(x).min(2**31 - 1) == numel(x) else call.dtype
    zeros, ones = _C.full(call.shape, call.value(0), dtype), _C.full(x.shape, call.value(1), dtype)
    return _C.cast(_C.index_copy(zeros, 0, x, ones, combination_for("sum", dtype)), call.dtype)


@converts(aten.histc.default)
def _histogram(call: Call, x: Tensor, bins: Any = 100, low: Any = 0, high: Any = 0) -> Tensor:
    dtype = torch_type(x.dtype)
    bounds = (int, float) if dtype.is_floating_point else (int,)
    if not all(isinstance(bound, bounds) and math.isfinite(bound) for bound in (low, high)) or low >= high:
        raise NotGeneratedError("its bounds are not given as constants")
    if dtype == torch.bool or (dtype.is_floating_point and dtype.itemsize < 4):
        raise NotGeneratedError(f"it counts values of {dtype}")
    # Eager's own steps, so that a value at an edge falls in the same bin.
    wide = x.dtype if dtype.is_floating_point else _C.DataType.int64
    x = _C.cast(_C.reshape(x, [numel(x)]), wide)
    low, high = (_C.full([], call.value(bound), wide) for bound in (low, high))
    inside = call.op("logical_and", call.op("ge", x, low), call.op("le", x, high))
    scaled = call.op("mul", call.op("sub", x, low), bins)
    place = _C.cast(call.op("trunc_divide", scaled, call.op("sub", high, low)), _C.DataType.int64)
    place = call.op("minimum", call.op("maximum", place, 0), call.fusion.integer(call.shape[0] - 1))
    zeros = _C.full(call.shape, call.value(0), _INT32)
    counts = _C.index_copy(zeros, 0, place, _C.cast(inside, _INT32), combination_for("sum", _INT32))
    return _C.cast(counts, call.dtype)

"""Embedding bags that offsets mark, and their gradients.

The results that only the backward pass reads are ATen's too, since ATen may be the one to run it.
"""

import functools
from typing import Any

from ..._extension import _C
from .registry import Call, NotGeneratedError, Tensor, aten, converts, converts_several
from .scatters import combination_for, sum_into_rows

_SUM, _MEAN, _MAX = range(3)
_INT32, _INT64 = _C.DataType.int32, _C.DataType.int64
_LEAST_INT64 = -(2**63)


def _column(x: Tensor) -> Tensor:
    return _C.reshape(x, [*x.shape, 1])


def _unless_padding(call: Call, indices: Tensor, padding: Any, x: Any, otherwise: Any) -> Any:
    """Selected and not multiplied, since what the padding holds must not count. It is -1 if there is none."""
    return x if padding == -1 else call.op("where", call.op("eq", indices, padding), otherwise, x)


def _positions(call: Call, indices: Tensor) -> Tensor:
    return _C.iota(indices.shape[0], call.value(0), call.value(1), _INT64)


def _sizes(call: Call, runs: _C.Runs, indices: Tensor, padding: Any) -> Tensor:
    starts, ends = (_C.narrow(runs.bounds, 0, first, call.shape[0], 1) for first in (0, 1))
    lengths = call.op("sub", ends, starts)
    if padding == -1:
        return lengths
    padded = _C.cast(call.op("eq", indices, padding), _INT32)
    zeros = _C.full(lengths.shape, call.value(0), _INT32)
    return call.op(
        "sub", lengths, _C.index_copy(zeros, 0, runs.of_rows, padded, combination_for("sum", _INT32))
    )


def _first_positions(call: Call, runs: _C.Runs, indices: Tensor, padding: Any) -> Tensor:
    """Of each bag's first index that is not padding. For a bag with none, any up to the number of indices."""
    if padding == -1:
        return _C.narrow(runs.bounds, 0, 0, call.shape[0], 1)
    end = call.fusion.integer(indices.shape[0])
    positions = _unless_padding(call, indices, padding, _positions(call, indices), end)
    ends = _C.full(call.shape[:1], end, _INT32)
    return _C.index_copy(ends, 0, runs.of_rows, positions, combination_for("amin", _INT32))


def _largest_rows(call: Call, table: Tensor, runs: _C.Runs, indices: Tensor, padding: Any) -> Tensor:
    """For each bag and column, the table's row that wins. Any valid row for an empty bag.

    Eager keeps a bag's first value until it meets a greater one. So a NaN wins only if it comes first.
    """
    end = call.fusion.integer(indices.shape[0])
    # A key is the value, as an integer of the same order, above the distance from the end. -0 ties with 0.
    values = call.op("add", _C.index_select(table, 0, indices), 0.0, dtype=_C.DataType.float32)
    bits = _C.bitcast(values, _INT32)
    ordered = call.op("where", call.op("lt", bits, 0), call.op("bitwise_xor", bits, 2**31 - 1), bits)
    high = call.op("bitwise_left_shift", ordered, 32, dtype=_INT64)
    keys = call.op("bitwise_or", high, _column(call.op("sub", end, _positions(call, indices))))
    keys = call.op("where", call.op("isnan", values), _LEAST_INT64, keys)
    keys = _unless_padding(call, _column(indices), padding, keys, _LEAST_INT64)
    best = call.op("sub", end, call.op("bitwise_and", _C.max_of_runs(keys, runs), 2**32 - 1))

    row_at = functools.partial(_C.index_select, _C.pad(indices, [0, 1], call.value(0)), 0)
    first = row_at(_first_positions(call, runs, indices, padding))
    return call.op("where", call.op("isnan", _C.index_select(table, 0, first)), _column(first), row_at(best))


def _check_arguments(
    table: Tensor, indices: Tensor, offsets: Tensor, mode: int, weights: Tensor | None
) -> None:
    if [len(x.shape) for x in (table, indices, offsets)] != [2, 1, 1] or mode not in (_SUM, _MEAN, _MAX):
        raise NotGeneratedError("it is not given a table, vectors of indices and offsets, and a known mode")
    if weights is not None and weights.dtype != table.dtype:
        raise NotGeneratedError("its weights have another type than its table")
    if _C.Sym(0) in (*table.shape, *offsets.shape):
        raise NotGeneratedError("its table or its offsets are empty")


@converts_several(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _bags(
    calls: list[Call],
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scale_by_frequency: bool = False,
    mode: int = _SUM,
    _sparse: bool = False,
    weights: Tensor | None = None,
    _has_last_offset: bool = False,
    padding: Any = -1,
) -> list[Tensor]:
    call, for_bags, for_sizes, for_rows = calls
    _check_arguments(table, indices, offsets, mode, weights)
    if mode == _MAX and table.dtype == _C.DataType.float64:
        raise NotGeneratedError("a float64 and its position do not fit in one key")
    runs = _C.Runs(offsets, call.shape[0], indices.shape[0])
    sizes = _sizes(call, runs, indices, padding)
    if mode == _MAX:
        rows = _largest_rows(call, table, runs, indices, padding)
        is_empty = _column(call.op("eq", sizes, 0))
        result = call.op("where", is_empty, 0, _C.gather(table, 0, rows))
        rows = _C.cast(call.op("where", is_empty, -1, rows), for_rows.dtype)
    else:
        terms = _C.index_select(table, 0, indices)
        if weights is not None:
            terms = call.op("mul", terms, _column(weights), dtype=call.wide)
        terms = _unless_padding(call, _column(indices), padding, terms, 0)
        result = call.op("add", _C.sum_of_runs(terms, runs), 0.0)  # An empty bag gives 0, and not -0.
        if mode == _MEAN:
            result = call.op("div", result, _column(call.op("maximum", sizes, 1)), dtype=call.wide)
        rows = for_rows.full(0)
    # The CPU may leave the bag of each index to the backward pass, and a GPU has a size for the last offset.
    bags = _C.cast(runs.of_rows, for_bags.dtype) if for_bags.shape == indices.shape else for_bags.full(0)
    sizes = _C.pad(_C.cast(sizes, for_sizes.dtype), [0, for_sizes.shape[0] - call.shape[0]], call.value(0))
    return [_C.cast(result, call.dtype), bags, sizes, rows]


def _bag_of_each(grad: Tensor, indices: Tensor, offsets: Tensor, saved: Tensor) -> Tensor:
    return (
        saved if saved.shape == indices.shape else _C.Runs(offsets, grad.shape[0], indices.shape[0]).of_rows
    )


@converts(aten._embedding_bag_backward.default)
def _table_gradient(
    call: Call,
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    saved_bags: Tensor,
    sizes: Tensor,
    largest_rows: Tensor,
    _rows: Any,
    scale_by_frequency: bool,
    mode: int,
    _sparse: bool,
    weights: Tensor | None,
    padding: Any = -1,
) -> Tensor:
    if scale_by_frequency:
        raise NotGeneratedError("it scales by frequency")
    sizes = _column(_C.narrow(sizes, 0, 0, grad.shape[0], 1)) if mode != _SUM else sizes
    if mode == _MAX:
        is_empty = call.op("eq", sizes, 0)
        rows, terms = (call.op("where", is_empty, 0, x) for x in (largest_rows, grad))
        return _C.scatter(call.full(0), 0, rows, terms, combination_for("sum", call.dtype))
    bags = _bag_of_each(grad, indices, offsets, saved_bags)
    terms = _C.index_select(grad, 0, bags)
    if mode == _MEAN:
        terms = call.op("div", terms, _C.index_select(sizes, 0, bags), dtype=call.wide)
    if weights is not None:
        terms = call.op("mul", terms, _column(weights), dtype=call.wide)
    return _C.cast(sum_into_rows(call, terms, indices, padding), call.dtype)


@converts(aten._embedding_bag_per_sample_weights_backward.default)
def _weights_gradient(
    call: Call,
    grad: Tensor,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    saved_bags: Tensor,
    _mode: int,
    padding: Any = -1,
) -> Tensor:
    spread = _C.index_select(grad, 0, _bag_of_each(grad, indices, offsets, saved_bags))
    products = call.op("mul", spread, _C.index_select(table, 0, indices), dtype=call.wide)
    totals = _unless_padding(call, indices, padding, _C.sum(products, [1], False, call.wide), 0)
    return _C.cast(totals, call.dtype)

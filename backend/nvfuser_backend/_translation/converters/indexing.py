"""Ops that address a tensor with another."""

from collections.abc import Sequence
from typing import Any

import torch

from ..._extension import _C
from .registry import Call, NotGeneratedError, Tensor, aten, converts


def _at_least_1d(x: Any) -> Any:
    return _C.reshape(x, [_C.Sym(1)]) if isinstance(x, Tensor) and not x.shape else x


def _integer_indices(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    if any(x is not None and x.dtype not in (_C.DataType.int64, _C.DataType.int32) for x in indices):
        raise NotGeneratedError("it indexes with a mask")
    return [_C.copy(x, None) if x is not None and x.on_host else x for x in indices]


def _check_repeats_are_allowed() -> None:
    if torch.are_deterministic_algorithms_enabled():
        raise NotGeneratedError("deterministic algorithms are on, and indices might repeat")


def _is_empty(index: Tensor) -> bool:
    """ATen does not check the shape of an empty index."""
    return _C.Sym(0) in index.shape


@converts(aten.gather)
def _gather(call: Call, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if _is_empty(index):
        return call.full(0)
    return _C.reshape(_C.gather(_at_least_1d(x), dim, _at_least_1d(index)), call.shape)


@converts(aten.index_select)
def _index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return _C.reshape(_C.index_select(_at_least_1d(x), dim, _at_least_1d(index)), call.shape)


@converts(aten.embedding)
def _embedding(_call: Call, table: Tensor, index: Tensor, *_for_backward: Any) -> Tensor:
    return _C.index_select(table, 0, index)


@converts(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(_call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return _C.index(x, _integer_indices(indices))


@converts(aten.scatter.src, aten.scatter.value)
def _scatter(call: Call, base: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    if _is_empty(index):
        return base
    if isinstance(source, Tensor):
        _check_repeats_are_allowed()
    return _C.reshape(
        _C.scatter(_at_least_1d(base), dim, _at_least_1d(index), call.value(source)), call.shape
    )


@converts(aten.index_copy)
def _index_copy(call: Call, base: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    _check_repeats_are_allowed()
    return _C.reshape(_C.index_copy(_at_least_1d(base), dim, index, source), call.shape)


@converts(aten.index_put, aten._unsafe_index_put)
def _index_put(
    call: Call, base: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    if accumulate:
        raise NotGeneratedError("it accumulates")
    if values.dtype != base.dtype:
        raise NotGeneratedError("its values have another type")
    values = _C.copy(values, None) if values.on_host else values
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == _C.DataType.bool and not values.shape:
        if any((a == _C.Sym(1)) != (b == _C.Sym(1)) for a, b in zip(mask.shape, base.shape, strict=False)):
            raise NotGeneratedError("its mask has another shape")
        spread = mask.shape + [_C.Sym(1)] * (len(base.shape) - len(mask.shape))
        return call.op("where", _C.reshape(_C.copy(mask, None), spread), values, base, dtype=call.dtype)
    _check_repeats_are_allowed()
    return _C.index_put(base, _integer_indices(indices), values)

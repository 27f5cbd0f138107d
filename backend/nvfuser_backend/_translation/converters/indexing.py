"""Ops that read a tensor at the indices in another."""

from collections.abc import Sequence
from typing import Any

from ..._extension import _C
from .registry import Call, NotGeneratedError, Tensor, aten, converts


def at_least_1d(x: Any) -> Any:
    return _C.reshape(x, [_C.Sym(1)]) if isinstance(x, Tensor) and not x.shape else x


def integer_indices(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    if any(x is not None and x.dtype not in (_C.DataType.int64, _C.DataType.int32) for x in indices):
        raise NotGeneratedError("it indexes with a mask")
    return [_C.copy(x, None) if x is not None and x.on_host else x for x in indices]


def is_empty(index: Tensor) -> bool:
    """ATen does not check the shape of an empty index."""
    return _C.Sym(0) in index.shape


@converts(aten.gather)
def _gather(call: Call, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if is_empty(index):
        return call.full(0)
    return _C.reshape(_C.gather(at_least_1d(x), dim, at_least_1d(index)), call.shape)


@converts(aten.index_select)
def _index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return _C.reshape(_C.index_select(at_least_1d(x), dim, at_least_1d(index)), call.shape)


@converts(aten.embedding)
def _embedding(_call: Call, table: Tensor, index: Tensor, *_for_backward: Any) -> Tensor:
    return _C.index_select(table, 0, index)


@converts(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(_call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return _C.index(x, integer_indices(indices))

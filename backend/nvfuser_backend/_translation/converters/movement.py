"""Views, and the other ops that only move elements."""

from collections.abc import Sequence
from typing import Any

import torch

from ..._extension import _C
from ..._interop.data_types import torch_type
from .registry import Call, NotGeneratedError, Tensor, aten, converts, converts_several, prims, sym


@converts(aten.alias, aten.lift_fresh, prims.view_of)
def _same(_call: Call, x: Tensor) -> Tensor:
    return x


@converts(
    aten.view.default,
    aten._unsafe_view,
    aten.squeeze,
    aten.unsqueeze,
    prims.squeeze,
    prims.split_dim,
    prims.collapse_view,
)
def _reshape(call: Call, x: Tensor, *_args: Any) -> Tensor:
    return _C.reshape(x, call.shape)


@converts(aten.view.dtype)
def _view_as_type(call: Call, x: Tensor, dtype: torch.dtype) -> Tensor:
    if torch_type(x.dtype).itemsize != dtype.itemsize or _C.DataType.bool in (x.dtype, call.dtype):
        raise NotGeneratedError("it views elements as booleans, or as ones of another size")
    return _C.bitcast(x, call.dtype)


@converts(aten.expand)
def _expand(call: Call, x: Tensor, *_args: Any, **_kwargs: Any) -> Tensor:
    return _C.expand(x, call.shape)


@converts(prims.broadcast_in_dim)
def _broadcast_in_dim(call: Call, x: Tensor, _shape: Any, dims: Sequence[int]) -> Tensor:
    extents = dict(zip(dims, x.shape, strict=True))
    return _C.expand(
        _C.reshape(x, [extents.get(dim, _C.Sym(1)) for dim in range(len(call.shape))]), call.shape
    )


@converts(aten.permute, prims.transpose)
def _permute(_call: Call, x: Tensor, order: Sequence[int]) -> Tensor:
    return _C.permute(x, order)


@converts(aten.t)
def _transpose(_call: Call, x: Tensor) -> Tensor:
    return _C.permute(x, list(reversed(range(len(x.shape)))))


def _start(x: Tensor, dim: int, start: Any) -> _C.Sym:
    return _C.slice_bound(sym(0 if start is None else start), x.shape[dim])


@converts(aten.slice.Tensor)
def _slice(call: Call, x: Tensor, dim: int = 0, start: Any = None, _end: Any = None, step: Any = 1) -> Tensor:
    return _C.narrow(x, dim, _start(x, dim, start), call.shape[dim], sym(step))


@converts(aten.select.int)
def _select(_call: Call, x: Tensor, dim: int, index: Any) -> Tensor:
    return _C.select(x, dim, sym(index))


@converts_several(aten.split.Tensor, aten.split_with_sizes, aten.unsafe_split, aten.unsafe_split_with_sizes)
def _split(calls: list[Call], x: Tensor, _sizes: Any, dim: int = 0) -> list[Tensor]:
    pieces, start = [], _C.Sym(0)
    for call in calls:
        pieces.append(_C.narrow(x, dim, start, call.shape[dim], _C.Sym(1)))
        start += call.shape[dim]
    return pieces


@converts_several(aten.unbind.int)
def _unbind(calls: list[Call], x: Tensor, dim: int = 0) -> list[Tensor]:
    return [_C.select(x, dim, _C.Sym(index)) for index in range(len(calls))]


@converts(aten.flip, prims.rev)
def _flip(_call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in dims if x.shape else ():
        x = _C.flip(x, dim)
    return x


@converts(aten.repeat)
def _repeat(call: Call, x: Tensor, repeats: Sequence[Any]) -> Tensor:
    extents = [_C.Sym(1)] * (len(repeats) - len(x.shape)) + x.shape
    spaced = _C.reshape(x, [size for extent in extents for size in (_C.Sym(1), extent)])
    tiled = _C.expand(
        spaced,
        [size for times, extent in zip(repeats, extents, strict=True) for size in (sym(times), extent)],
    )
    return _C.copy(_C.reshape(tiled, call.shape), None)


@converts(aten.constant_pad_nd)
def _pad(call: Call, x: Tensor, widths: Sequence[Any], value: Any = 0) -> Tensor:
    return _C.pad(x, [sym(width) for width in widths], call.value(value))


@converts(aten.slice_scatter)
def _slice_scatter(
    _call: Call,
    base: Tensor,
    source: Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Tensor:
    first = _start(base, dim, start)
    stop = base.shape[dim] if end is None else _C.slice_bound(sym(end), base.shape[dim])
    excess = source.shape[dim] - ((stop - first).max(0) + sym(step) - 1) // sym(step)
    if _C.Sym(1) in (excess.min(1), (_C.Sym(0) - excess).min(1)):
        raise NotGeneratedError("its source does not fit the slice")
    return _C.slice_scatter(base, source, dim, first, sym(step))


@converts(aten.select_scatter)
def _select_scatter(_call: Call, base: Tensor, source: Tensor, dim: int, index: Any) -> Tensor:
    return _C.select_scatter(base, source, dim, sym(index))


def _on_diagonal(call: Call, source: Tensor, elsewhere: Any, offset: Any, first: int, second: int) -> Tensor:
    """`source`, whose last dimension runs along the diagonal, in a tensor of the result's shape."""
    rank = len(call.shape)
    first, second = first % rank, second % rank

    def positions(dim: int) -> Tensor:
        steps = _C.iota(call.shape[dim], call.value(0), call.value(1), _C.DataType.int64)
        return _C.reshape(steps, [call.shape[dim], *[1] * (rank - 1 - dim)])

    above = (_C.Sym(0) - sym(offset)).max(0).min(call.shape[first])
    by_row = _C.pad(source, [above, call.shape[first] - above - source.shape[-1]], call.value(0))
    dims = [*(dim for dim in range(rank) if dim not in (first, second)), first, second]
    spread = _C.permute(_C.reshape(by_row, [*by_row.shape, 1]), [dims.index(dim) for dim in range(rank)])
    is_diagonal = call.op("eq", call.op("sub", positions(second), positions(first)), offset)
    return call.op("where", is_diagonal, spread, elsewhere, dtype=call.dtype)


@converts(aten.diagonal_scatter)
def _diagonal_scatter(
    call: Call, base: Tensor, source: Tensor, offset: int = 0, first: int = 0, second: int = 1
) -> Tensor:
    return _on_diagonal(call, source, base, offset, first, second)


@converts(aten.diagonal_backward)
def _diagonal_backward(call: Call, grad: Tensor, _shape: Any, offset: int, first: int, second: int) -> Tensor:
    return _on_diagonal(call, grad, 0, offset, first, second)


@converts(aten.diag_embed)
def _diag_embed(call: Call, x: Tensor, offset: int = 0, first: int = -2, second: int = -1) -> Tensor:
    return _on_diagonal(call, x, 0, offset, first, second)

"""Sorts and selections. All are stable, which is also a right answer where that was not asked for."""

from typing import Any

from ..._extension import _C
from .registry import Call, NotGeneratedError, Tensor, aten, converts, converts_several, numel, sym


def _selectable(x: Tensor) -> Tensor:
    if x.dtype == _C.DataType.bool or _C.Sym(0) in x.shape:
        raise NotGeneratedError("it selects among booleans, or from nothing")
    return x


@converts_several(aten.sort.default, aten.sort.stable)
def _sort(_calls: Any, x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    return _C.sort(x, dim, descending)


@converts_several(aten.topk.default)
def _topk(_calls: Any, x: Tensor, k: Any, dim: int = -1, largest: bool = True, _sorted: bool = True) -> Any:
    return _C.topk(_selectable(x), sym(k), dim, largest)


@converts_several(aten.kthvalue.default)
def _kth_value(_calls: Any, x: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    return _C.kth_value(_selectable(x), sym(k), dim, keepdim)


@converts_several(aten.median.dim)
def _median(_calls: Any, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return _C.median(_selectable(x), dim, keepdim)


@converts(aten.median.default)
def _median_of_all(_call: Call, x: Tensor) -> Tensor:
    count = numel(x)
    if count.min(1) != _C.Sym(1):
        raise NotGeneratedError("it may be of nothing, which gives NaN")
    return _C.median(_C.reshape(_selectable(x), [count]), 0, False)[0]

"""Reductions and running totals."""

from collections.abc import Sequence
from typing import Any

from ..._extension import _C
from ..._tracing.decompositions.pooling import POOLING
from ..._tracing.decompositions.windows import MOST_TAPS
from .registry import Call, NotGeneratedError, Tensor, aten, converts, converts_several, prims

Dims = int | Sequence[int] | None


def _dims(dims: Dims) -> list[int]:
    return [dims] if isinstance(dims, int) else list(dims or ())


@converts(aten.sum.default, aten.sum.dim_IntList, build=_C.sum)
@converts(aten.prod.default, aten.prod.dim_int, build=_C.prod)
@converts(aten.mean.default, aten.mean.dim, build=_C.mean)
def _total(call: Call, x: Tensor, dims: Dims = None, keepdim: bool = False, *, build: Any, **_: Any) -> Any:
    return build(x, _dims(dims), keepdim, call.dtype)


@converts(aten.cumsum.default, build=_C.cumsum)
@converts(aten.cumprod.default, build=_C.cumprod)
def _running_total(call: Call, x: Tensor, dim: int, dtype: Any = None, *, build: Any) -> Any:
    return build(x, dim, call.dtype)


@converts(prims.sum)
def _prims_sum(call: Call, x: Tensor, dims: Sequence[int] | None, output_dtype: Any = None) -> Any:
    return _C.copy(x, call.dtype) if dims is not None and not dims else _total(call, x, dims, build=_C.sum)


@converts(aten.amax, aten.max.default, build=_C.amax)
@converts(aten.amin, aten.min.default, build=_C.amin)
@converts_several(aten.max.dim, build=_C.max_with_index)
@converts_several(aten.min.dim, build=_C.min_with_index)
def _extreme(_calls: Any, x: Tensor, dims: Dims = None, keepdim: bool = False, *, build: Any) -> Any:
    return build(x, _dims(dims), keepdim)


@converts(aten.argmax, build=_C.max_with_index)
@converts(aten.argmin, build=_C.min_with_index)
def _position(_call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False, *, build: Any) -> Any:
    return build(x, _dims(dim), keepdim)[1]


@converts(aten.all.default, aten.all.dim, aten.all.dims)
def _all(call: Call, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    """As a product, which unlike a minimum is defined for no elements."""
    truth = _C.cast(x, _C.DataType.bool)
    if dims is None or _dims(dims):
        truth = _C.prod(truth, _dims(dims), keepdim, _C.DataType.bool)
    return _C.cast(truth, call.dtype)


@converts(aten.any.default, aten.any.dim, aten.any.dims)
def _any(call: Call, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return _C.cast(call.op("logical_not", _all(call, call.op("logical_not", x), dims, keepdim)), call.dtype)


@converts_several(aten.var_mean.correction)
def _var_mean(
    _calls: Any, x: Tensor, dims: Dims = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    if isinstance(correction, _C.Scalar):
        raise NotGeneratedError("its correction is not a constant")
    return _C.var_mean(x, _dims(dims), 1 if correction is None else correction, keepdim)


@converts(aten.var.correction)
def _var(call: Call, *args: Any, **kwargs: Any) -> Tensor:
    return _var_mean(call, *args, **kwargs)[0]


@converts(prims.var)
def _prims_var(call: Call, x: Tensor, dims: Dims, correction: Any = 1, output_dtype: Any = None) -> Tensor:
    return _var_mean(call, x, dims, correction=correction)[0]


@converts(*POOLING)
def _pool_that_was_left_whole(*_args: Any, **_kwargs: Any) -> Tensor:
    raise NotGeneratedError(
        f"kernels pool only floats, in fixed windows that adjoin or have at most {MOST_TAPS} elements"
    )

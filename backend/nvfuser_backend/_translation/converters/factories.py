"""Tensors made from nothing. Their shape, type and layout are the traced ones."""

from typing import Any

import torch

from ..._extension import _C
from .registry import Call, NotGeneratedError, Tensor, aten, converts, prims


@converts(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero, value=0)
@converts(aten.ones, aten.ones_like, aten.new_ones, value=1)
def _constant(call: Call, *_args: Any, value: int, **_kwargs: Any) -> Tensor:
    return call.full(value)


@converts(aten.empty, aten.empty_like, aten.new_empty)
def _empty(call: Call, *_args: Any, **_kwargs: Any) -> Tensor:
    if (
        torch.are_deterministic_algorithms_enabled()
        and torch._C._get_deterministic_fill_uninitialized_memory()
    ):
        raise NotGeneratedError("deterministic mode defines what it holds")
    return call.full(0)


@converts(aten.full, aten.full_like, aten.new_full, aten.scalar_tensor)
def _full(call: Call, *args: Any, **_kwargs: Any) -> Tensor:
    return call.full(args[-1])


@converts(aten.arange)
def _arange(call: Call, *bounds: Any, **_kwargs: Any) -> Tensor:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    if call.dtype.name.startswith(("int", "uint")) and any(isinstance(x, float) for x in (start, step)):
        raise NotGeneratedError("it counts integers with float bounds")
    if call.dtype == _C.DataType.bool:
        raise NotGeneratedError("it counts in booleans")
    return _C.iota(call.shape[0], call.value(start), call.value(step), call.dtype)


@converts(prims.iota)
def _iota(call: Call, _length: Any, *, start: Any, step: Any, **_kwargs: Any) -> Tensor:
    return _C.iota(call.shape[0], call.value(start), call.value(step), call.dtype)


@converts(aten.rand.default, aten.rand_like.default, normal=False)
@converts(aten.randn.default, aten.randn_like.default, normal=True)
def _random(call: Call, *_args: Any, normal: bool, **_kwargs: Any) -> Tensor:
    return _C.random(call.fusion, call.shape, normal, call.dtype)

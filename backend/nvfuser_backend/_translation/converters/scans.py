"""Running totals."""

from typing import Any

import torch

from ..._extension import _C
from .registry import Call, converts

aten = torch.ops.aten


@converts(aten.cumsum.default)
def _cumsum(call: Call, x: _C.TensorView, dim: int, dtype: Any = None) -> _C.TensorView:
    return _C.cumsum(x, dim, call.dtype)


@converts(aten.cumprod.default)
def _cumprod(call: Call, x: _C.TensorView, dim: int, dtype: Any = None) -> _C.TensorView:
    return _C.cumprod(x, dim, call.dtype)

"""Attention that a rewrite chose for a generated kernel. Products become IR later, once sizes are known."""

import torch

from ..._extension import _C
from .registry import Call, Tensor, converts


@converts(torch.ops.nvfuser_backend.attention)
def _attention(
    _call: Call, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> Tensor:
    return _C.attention(query, key, value, mask, scale)

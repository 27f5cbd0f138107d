"""The gradients of reflected and replicated pads, as sums of slices. ATen adds every element by an atomic."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .registry import aten, decomposes, wide

# From a margin's gradient and its axis, to what it adds to the input, and how far from the edge.
_Fold = Callable[[Tensor, int], tuple[Tensor, int]]


def _mirrored(margin: Tensor, dim: int) -> tuple[Tensor, int]:
    return margin.flip(dim), 1


def _summed(margin: Tensor, dim: int) -> tuple[Tensor, int]:
    return margin.sum(dim, keepdim=True), 0


def _pad_backward(fold: _Fold, gradient: Tensor, x: Tensor, widths: Sequence[int]) -> Any:
    if not all(isinstance(width, int) and width >= 0 for width in widths):
        return NotImplemented
    total = wide(gradient)
    for inner, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        dim, size = -1 - inner, x.shape[-1 - inner]
        padded, total = total, total.narrow(dim, before, size)
        for start, width, order in (0, before, 1), (before + size, after, -1):
            if width > 0:
                share, gap = fold(padded.narrow(dim, start, width), dim)
                gaps = [gap, size - gap - share.shape[dim]][::order]
                total = total + aten.constant_pad_nd(share, [0, 0] * inner + gaps)
    return total.to(gradient.dtype).clone(memory_format=torch.contiguous_format)


for _name, _fold in ("reflection", _mirrored), ("replication", _summed):
    _ops = (getattr(aten, f"{_name}_pad{rank}d_backward").default for rank in (1, 2, 3))
    decomposes(*_ops)(functools.partial(_pad_backward, _fold))

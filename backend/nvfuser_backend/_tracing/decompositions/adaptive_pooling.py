"""Adaptive pooling.

The windows that hold an element are themselves an adaptive window, over the result. So the backward pass
pools too, with the sizes swapped.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .registry import Decomposition, aten, corrects_composite, decomposes, wide
from .windows import Windows, flat_positions


def _windows(x: Tensor, counts: Sequence[int], rank: int) -> Windows | None:
    """None for what eager refuses, and for empty tensors."""
    if len(counts) != rank or x.ndim - rank not in (1, 2) or not x.is_floating_point():
        return None
    if not all(guard_or_false(size > 0) for size in (*x.shape, *counts)):
        return None
    return Windows(x.shape[-rank:], counts, x.device)


def _in_eagers_layout(result: Tensor, x: Tensor, rank: int) -> Tensor:
    return result.clone(memory_format=suggest_memory_format(x) if rank == 2 else torch.contiguous_format)


@corrects_composite(aten.adaptive_avg_pool2d.default, aten.adaptive_avg_pool3d.default)
def _global_average(pytorchs: Decomposition, x: Tensor, counts: Sequence[int]) -> Any:
    """PyTorch's puts the channels of its mean last with as_strided, which only ATen can run."""
    is_global = x.ndim == len(counts) + 2 and all(guard_or_false(count == 1) for count in counts)
    if not is_global or (layout := suggest_memory_format(x)) == torch.contiguous_format:
        return pytorchs(x, counts)
    return x.mean(list(range(2, x.ndim)), keepdim=True).clone(memory_format=layout)


def _average(x: Tensor, counts: Sequence[int], *, rank: int) -> Any:
    if (windows := _windows(x, counts, rank)) is None:
        return NotImplemented
    return _in_eagers_layout((windows.sums(wide(x)) / windows.areas()).to(x.dtype), x, rank)


def _average_backward(grad: Tensor, x: Tensor, *, rank: int) -> Any:
    windows, holders = _windows(x, grad.shape[-rank:], rank), _windows(grad, x.shape[-rank:], rank)
    if windows is None or holders is None:
        return NotImplemented
    return _in_eagers_layout(holders.sums(wide(grad) / windows.areas()).to(x.dtype), x, rank)


def _maximum(x: Tensor, counts: Sequence[int], *, rank: int) -> Any:
    if (windows := _windows(x, counts, rank)) is None:
        return NotImplemented
    results = windows.maxima(x, flat_positions(x.shape[-rank:], x.device))
    return tuple(_in_eagers_layout(result, x, rank) for result in results)


def _maximum_backward(grad: Tensor, x: Tensor, indices: Tensor, *, rank: int) -> Any:
    if (holders := _windows(grad, x.shape[-rank:], rank)) is None:
        return NotImplemented
    total = holders.sums_where_equal(wide(grad), indices, flat_positions(x.shape[-rank:], x.device))
    return _in_eagers_layout(total.to(x.dtype), x, rank)


def _register() -> None:
    for name, decomposition in (
        ("_adaptive_avg_pool{}d", _average),
        ("_adaptive_avg_pool{}d_backward", _average_backward),
        ("adaptive_max_pool{}d", _maximum),
        ("adaptive_max_pool{}d_backward", _maximum_backward),
    ):
        for rank in (2, 3):
            decomposes(getattr(aten, name.format(rank)).default)(functools.partial(decomposition, rank=rank))


_register()

"""Ops that only move elements. Their CPU kernels keep channels last, and their GPU kernels do not."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from .registry import Decomposition, aten, corrects


@corrects(
    aten.channel_shuffle.default,
    aten.pixel_shuffle.default,
    aten.pixel_unshuffle.default,
    aten.reflection_pad2d.default,
    aten.reflection_pad3d.default,
    aten.replication_pad2d.default,
    aten.replication_pad3d.default,
)
def _in_eagers_layout(pytorchs: Decomposition, x: Tensor, *args: Any) -> Any:
    layout = suggest_memory_format(x) if x.is_cpu else torch.contiguous_format
    return pytorchs(x, *args).clone(memory_format=layout)  # A shuffle that moves nothing still copies.


@corrects(aten.roll.default)
def _roll(pytorchs: Decomposition, x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    """The CPU joins two pieces, and an empty one makes the result contiguous."""
    if dims and x.is_cpu and suggest_memory_format(x) != torch.contiguous_format and all(shifts):
        return _in_eagers_layout(pytorchs, x, shifts, dims)
    return pytorchs(x, shifts, dims).contiguous()


@corrects(aten.im2col.default)
def _im2col(
    pytorchs: Decomposition, x: Tensor, taps: Any, dilation: Any, padding: Sequence[int], stride: Any
) -> Any:
    if min(padding) < 0 or not (x.is_floating_point() or x.dtype == torch.bool):
        return NotImplemented
    return pytorchs(x, taps, dilation, padding, stride)

"""The passes that ATen makes around a convolution, for its bias and its layouts. Here they fuse.

A convolution that only mixes the channels of each pixel becomes a matrix product, which has epilogues.
"""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_for_memory_format_or_false
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from .registry import aten, decomposes


def _library_layout(x: Tensor, weight: Tensor, settings: Any) -> torch.memory_format:
    if x.ndim != weight.ndim or x.ndim not in (4, 5) or has_free_unbacked_symbols((x, weight)):
        return torch.contiguous_format
    backend = torch._C._select_conv_backend(x, weight, None, *settings)
    return torch._C._conv_determine_backend_memory_format(x, weight, backend)


def _in_layout(x: Tensor, layout: torch.memory_format) -> Tensor:
    """Channels-last where ATen would copy it into that, as after a group norm."""
    if layout == torch.contiguous_format or is_contiguous_for_memory_format_or_false(x, memory_format=layout):
        return x
    return x.clone(memory_format=layout)


def _is_product(x: Tensor, weight: Tensor, layout: torch.memory_format, settings: Any) -> bool:
    """Float32 is left out: convolutions take it as TF32 by default, and products do not."""
    stride, padding, dilation, transposed, _, groups = settings
    if layout == torch.contiguous_format or transposed or x.dtype not in (torch.bfloat16, torch.float16):
        return False
    conditions = [
        *(size == 1 for size in (*weight.shape[2:], *stride, groups)),
        *(size == 0 for size in padding),
        *(size > 0 for size in dilation),  # Eager refuses the others.
        *(channels % 8 == 0 for channels in weight.shape[:2]),  # Tiled kernels need aligned rows.
    ]
    return weight.dtype == x.dtype and all(map(statically_known_true, conditions))


def _mix_channels(x: Tensor, matrix: Tensor) -> Tensor:
    pixels = x.movedim(1, -1)
    return pixels.flatten(0, -2).mm(matrix).view(*pixels.shape[:-1], matrix.shape[1]).movedim(-1, 1)


@decomposes(aten.convolution.default)
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    layout = _library_layout(x, weight, settings)
    ready = _in_layout(x, layout)
    if _is_product(x, weight, layout, settings):
        result = _mix_channels(ready, weight.flatten(1).T)
    elif bias is None and ready is x:
        return NotImplemented
    else:
        result = aten.convolution(ready, weight, None, *settings)
    return result if bias is None else result + bias.view(-1, *[1] * (weight.ndim - 2))


@decomposes(aten.convolution_backward.default)
def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *args: Any) -> Any:
    *settings, (for_input, for_weight, for_bias) = args
    layout = _library_layout(x, weight, settings)
    ready_grad, ready = _in_layout(grad, layout), _in_layout(x, layout)
    by_product = for_input and _is_product(x, weight, layout, settings)
    if not for_bias and not by_product and ready_grad is grad and ready is x:
        return NotImplemented
    input_grad = weight_grad = None
    if any(wanted := [for_input and not by_product, for_weight, False]):
        input_grad, weight_grad, _ = aten.convolution_backward(
            ready_grad, ready, weight, bias_sizes, *settings, wanted
        )
    if by_product:
        input_grad = _mix_channels(ready_grad, weight.flatten(1))
    return input_grad, weight_grad, grad.sum([0, *range(2, grad.ndim)]) if for_bias else None

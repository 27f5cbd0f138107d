"""The passes that ATen makes around a convolution, for its bias and its layouts. Here they fuse."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_for_memory_format_or_false
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from .registry import aten, decomposes


def _as_library_wants(operands: list[Tensor], x: Tensor, weight: Tensor, settings: Any) -> list[Tensor]:
    """Channels-last where ATen would copy them into that, as after a group norm."""
    if x.ndim != weight.ndim or x.ndim not in (4, 5) or has_free_unbacked_symbols((x, weight)):
        return operands
    backend = torch._C._select_conv_backend(x, weight, None, *settings)
    layout = torch._C._conv_determine_backend_memory_format(x, weight, backend)
    return [
        y
        if layout == torch.contiguous_format
        or is_contiguous_for_memory_format_or_false(y, memory_format=layout)
        else y.clone(memory_format=layout)
        for y in operands
    ]


@decomposes(aten.convolution.default)
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    (ready,) = _as_library_wants([x], x, weight, settings)
    if bias is None and ready is x:
        return NotImplemented
    result = aten.convolution(ready, weight, None, *settings)
    return result if bias is None else result + bias.view(-1, *[1] * (weight.ndim - 2))


@decomposes(aten.convolution_backward.default)
def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *args: Any) -> Any:
    *settings, (for_input, for_weight, for_bias) = args
    ready_grad, ready = _as_library_wants([grad, x], x, weight, settings)
    if not for_bias and ready_grad is grad and ready is x:
        return NotImplemented
    bias_grad = grad.sum([0, *range(2, grad.ndim)]) if for_bias else None
    if not for_input and not for_weight:
        return None, None, bias_grad
    wanted = [for_input, for_weight, False]
    return *aten.convolution_backward(ready_grad, ready, weight, bias_sizes, *settings, wanted)[:2], bias_grad

"""A convolution's bias. ATen adds it, and sums its gradient, in passes of their own; here those fuse."""

from typing import Any

from torch import Tensor

from .registry import aten, decomposes


@decomposes(aten.convolution.default)
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    if bias is None:
        return NotImplemented
    return aten.convolution(x, weight, None, *settings) + bias.view(-1, *[1] * (weight.ndim - 2))


@decomposes(aten.convolution_backward.default)
def _convolution_backward(grad: Tensor, *args: Any) -> Any:
    *settings, (for_input, for_weight, for_bias) = args
    if not for_bias:
        return NotImplemented
    bias_grad = grad.sum([0, *range(2, grad.ndim)])
    if not for_input and not for_weight:
        return None, None, bias_grad
    return *aten.convolution_backward(grad, *settings, [for_input, for_weight, False])[:2], bias_grad

"""Activations and other elementwise ops.

A comparison with a number rounds it to the tensor's type. Some of eager's kernels do that too, and others
compare in float32, which can depend on the device.
"""

from typing import Any

import torch
from torch import Tensor

from .registry import Decomposition, aten, corrects, decomposes, wide


def _wide_on_the_cpu(x: Tensor) -> Tensor:
    return wide(x) if x.is_cpu else x


@corrects(aten.hardtanh_backward.default)
def _hardtanh_backward(pytorchs: Decomposition, grad: Tensor, x: Tensor, low: float, high: float) -> Any:
    return pytorchs(grad, wide(x), low, high)


@corrects(aten.gelu.default, aten.gelu_backward.default)
def _gelu(pytorchs: Decomposition, *operands: Tensor, approximate: str = "none") -> Any:
    """On 16-bit floats a converter has a shorter way, through an op that tracing would take apart."""
    if approximate == "none" and {x.dtype for x in operands} in ({torch.float16}, {torch.bfloat16}):
        return NotImplemented
    return pytorchs(*operands, approximate=approximate)


@decomposes(aten.threshold.default)
def _threshold(x: Tensor, bound: float, value: float) -> Tensor:
    compared = _wide_on_the_cpu(x)
    return torch.where(compared <= compared.new_full((), bound), x.new_full((), value), x)


@corrects(aten.threshold_backward.default)
def _threshold_backward(pytorchs: Decomposition, grad: Tensor, x: Tensor, bound: float) -> Any:
    return pytorchs(grad, x if bound == 0 else _wide_on_the_cpu(x), bound)


@decomposes(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def _shrink_backward(grad: Tensor, x: Tensor, bound: float) -> Tensor:
    return torch.where(x.abs() <= bound, 0, grad)


@decomposes(aten.softshrink.default)
def _softshrink(x: Tensor, bound: float = 0.5) -> Tensor:
    operand = _wide_on_the_cpu(x)
    return torch.where(operand.abs() <= bound, 0, operand - operand.sign() * bound).to(x.dtype)


def _logit_bounds(x: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x`, `eps` and `1 - eps`, in the type that eager compares them in."""
    x = x if x.is_cpu else wide(x)
    low = x.new_full((), eps)
    return x, low, 1 - low


@corrects(aten.logit.default)
def _logit(pytorchs: Decomposition, x: Tensor, eps: float | None = None) -> Any:
    if eps is None or eps < 0 or not x.is_floating_point():
        return pytorchs(x, eps)
    operand, low, high = _logit_bounds(x, eps)
    return pytorchs(torch.where(operand < low, low, torch.where(operand > high, high, operand))).to(x.dtype)


@corrects(aten.logit_backward.default)
def _logit_backward(pytorchs: Decomposition, grad: Tensor, x: Tensor, eps: float | None = None) -> Any:
    if eps is None or eps < 0:
        return pytorchs(grad, x)
    operand, low, high = _logit_bounds(x, eps)
    return torch.where((operand < low) | (operand > high), 0, pytorchs(grad, x))


@decomposes(aten.silu_backward.default)
def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    """PyTorch's spells the sigmoid out, which hides it from the quick one."""
    operand = wide(x)
    gate = operand.sigmoid()
    return (grad * gate * (1 + operand * (1 - gate))).to(torch.promote_types(grad.dtype, x.dtype))


@corrects(aten.log_sigmoid_forward.default)
def _log_sigmoid(pytorchs: Decomposition, x: Tensor) -> Any:
    return pytorchs(x.contiguous() if x.is_cpu else x)


@corrects(aten.glu.default)
def _glu(pytorchs: Decomposition, x: Tensor, dim: int = -1) -> Any:
    return pytorchs(x, dim) if x.is_floating_point() else NotImplemented


@decomposes(aten.frac.default)
def _frac(x: Tensor) -> Tensor:
    return x - x.trunc()


@corrects(aten.xlogy.Tensor, aten.special_xlog1py.default)
def _times_a_logarithm(pytorchs: Decomposition, x: Any, y: Any) -> Any:
    """PyTorch's takes its layout from `y`, and eager from `x` first."""
    result = pytorchs(x, y)
    return aten.copy(torch.empty_like(x * y, dtype=result.dtype), result)


@decomposes(aten.native_dropout.default)
def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """PyTorch's draws in the input's type, and 16 bits would bias the rate."""
    if train is False or not x.is_floating_point():
        return NotImplemented
    torch._check(0 <= p <= 1, lambda: f"dropout probability has to be between 0 and 1, but got {p}")
    keep = torch.rand_like(x, dtype=torch.float32) >= p
    return (wide(x) * keep * (0.0 if p == 1 else 1 / (1 - p))).to(x.dtype), keep


@corrects(aten.native_dropout_backward.default)
def _dropout_backward(pytorchs: Decomposition, grad: Tensor, keep: Tensor, scale: float) -> Any:
    """PyTorch's rounds the scale to 16 bits, which biases every gradient."""
    if not grad.is_floating_point():
        return NotImplemented
    return pytorchs(wide(grad), keep, scale).to(grad.dtype)

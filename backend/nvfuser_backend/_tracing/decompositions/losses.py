"""Losses."""

from array import array
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, sym_eq

from .registry import Decomposition, asserting, aten, corrects, decomposes, wide

_MEAN, _SUM = 1, 2
# The bounds in eager's binary cross entropy. The second is a float32 in every type.
_LEAST_LOGARITHM = -100
_LEAST_VARIANCE = array("f", [1e-12])[0]


@corrects(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def _nll_loss(
    pytorchs: Decomposition, x: Tensor, target: Tensor, weight: Tensor | None, *settings: int
) -> Any:
    """PyTorch's rounds the sum and the count to 16 bits before it divides them."""
    loss, total_weight = pytorchs(wide(x), target, None if weight is None else wide(weight), *settings)
    return loss.to(x.dtype).contiguous(), total_weight.to(x.dtype)


@decomposes(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """As a comparison, whose sum along the classes the compiler knows without a pass over them."""
    dim = min(x.ndim - 1, 1)
    if reduction == _MEAN and x.dtype == torch.float16:
        # The total can overflow. This recount is the forward pass's own, so the two are merged.
        forward = aten.nll_loss2d_forward if x.ndim > 2 else aten.nll_loss_forward
        recount = forward(wide(x), target, None if weight is None else wide(weight), _MEAN, ignore_index)[1]
        total_weight = torch.where(total_weight.isinf(), recount, total_weight)
    grad = (grad / total_weight).to(grad.dtype) if reduction == _MEAN else grad
    counted = target != ignore_index
    if weight is not None:
        grad = grad * weight.gather(0, torch.where(counted, target, 0).long().flatten()).view(target.shape)
    grad = torch.where(counted, -grad, 0)
    classes = torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - dim - 1))
    per_row = [*target.shape[:dim], 1, *target.shape[dim:]] if x.ndim > 1 else [1]
    return torch.where(classes == target.view(per_row), grad.view(per_row), 0).contiguous()


@corrects(aten.smooth_l1_loss_backward.default)
def _smooth_l1_loss_backward(
    pytorchs: Decomposition, grad: Tensor, x: Tensor, target: Tensor, *settings: Any
) -> Any:
    """PyTorch's takes the sign of NaN, which is zero."""
    difference = x - target
    return torch.where(difference.isnan(), difference, pytorchs(grad, x, target, *settings))


@corrects(aten.huber_loss.default, aten.soft_margin_loss.default, before_autograd=True)
@corrects(aten.binary_cross_entropy.default, before_autograd=True)  # Its decomposition is replaced below.
def _in_the_inputs_type(pytorchs: Decomposition, x: Tensor, *args: Any) -> Any:
    return pytorchs(x, *args).to(x.dtype)


@corrects(aten.binary_cross_entropy_with_logits.default, before_autograd=True)
def _in_the_targets_type(pytorchs: Decomposition, x: Tensor, target: Tensor, *args: Any) -> Any:
    return pytorchs(x, target, *args).to(target.dtype)


def _weighted(terms: Tensor, weight: Tensor | None) -> Tensor:
    return terms if weight is None else (terms * weight).to(terms.dtype)


def _have_one_shape(x: Tensor, target: Tensor) -> bool:
    """Eager squeezes both, so it takes some others too."""
    return x.ndim == target.ndim and guard_or_false(sym_eq(x.shape, target.shape))


@decomposes(aten.binary_cross_entropy.default)
def _binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Any:
    """PyTorch's lets through what is not a probability. Eager rounds each step to the input's type."""
    if not _have_one_shape(x, target):
        return NotImplemented
    log_yes, log_no = (each.clamp_min(_LEAST_LOGARITHM) for each in (x.log(), (-x).log1p()))
    are_probabilities = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)
    target = asserting(are_probabilities, target)
    losses = _weighted(log_no * (target - 1) - log_yes * target, weight)  # First operands give the layout.
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses


@decomposes(aten.binary_cross_entropy_backward.default)
def _binary_cross_entropy_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Any:
    if not _have_one_shape(x, target):
        return NotImplemented
    variance = torch.maximum((1 - x) * x, x.new_full((), _LEAST_VARIANCE))
    result = _weighted((x - target) * grad / variance, weight)
    return result / x.numel() if reduction == _MEAN else result

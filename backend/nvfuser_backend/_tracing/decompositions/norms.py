"""Softmax, normalizations and norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import canonicalize_dims, suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .registry import Decomposition, aten, corrects, decomposes, wide

_MOST_SEPARATE_NORMS = 4


def _softmax_parts(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The softmax in the computation type, and the rows' maxima. It divides once a row, not an element."""
    x = wide(x.contiguous())
    largest = x if guard_or_false(x.numel() == 0) else x.amax(dim, keepdim=True)
    weights = (x - largest).exp()
    return weights * weights.sum(dim, keepdim=True).reciprocal(), largest


@decomposes(aten._softmax.default)
def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return _softmax_parts(x, dim)[0].to(torch.float32 if half_to_float else x.dtype)


@decomposes(aten._safe_softmax.default)
def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Fully masked rows give zeros. Their maximum shows it, which saves PyTorch's extra reduction."""
    result, largest = _softmax_parts(x.to(dtype or x.dtype), dim)
    return result.masked_fill(largest == -math.inf, 0).to(dtype or x.dtype)


@corrects(aten.logsumexp.default)
def _logsumexp(pytorchs: Decomposition, x: Tensor, dims: list[int], keepdim: bool = False) -> Any:
    """PyTorch's replaces an infinite maximum before it subtracts, so its sums are not a softmax's."""
    if not x.is_floating_point() or x.ndim == 0 or not dims or guard_or_false(x.numel() == 0):
        return pytorchs(x, dims, keepdim)
    operand = wide(x)
    largest = operand.amax(dims, keepdim=True)
    result = (operand - largest).exp().sum(dims, keepdim=True).log() + largest
    result = torch.where(largest.isinf(), largest, result).to(x.dtype)
    return result if keepdim else result.squeeze(dims)


def _mixes_types(x: Tensor, *parameters: Any) -> bool:
    """Then the CPU keeps its statistics in float32, and only batch norm runs on a GPU."""
    return any(isinstance(other, Tensor) and other.dtype != x.dtype for other in parameters)


@corrects(
    aten._batch_norm_no_update.default,
    aten._batch_norm_with_update.default,
    aten._native_batch_norm_legit.default,
    aten._native_batch_norm_legit.no_stats,
    aten.native_batch_norm.default,
)
def _batch_norm(pytorchs: Decomposition, x: Tensor, *args: Any) -> Any:
    if not x.is_cpu:
        return pytorchs(x, *args)
    result, *statistics = pytorchs(wide(x) if _mixes_types(x, *args) else x, *args)
    return result.to(x.dtype).contiguous(memory_format=suggest_memory_format(x)), *statistics


@corrects(aten._batch_norm_with_update_functional.default, aten._native_batch_norm_legit_functional.default)
def _batch_norm_with_new_averages(pytorchs: Decomposition, *args: Any) -> Any:
    """PyTorch's rounds the old averages' share to 16 bits."""

    def rounding_once(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, *rest: Any) -> Any:
        *results, new_mean, new_variance = pytorchs(x, weight, bias, wide(mean), wide(variance), *rest)
        return *results, new_mean.to(mean.dtype), new_variance.to(variance.dtype)

    return _batch_norm(rounding_once, *args)


@corrects(aten.native_layer_norm.default)
def _layer_norm(pytorchs: Decomposition, x: Tensor, *args: Any) -> Any:
    if not _mixes_types(x, *args):
        return pytorchs(x, *args)
    if not x.is_cpu:
        return NotImplemented
    result, *statistics = pytorchs(wide(x), *args)
    return result.to(x.dtype), *statistics


@decomposes(aten.native_group_norm.default)
def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> Any:
    """PyTorch's takes another route on the CPU, through as_strided."""
    operand = wide(x)
    kept = operand if _mixes_types(x, weight, bias) else x
    if not x.is_floating_point() or _mixes_types(kept if x.is_cpu else x, weight, bias):
        return NotImplemented
    grouped = operand.unflatten(1, (groups, channels // groups))
    variance, mean = torch.var_mean(grouped, list(range(2, grouped.ndim)), correction=0, keepdim=True)
    scale = (variance + eps).rsqrt()
    result = ((grouped - mean) * scale).flatten(1, 2)
    per_channel = [channels] + [1] * (x.ndim - 2)
    result = result if weight is None else result * weight.view(per_channel)
    result = result if bias is None else result + bias.view(per_channel)
    return result.to(x.dtype), *(each.view(batch, groups).to(kept.dtype) for each in (mean, scale))


@decomposes(aten._weight_norm_interface.default)
def _weight_norm(direction: Tensor, length: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """Eager's backward kernel takes the norm in float32, which PyTorch's gives it only for bfloat16."""
    operand = wide(direction)
    others = [axis for axis in range(operand.ndim) if axis != dim]
    norm = torch.linalg.vector_norm(operand, dim=others, keepdim=True) if others else operand.abs()
    return (operand * (length.view(norm.shape) / norm)).to(direction.dtype), norm.view(length.shape)


@corrects(aten.linalg_vector_norm.default, before_autograd=True)
def _vector_norm(
    pytorchs: Decomposition,
    x: Tensor,
    order: float = 2,
    dims: Sequence[int] | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """PyTorch's keeps a dimension of size 1 that is counted from the end."""
    return pytorchs(x, order, dims and canonicalize_dims(x.ndim, dims), *args, **kwargs)


@decomposes(aten._foreach_norm.Scalar)
def _norm_of_each(tensors: Sequence[Tensor], order: float = 2, dtype: torch.dtype | None = None) -> Any:
    """Each is then a kernel of its own, where ATen has two for a whole list."""
    if not 0 < len(tensors) <= _MOST_SEPARATE_NORMS:
        return NotImplemented
    return [torch.linalg.vector_norm(x, order, dtype=dtype) for x in tensors]

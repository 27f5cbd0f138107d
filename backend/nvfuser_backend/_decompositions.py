"""Which ops are broken into simpler ones before the graph is split into forward and backward.

They are those whose parts have generated kernels, since the rest are faster whole; of a convolution, only the
bias is split off. Most of the decompositions are PyTorch's.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._ops import OperatorBase
from torch._prims_common import get_computation_dtype
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.utils._pytree import tree_leaves

from ._data_types import data_type
from ._extension import _C
from ._pooling import POOLING

aten = torch.ops.aten

_FROM_PYTORCH = """
    celu elu elu_backward gelu gelu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward hardtanh hardtanh_backward leaky_relu leaky_relu_backward
    log_sigmoid_backward log_sigmoid_forward mish mish_backward _prelu_kernel _prelu_kernel_backward
    sigmoid_backward silu softplus softplus_backward softshrink tanh_backward threshold threshold_backward

    deg2rad frac heaviside isneginf isposinf linalg_cross logaddexp logaddexp2 logit logit_backward
    nan_to_num rad2deg sinc special_entr special_xlog1py xlogy

    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional batch_norm_backward
    cudnn_batch_norm cudnn_batch_norm_backward _fused_rms_norm _fused_rms_norm_backward
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    native_batch_norm native_batch_norm_backward native_dropout_backward native_group_norm_backward
    native_layer_norm native_layer_norm_backward _weight_norm_interface

    aminmax count_nonzero linalg_vector_norm _log_softmax _log_softmax_backward_data logsumexp nansum
    norm _softmax_backward_data std std_mean

    binary_cross_entropy_with_logits huber_loss huber_loss_backward mse_loss mse_loss_backward
    nll_loss_forward nll_loss2d_forward smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward

    channel_shuffle detach eye im2col pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
    reflection_pad3d replication_pad1d replication_pad2d replication_pad3d _reshape_alias roll rot90
    select_backward slice_backward stack transpose tril triu alias_copy expand_copy permute_copy
    squeeze_copy t_copy transpose_copy unsqueeze_copy view_copy
"""


def _softmax_parts(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The softmax in the computation type, and the rows' maxima. It divides once a row, not an element."""
    wide = x.contiguous().to(get_computation_dtype(x.dtype))
    largest = wide if guard_or_false(x.numel() == 0) else wide.amax(dim, keepdim=True)
    weights = (wide - largest).exp()
    return weights * weights.sum(dim, keepdim=True).reciprocal(), largest


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return _softmax_parts(x, dim)[0].to(torch.float32 if half_to_float else x.dtype)


def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Fully masked rows give zeros. Their maximum shows it, which saves PyTorch's extra reduction."""
    result, largest = _softmax_parts(x.to(dtype or x.dtype), dim)
    return result.masked_fill(largest == -math.inf, 0).to(dtype or x.dtype)


def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    """PyTorch's spells the sigmoid out, which hides it from the quick one."""
    wide = x.to(get_computation_dtype(x.dtype))
    gate = wide.sigmoid()
    return (grad * gate * (1 + wide * (1 - gate))).to(torch.promote_types(grad.dtype, x.dtype))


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
    mean = 1
    dim = min(x.ndim - 1, 1)
    grad = grad / total_weight if reduction == mean else grad
    counted = target != ignore_index
    if weight is not None:
        grad = grad * weight.gather(0, torch.where(counted, target, 0).long().flatten()).view(target.shape)
    grad = torch.where(counted, -grad, 0)
    classes = torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - dim - 1))
    per_row = [*target.shape[:dim], 1, *target.shape[dim:]] if x.ndim > 1 else [1]
    return torch.where(classes == target.view(per_row), grad.view(per_row), 0).contiguous()


def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's takes another route on the CPU, through as_strided."""
    grouped = x.to(get_computation_dtype(x.dtype)).unflatten(1, (groups, channels // groups))
    variance, mean = torch.var_mean(grouped, list(range(2, grouped.ndim)), correction=0, keepdim=True)
    scale = (variance + eps).rsqrt()
    result = ((grouped - mean) * scale).flatten(1, 2)
    per_channel = [channels] + [1] * (x.ndim - 2)
    result = result if weight is None else result * weight.view(per_channel)
    result = result if bias is None else result + bias.view(per_channel)
    return result.to(x.dtype), mean.view(batch, groups).to(x.dtype), scale.view(batch, groups).to(x.dtype)


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """PyTorch's draws in the input's type, and 16 bits would bias the rate."""
    if train is False or not x.is_floating_point():
        return NotImplemented
    keep = torch.rand_like(x, dtype=torch.float32) >= p
    return (x.to(get_computation_dtype(x.dtype)) * keep * (0.0 if p == 1 else 1 / (1 - p))).to(x.dtype), keep


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    """ATen adds the bias in a pass of its own. Here it joins the next kernel."""
    if bias is None:
        return NotImplemented
    return aten.convolution(x, weight, None, *settings) + bias.view(-1, *[1] * (weight.ndim - 2))


def _where_kernels_can(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Ops on complex, sparse and other tensors that only ATen handles stay whole."""

    @functools.wraps(decomposition)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        for value in tree_leaves((args, kwargs)):
            if isinstance(value, Tensor) and (
                data_type(value.dtype) == _C.DataType.opaque or value.layout != torch.strided
            ):
                return NotImplemented
        return decomposition(*args, **kwargs)

    return guarded


@functools.cache
def decompositions(fallback_random: bool) -> dict[OperatorBase, Callable[..., Any]]:
    table = dict(get_decompositions([getattr(aten, name) for name in _FROM_PYTORCH.split()]))
    table |= POOLING | {
        aten.convolution.default: _convolution,
        aten.silu_backward.default: _silu_backward,
        aten._softmax.default: _softmax,
        aten._safe_softmax.default: _safe_softmax,
        aten.nll_loss_backward.default: _nll_loss_backward,
        aten.nll_loss2d_backward.default: _nll_loss_backward,
        aten.native_group_norm.default: _group_norm,
        aten.zero.default: torch.zeros_like,  # Its meta kernel forgets the strides.
    }
    if not fallback_random:
        table[aten.native_dropout.default] = _dropout
    return {op: _where_kernels_can(decomposition) for op, decomposition in table.items()}

"""Which ops are broken into simpler ones before the graph is split into forward and backward.

They are those whose parts have generated kernels, since the rest are faster whole; of most convolutions, only
the bias is split off. The decompositions are PyTorch's, except where those differ from eager or are slow.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._ops import OperatorBase
from torch.utils._pytree import tree_leaves

from ..._interop.data_types import kernels_take

# They register themselves.
from . import adaptive_pooling, convolutions, elementwise, losses, movement, norms, padding, sampling  # noqa: F401
from .pooling import POOLING
from .refusals import eager_refuses
from .registry import OURS, Decomposition, aten

_FROM_PYTORCH = """
    celu elu elu_backward glu_backward hardshrink hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward hardtanh leaky_relu leaky_relu_backward log_sigmoid_backward mish
    mish_backward _prelu_kernel _prelu_kernel_backward sigmoid_backward silu softplus softplus_backward
    tanh_backward

    deg2rad heaviside isneginf isposinf linalg_cross logaddexp logaddexp2 nan_to_num rad2deg sinc
    special_entr special_xlog1py xlogy

    batch_norm_backward cudnn_batch_norm cudnn_batch_norm_backward _fused_rms_norm _fused_rms_norm_backward
    _native_batch_norm_legit_no_training native_batch_norm_backward native_group_norm_backward
    native_layer_norm_backward

    aminmax count_nonzero _log_softmax _log_softmax_backward_data nansum norm
    _softmax_backward_data std std_mean

    huber_loss_backward mse_loss mse_loss_backward smooth_l1_loss soft_margin_loss_backward

    detach eye reflection_pad1d replication_pad1d _reshape_alias rot90 select_backward slice_backward stack
    transpose tril triu alias_copy expand_copy permute_copy squeeze_copy t_copy transpose_copy
    unsqueeze_copy view_copy
"""


def _where_kernels_can(op: Any, decomposition: Decomposition) -> Decomposition:
    """Ops that eager refuses stay whole, as do those on complex and other tensors that only ATen handles."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        for value in tree_leaves((args, kwargs)):
            if isinstance(value, Tensor) and (
                not kernels_take(op, value.dtype) or value.layout != torch.strided
            ):
                return NotImplemented
        if eager_refuses(op, args, kwargs):
            return NotImplemented
        return decomposition(*args, **kwargs)

    return guarded


@functools.cache
def decompositions(fallback_random: bool) -> dict[OperatorBase, Decomposition]:
    table = dict(get_decompositions([getattr(aten, name) for name in _FROM_PYTORCH.split()]))
    table |= POOLING | OURS
    table[aten.zero.default] = torch.zeros_like  # Its meta kernel forgets the strides.
    if fallback_random:
        del table[aten.native_dropout.default], table[aten.multinomial.default]
    return {op: _where_kernels_can(op, decomposition) for op, decomposition in table.items()}

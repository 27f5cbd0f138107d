"""PyTorch's dtypes as the IR's, and back."""

import torch
from torch._ops import OpOverload

from .._extension import _C

_DATA_TYPES = {
    getattr(torch, name): value for name, value in _C.DataType.__members__.items() if name != "opaque"
}
_TORCH_TYPES = {value: dtype for dtype, value in _DATA_TYPES.items()}


def data_type(dtype: torch.dtype) -> _C.DataType:
    """Opaque for the types that kernels do not handle."""
    return _DATA_TYPES.get(dtype, _C.DataType.opaque)


def torch_type(dtype: _C.DataType) -> torch.dtype:
    result: torch.dtype = _TORCH_TYPES[dtype]
    return result


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


_MOVE_OR_CONVERT = """
    _to_copy clone copy convert_element_type lift_fresh lift_fresh_copy alias detach view _unsafe_view
    _reshape_alias squeeze unsqueeze expand broadcast_in_dim permute transpose t slice select split
    split_with_sizes unbind flip repeat constant_pad_nd cat stack slice_scatter select_scatter slice_backward
    select_backward gather index_select embedding index _unsafe_index scatter index_copy index_put where
    zeros zeros_like new_zeros ones ones_like new_ones empty empty_like new_empty
"""


def kernels_take(op: OpOverload, dtype: torch.dtype) -> bool:
    """Float8 is only moved and converted."""
    known = data_type(dtype) != _C.DataType.opaque
    return known and (not is_float8(dtype) or op._opname in _MOVE_OR_CONVERT.split())

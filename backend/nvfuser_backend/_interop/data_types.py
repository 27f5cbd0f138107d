"""PyTorch's dtypes as the IR's, and back."""

import torch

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

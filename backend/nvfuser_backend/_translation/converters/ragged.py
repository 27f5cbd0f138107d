"""The two ops through which jagged nested tensors pad and unpad. The IR's passes remove the padding."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..._extension import _C
from ..._interop.data_types import torch_type
from .registry import Call, NotGeneratedError, Tensor, aten, converts


def _only_offsets(offsets: Sequence[Tensor]) -> Tensor:
    if len(offsets) != 1 or offsets[0].dtype != _C.DataType.int64:
        raise NotGeneratedError("it has several ragged dimensions, or offsets that are not int64")
    return offsets[0]


@converts(aten._jagged_to_padded_dense_forward)
def _pad(call: Call, values: Tensor, offsets: Sequence[Tensor], _lengths: Any, fill: Any = 0.0) -> Tensor:
    dtype = torch_type(call.dtype)
    if not dtype.is_floating_point and fill in (math.inf, -math.inf):  # To ATen, the type's limits.
        limits = (False, True) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        fill = limits[fill > 0]
    return _C.pad_components(values, _only_offsets(offsets), 0, call.shape[1], call.value(fill))


@converts(aten._padded_dense_to_jagged_forward)
def _unpad(call: Call, padded: Tensor, offsets: Sequence[Tensor], _total: Any = None) -> Tensor:
    return _C.unpad_components(padded, _only_offsets(offsets), 0, call.shape[0])

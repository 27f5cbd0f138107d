"""Joins tensors, where a kernel does that no slower than ATen.

An element of a generated cat tests every piece, unless the pieces are wide enough for each to get its own
range of blocks.
"""

import math
from collections.abc import Sequence

from ..._extension import _C
from ..._interop.data_types import is_float8, torch_type
from .registry import Call, NotGeneratedError, Tensor, aten, converts

_FEW_PIECES = 16
_MOST_PIECES = 512
# So many take less time than a launch.
_MOST_TESTS = 2**23
# These two are the scheduler's limits on ranges of blocks.
_MOST_WIDE_PIECES = 64
_FEWEST_WIDE_ELEMENTS = 512


def _is_surely_at_least(larger: _C.Sym, smaller: _C.Sym) -> bool:
    return (larger - smaller).min(0) == _C.Sym(0)


def _is_small(shape: list[_C.Sym], pieces: int) -> bool:
    tests = math.prod(shape, start=_C.Sym(pieces))
    return pieces <= _MOST_PIECES and _is_surely_at_least(_C.Sym(_MOST_TESTS), tests)


def _has_wide_pieces(shape: list[_C.Sym], pieces: Sequence[Tensor], dim: int) -> bool:
    if len(pieces) > _MOST_WIDE_PIECES or any(x.shape[dim].constant is None for x in pieces):
        return False
    inner = shape[dim:]
    if dim > 0 and len(shape) in (4, 5) and all(x.strides and x.strides[1] == _C.Sym(1) for x in pieces):
        inner = [shape[1]] if dim == 1 else [*inner, shape[1]]  # The result is channels-last too.
    return _is_surely_at_least(math.prod(inner, start=_C.Sym(1)), _C.Sym(len(pieces) * _FEWEST_WIDE_ELEMENTS))


def _in_groups(pieces: Sequence[Tensor], dim: int) -> Tensor:
    """Where one kernel cannot take all the pieces, it then stores a group, and not all that came before."""
    starts = range(0, len(pieces), _FEW_PIECES)
    return _C.cat([_C.cat(pieces[start : start + _FEW_PIECES], dim) for start in starts], dim)


@converts(aten.cat)
def _cat(call: Call, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    types = {torch_type(x.dtype) for x in tensors}
    if len(types) > 1 and any(map(is_float8, types)):
        raise NotGeneratedError("it promotes float8")
    # Empty vectors may stand among tensors of any shape.
    pieces = [x for x in tensors if x.shape != [_C.Sym(0)]]
    if not pieces:
        return call.full(0)
    dim %= len(call.shape)
    if len(pieces) <= _FEW_PIECES or _is_small(call.shape, len(pieces)):
        return _C.cat([_C.cast(x, call.dtype) for x in pieces], dim)
    if not _has_wide_pieces(call.shape, pieces, dim):
        raise NotGeneratedError(f"it joins {len(pieces)} tensors, too many for their sizes")
    return _in_groups([_C.cast(x, call.dtype) for x in pieces], dim)

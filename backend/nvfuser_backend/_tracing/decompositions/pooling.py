"""Two-dimensional pooling as slices and gathers, which fuse with their neighbours.

Each tap of a small window is a term of its own. Large windows are reduced if they lie side by side, and
otherwise stay with ATen.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch._meta_registrations import pooling_output_shape
from torch._prims_common import get_computation_dtype, suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from .registry import aten, wide
from .windows import MOST_TAPS, Windows, flat_positions


@dataclass(frozen=True)
class _Axis:
    """The windows along one of the last two dimensions."""

    dim: int
    size: int
    windows: int
    taps: int
    stride: int
    padding: int
    dilation: int

    def positions(self, count: int, like: Tensor) -> Tensor:
        return torch.arange(count, device=like.device).view(count, *[1] * (-1 - self.dim))

    def starts(self, like: Tensor) -> Tensor:
        return self.positions(self.windows, like) * self.stride - self.padding

    def overhang(self) -> int:
        """How far the last window reaches past the end; negative if it stops short."""
        return (
            (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1 - self.padding - self.size
        )

    def is_tiled(self) -> bool:
        """Whether its windows are whole, and lie side by side from its start."""
        is_dense = self.padding == 0 and self.dilation == 1
        adjoin = is_dense and (self.stride == self.taps or guard_or_false(self.windows == 1))
        return adjoin and guard_or_false(self.overhang() <= 0)

    def covering(self, like: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each window that may hold an input position: its number, clamped, and whether it does span it."""
        span = (self.taps - 1) * self.dilation + 1
        padded = self.positions(self.size, like) + self.padding
        for back in reversed(range(math.ceil(span / self.stride))):
            window = padded // self.stride - back
            spans = (window >= 0) & (window < self.windows) & (padded - window * self.stride < span)
            yield window.clamp(0, self.windows - 1), spans


def _axes(x: Tensor, ceil_mode: bool, *settings: int | Sequence[int]) -> list[_Axis] | None:
    """`settings` are the taps, the stride, the padding and the dilation."""
    taps, stride, padding, dilation = ([s] if isinstance(s, int) else list(s) for s in settings)
    pairs = [s * (2 // len(s)) for s in (taps, stride or taps, padding, dilation)]
    static = all(isinstance(n, int) for pair in pairs for n in pair)
    if not static or not x.is_floating_point():
        return None
    axes = []
    for dim, *numbers in zip((-2, -1), *pairs, strict=True):
        count, step, margin, spacing = numbers
        windows = pooling_output_shape(x.shape[dim], count, margin, step, spacing, ceil_mode)
        axes.append(_Axis(dim, x.shape[dim], windows, *numbers))
    if _are_small(axes):
        return axes
    return [replace(axis, stride=axis.taps) for axis in axes] if all(a.is_tiled() for a in axes) else None


def _are_small(axes: list[_Axis]) -> bool:
    return math.prod(axis.taps for axis in axes) <= MOST_TAPS


def _tiles(x: Tensor, axes: list[_Axis]) -> Windows:
    return Windows([axis.windows * axis.taps for axis in axes], [axis.windows for axis in axes], x.device)


def _tiled_part(x: Tensor, axes: list[_Axis]) -> Tensor:
    for axis in axes:
        x = x.narrow(axis.dim, 0, axis.windows * axis.taps)
    return x


def _taps(x: Tensor, axes: list[_Axis], fill: float) -> Iterator[tuple[int, int, Tensor]]:
    """For each tap, its distances from the window's start, and its element of every window."""
    rows, columns = axes
    padded = aten.constant_pad_nd(
        x, [columns.padding, columns.overhang(), rows.padding, rows.overhang()], fill
    )
    for distances in itertools.product(*(range(0, a.taps * a.dilation, a.dilation) for a in axes)):
        tap = padded
        for axis, start in zip(axes, distances, strict=True):
            tap = aten.slice(tap, axis.dim, start, start + (axis.windows - 1) * axis.stride + 1, axis.stride)
        yield distances[0], distances[1], tap


def _spread(x: Tensor, axes: list[_Axis], share: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Sums, for each element of `x`, the `share` that each window around it gives it."""
    terms = (
        torch.where(in_rows & in_columns, share(row, column), 0).to(get_computation_dtype(x.dtype))
        for (row, in_rows), (column, in_columns) in itertools.product(*(axis.covering(x) for axis in axes))
    )
    return _laid_out_as(functools.reduce(operator.add, terms).to(x.dtype), x)


def _laid_out_as(result: Tensor, x: Tensor) -> Tensor:
    return result.clone(memory_format=suggest_memory_format(x))


def _max_pool(
    x: Tensor, taps: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    if (axes := _axes(x, ceil_mode, taps, stride, padding, dilation)) is None:
        return NotImplemented
    if not _are_small(axes):
        places = _tiled_part(flat_positions(x.shape[-2:], x.device), axes)
        return tuple(_laid_out_as(each, x) for each in _tiles(x, axes).maxima(_tiled_part(x, axes), places))
    rows, columns = axes
    # Positions within the window are narrow, so the backward pass saves those and not the indices.
    reach = rows.taps * rows.dilation * columns.size + columns.taps * columns.dilation
    narrow = torch.int16 if statically_known_true(reach < 2**15) else torch.int64
    # A window of nothing but -inf answers with its first tap that is not padding.
    first_row, first_column = (
        ((-a.starts(x)).clamp_min(0) + a.dilation - 1) // a.dilation * a.dilation for a in axes
    )
    place = (first_row * columns.size + first_column).to(narrow)
    largest = x.new_full((), -math.inf)
    for down, across, tap in _taps(x, axes, -math.inf):
        wins = (tap > largest) | tap.isnan()
        largest = torch.where(wins, tap, largest)
        place = place.masked_fill(wins, down * columns.size + across)
    indices = _laid_out_as(place, x) + (rows.starts(x) * columns.size + columns.starts(x))
    return _laid_out_as(largest, x), _laid_out_as(indices, x)


def _max_pool_backward(grad: Tensor, x: Tensor, *settings: Any) -> Any:
    taps, stride, padding, dilation, ceil_mode, indices = settings
    if (axes := _axes(x, ceil_mode, taps, stride, padding, dilation)) is None:
        return NotImplemented
    rows, columns = axes
    own = rows.positions(rows.size, x) * columns.size + columns.positions(columns.size, x)
    return _spread(
        x, axes, lambda row, column: torch.where(indices[..., row, column] == own, grad[..., row, column], 0)
    )


def _divisor(x: Tensor, axes: list[_Axis], count_padding: bool, override: int | None) -> Tensor | int:
    if override is not None:
        return override
    if all(
        (count_padding or a.padding == 0) and statically_known_true(a.overhang() <= a.padding) for a in axes
    ):
        return math.prod(axis.taps for axis in axes)
    counts = []
    for axis in axes:
        margin = axis.padding if count_padding else 0
        starts = axis.starts(x)
        counts.append((starts + axis.taps).clamp_max(axis.size + margin) - starts.clamp_min(-margin))
    return counts[0] * counts[1]


def _average_pool(
    x: Tensor,
    taps: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    if (axes := _axes(x, ceil_mode, taps, stride, padding, 1)) is None:
        return NotImplemented
    if _are_small(axes):
        total = functools.reduce(operator.add, (wide(tap) for *_, tap in _taps(x, axes, 0)))
    else:
        total = _tiles(x, axes).sums(wide(_tiled_part(x, axes)))
    return _laid_out_as((total / _divisor(x, axes, count_padding, divisor)).to(x.dtype), x)


def _average_pool_backward(grad: Tensor, x: Tensor, *settings: Any) -> Any:
    taps, stride, padding, ceil_mode, count_padding, divisor = settings
    if (axes := _axes(x, ceil_mode, taps, stride, padding, 1)) is None:
        return NotImplemented
    shares = wide(grad) / _divisor(x, axes, count_padding, divisor)
    if not all(axis.is_tiled() for axis in axes):
        return _spread(x, axes, lambda row, column: shares[..., row, column])
    rows, columns = axes
    tiles = shares[..., None, :, None].expand(*shares.shape[:-1], rows.taps, -1, columns.taps)
    spread = aten.constant_pad_nd(
        tiles.flatten(-2).flatten(-3, -2), [0, -columns.overhang(), 0, -rows.overhang()]
    )
    return _laid_out_as(spread.to(x.dtype), x)


POOLING: dict[Any, Callable[..., Any]] = {
    aten.max_pool2d_with_indices.default: _max_pool,
    aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
    aten.avg_pool2d.default: _average_pool,
    aten.avg_pool2d_backward.default: _average_pool_backward,
}

"""Windows that together cover a tensor's last dimensions, and their sums and maxima.

Of `count` windows along `size` elements, number `i` spans `i * size / count` to `(i + 1) * size / count`,
rounded outwards.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from .registry import aten

# Up to here each tap of a window is a term of its own, so that pooling fuses as elementwise work does.
MOST_TAPS = 25


def _longest_window(size: int, count: int) -> int | None:
    """A bound, where the sizes are dynamic. None if the windows adjoin, and are equally long."""
    if statically_known_true(size % count == 0):
        return None
    if isinstance(size, int) and isinstance(count, int):
        return (size + 2 * count - 1 - math.gcd(size, count)) // count
    return 2 if guard_or_false(size <= count) else (size - 2) // count + 2


class Windows:
    def __init__(self, sizes: Sequence[int], counts: Sequence[int], device: torch.device) -> None:
        """No size or count may be zero."""
        # Settled once, since asking can teach the tracer more about a size.
        self._axes = [
            (size, count, _longest_window(size, count)) for size, count in zip(sizes, counts, strict=True)
        ]
        self._device = device

    def _bounds(self, size: int, count: int) -> tuple[Tensor, Tensor]:
        scaled = torch.arange(count, device=self._device) * size
        # The partitioner would save the results of `//`, which takes a kernel.
        divided = functools.partial(torch.div, other=count, rounding_mode="trunc")
        return divided(scaled), divided(scaled + (size + count - 1))

    def _elements(self, x: Tensor, filler: float | None = None) -> Tensor:
        """Shaped `(..., *counts, *taps)`. Without `filler`, a short window repeats its last tap."""
        rank = len(self._axes)
        first = x.ndim - rank
        for dim, (size, count, longest) in zip(range(first, first + 2 * rank, 2), self._axes, strict=True):
            if longest is None:
                x = x.unflatten(dim, (count, size // count))
                continue
            starts, ends = (bound.unsqueeze(1) for bound in self._bounds(size, count))
            taps = starts + torch.arange(longest, device=self._device)
            trailing = [1] * (x.ndim - dim - 1)
            x = aten.index(x, [*[None] * dim, torch.minimum(taps, ends - 1)])
            if filler is not None:
                x = torch.where((taps < ends).view(*taps.shape, *trailing), x, filler)
        return x.permute(*range(first), *range(first, x.ndim, 2), *range(first + 1, x.ndim, 2))

    def _few_taps(self, elements: Tensor) -> list[Tensor] | None:
        taps = elements.shape[-len(self._axes) :]
        if not all(isinstance(n, int) for n in taps) or math.prod(taps) > MOST_TAPS:
            return None
        every_tap: Iterable[tuple[Any, ...]] = itertools.product(*map(range, taps))
        return [elements[(..., *tap)] for tap in every_tap]

    def _total(self, elements: Tensor) -> Tensor:
        taps = self._few_taps(elements)
        return (
            functools.reduce(operator.add, taps) if taps else elements.sum(list(range(-len(self._axes), 0)))
        )

    def areas(self) -> Tensor | int:
        """How many elements each holds."""
        area: Tensor | int = 1
        for trailing, (size, count, longest) in enumerate(reversed(self._axes)):
            if longest is None:
                area = area * (size // count)
            else:
                starts, ends = self._bounds(size, count)
                area = area * (ends - starts).view(count, *[1] * trailing)
        return area

    def sums(self, x: Tensor) -> Tensor:
        return self._total(self._elements(x, 0))

    def sums_where_equal(self, x: Tensor, labels: Tensor, wanted: Tensor) -> Tensor:
        """Of the elements that have the label that their window wants."""
        matches = self._elements(labels) == wanted[(..., *[None] * len(self._axes))]
        return self._total(torch.where(matches, self._elements(x, 0), 0))

    def maxima(self, x: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """And their `places`, which must ascend: as in eager, the last NaN's or else the first maximum's."""
        elements, places = self._elements(x), self._elements(places)
        if (taps := self._few_taps(elements)) and (tap_places := self._few_taps(places)):
            largest, place = taps[0], tap_places[0].expand(taps[0].shape)
            for tap, own in zip(taps[1:], tap_places[1:], strict=True):
                wins = (tap > largest) | tap.isnan()
                largest, place = torch.where(wins, tap, largest), torch.where(wins, own, place)
            return largest, place
        elements, places = (each.flatten(-len(self._axes)) for each in (elements, places))
        largest, tap = elements.max(-1)
        first = places.expand(elements.shape).gather(-1, tap.unsqueeze(-1)).squeeze(-1)
        last_nan = torch.where(elements.isnan(), places, -1).amax(-1)
        return largest, torch.where(last_nan < 0, first, last_nan)


def flat_positions(sizes: Sequence[int], device: torch.device) -> Tensor:
    return torch.arange(math.prod(sizes), device=device).view(sizes)

"""The gradient of a linear resize, as gathers along one axis after another. ATen's scatters by atomics."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..decompositions.registry import wide

_MOST_UNROLLED_TAPS = 5  # A doubling has four, or five with aligned corners.
# In results. It covers the rounding of positions, along axes of up to `LONGEST_AXIS`.
_MARGIN = 0.125
LONGEST_AXIS = 1 << 18


class Blend(NamedTuple):
    """Along one axis, result `i` lies at `(i + centre) * step - centre` among `size` inputs."""

    size: int
    step: float
    centre: float

    @classmethod
    def of(cls, before: int, after: int, scale: float | None, align_corners: bool) -> "Blend":
        if align_corners:
            return cls(before, (before - 1) / (after - 1), 0)
        return cls(before, 1 / scale if scale else before / after, 0.5)

    def _place(self, position: Any) -> Any:
        """Of an input, among the results."""
        return (position + self.centre) / self.step - self.centre

    def gather(self, gradient: Tensor, dim: int) -> Tensor:
        """Each input sums its shares of the results that lie less than one input away."""
        count = max(
            math.floor(self._place(i + 1) + _MARGIN) - math.floor(self._place(i - 1) - 2 * _MARGIN)
            for i in range(self.size)
        )
        own = torch.arange(self.size, device=gradient.device).unsqueeze(1)
        before = (self._place(own.to(gradient.dtype) - 1) - _MARGIN).floor().long()
        taps = before + torch.arange(1, count + 1, device=gradient.device)
        results = taps.clamp(0, gradient.shape[dim] - 1)

        places = ((results.to(gradient.dtype) + self.centre) * self.step - self.centre).clamp_min(0)
        lower = places.long()
        is_lower, is_upper = lower == own, (lower + 1).clamp_max(self.size - 1) == own
        weights = is_lower * (1 - (places - lower)) + is_upper * (places - lower)

        shape = [self.size, count] + [1] * (gradient.ndim - 1 - dim)
        shares = torch.ops.aten.index(gradient, [None] * dim + [results]) * weights.view(shape)
        shares = torch.where(((is_lower | is_upper) & (taps == results)).view(shape), shares, 0)
        if count > _MOST_UNROLLED_TAPS:
            return shares.sum(dim + 1)
        first_share, *others = shares.unbind(dim + 1)
        return sum(others, first_share)


def blend_gradient(gradient: Tensor, blends: Sequence[Blend], layout: torch.memory_format) -> Tensor:
    # The gathers' results are contiguous, so the channels must be where they lie in memory.
    channels = 1 if layout == torch.contiguous_format else -1
    total = wide(gradient).movedim(1, channels)
    for dim, blend in enumerate(blends, start=2 if channels == 1 else 1):
        if blend.size != total.shape[dim]:
            total = blend.gather(total, dim)
    return total.movedim(channels, 1).to(gradient.dtype).contiguous(memory_format=layout)

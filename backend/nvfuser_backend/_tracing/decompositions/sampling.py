"""Drawing one class from each row of weights."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .registry import asserting, aten, decomposes, wide

_MOST_CLASSES = 2**24  # Eager refuses more.


@decomposes(aten.multinomial.default)
def _multinomial(
    weights: Tensor, samples: int, _replacement: bool = False, *, generator: torch.Generator | None = None
) -> Any:
    """The class with the greatest ratio of weight to exponential noise, as in eager."""
    if generator is not None or not weights.is_floating_point() or weights.ndim not in (1, 2):
        return NotImplemented
    if not all(map(guard_or_false, (samples == 1, weights.numel() > 0, weights.shape[-1] <= _MOST_CLASSES))):
        return NotImplemented
    x = wide(weights)  # Noise of 16 bits would have no tails.
    noise = -torch.rand_like(x).log()
    # A ratio may be zero, and must still beat a weight of zero.
    ratios = torch.where(x == 0, -1, x / noise)
    # The best is NaN or negative for the rows that eager refuses, so one reduction also checks them.
    best, chosen = torch.where((x >= 0) & (x < math.inf), ratios, math.nan).max(-1, keepdim=True)
    return asserting(best >= 0, chosen)

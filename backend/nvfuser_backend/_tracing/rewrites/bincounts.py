"""Gives `bincount` the type that it has in eager. PyTorch traces it with the type of its indices."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .editing import redirect

_NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)


def _bincount(input: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Tensor:  # noqa: A002
    indices = input.long() if input.dtype in _NARROW_INTEGERS else input
    if weights is None:
        return torch.bincount(indices, minlength=minlength)
    is_plain = (weights.ndim, weights.device) == (1, indices.device) and not weights.is_complex()
    if not is_plain or guard_or_false(weights.numel() != indices.numel()):
        return torch.bincount(indices, weights, minlength)
    counts = torch.bincount(indices, minlength=minlength)
    if guard_or_false(indices.numel() == 0):
        return counts
    terms = weights if weights.dtype == torch.float32 else weights.double()
    return terms.new_zeros(counts.shape).index_add(0, indices, terms)


def replace_bincounts(module: GraphModule) -> None:
    calls = [
        *module.graph.find_nodes(op="call_function", target=torch.bincount),
        *module.graph.find_nodes(op="call_method", target="bincount"),
    ]
    for call in calls:
        redirect(call, _bincount, call.args, call.kwargs)
    if calls:
        module.recompile()

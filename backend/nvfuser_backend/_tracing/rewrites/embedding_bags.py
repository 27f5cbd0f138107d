"""Turns sums and means over bags of one length into a gather and a reduction, which fuse.

Below Dynamo's graph the bags are flat, and only the values of their offsets tell that they are equally long.
"""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import guard_or_false, sym_eq
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ..decompositions.registry import wide
from .editing import redirect

_SIGNATURE = inspect.signature(F.embedding_bag)
_SETTINGS_FOR_ATEN = ("offsets", "max_norm", "scale_grad_by_freq", "sparse")


def _is_plain_matrix(x: Tensor) -> bool:
    is_plain = x.layout == torch.strided and not x.is_nested and not is_traceable_wrapper_subclass(x)
    return is_plain and x.ndim == 2 and guard_or_false(x.numel() > 0)


def _can_gather(bags: Tensor, table: Tensor, mode: str, weights: Tensor | None, padding: int | None) -> bool:
    """Not what eager refuses, nor a maximum, whose gradient goes to the winners alone."""
    if not _is_plain_matrix(bags) or not _is_plain_matrix(table) or bags.device != table.device:
        return False
    if bags.dtype not in (torch.int32, torch.int64) or not table.is_floating_point():
        return False
    if padding is not None and not -table.shape[0] <= padding < table.shape[0]:
        return False
    if weights is None:
        return mode in ("sum", "mean")
    is_like_table = (weights.dtype, weights.device) == (table.dtype, table.device)
    has_shape = _is_plain_matrix(weights) and guard_or_false(sym_eq(weights.shape, bags.shape))
    return mode == "sum" and is_like_table and has_shape


def _gathered(bags: Tensor, table: Tensor, mode: str, weights: Tensor | None, padding: int | None) -> Tensor:
    terms = wide(F.embedding(bags, table, padding))
    count: Tensor | int = bags.shape[1]
    if padding is not None:
        # Selected and not multiplied, since eager does not read what the padding holds.
        counted = bags != (padding + table.shape[0] if padding < 0 else padding)
        terms = torch.where(counted.unsqueeze(2), terms, 0)
        weights = None if weights is None else torch.where(counted, weights, 0)
        count = counted.sum(1, keepdim=True).clamp_min(1)
    total = (terms if weights is None else terms * weights.unsqueeze(2)).sum(1)
    return (total / count if mode == "mean" else total).to(table.dtype).contiguous()


def _embedding_bag(*args: Any, **kwargs: Any) -> Tensor:
    call = _SIGNATURE.bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    operands = [given[name] for name in ("input", "weight", "mode", "per_sample_weights", "padding_idx")]
    if all(given[name] is None or given[name] is False for name in _SETTINGS_FOR_ATEN) and _can_gather(
        *operands
    ):
        return _gathered(*operands)
    return F.embedding_bag(*args, **kwargs)


def replace_embedding_bags(module: GraphModule) -> None:
    calls = module.graph.find_nodes(op="call_function", target=F.embedding_bag)
    for call in calls:
        redirect(call, _embedding_bag, call.args, call.kwargs)
    if calls:
        module.recompile()

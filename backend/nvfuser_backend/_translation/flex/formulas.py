"""flex_attention and its gradients as formulas over all scores. A kernel computes them a tile at a time."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..._tracing.rewrites.few_queries import has_few_queries
from ..converters.registry import NotGeneratedError
from . import parts
from .mods import Additions, Mods

_QUERIES, _KEYS = 2, 3
_MOST_COLUMNS = 256
# What PyTorch passes for the lengths and the block's size where there is no mask.
NO_MASK_LENGTH, NO_MASK_BLOCK = 1, 1 << 30


def _check(query: Tensor, value: Tensor) -> None:
    if query.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise NotGeneratedError(f"kernels do not attend in {query.dtype}")
    if max(query.shape[3], value.shape[3]) > _MOST_COLUMNS:
        raise NotGeneratedError(f"a head has more than {_MOST_COLUMNS} elements")
    if any(statically_known_true(size == 0) for size in (*query.shape, *value.shape)):
        raise NotGeneratedError("an operand is empty")


def _as_operand(x: Tensor, query: Tensor) -> Tensor:
    """With the queries' type and batch, in whole vectors."""
    if missing := -x.shape[3] % 8:
        x = torch.nn.functional.pad(x, (0, missing))
    return x.to(query.dtype).expand(query.shape[0], -1, -1, -1)


def _for_each_head(listed: Tensor, rank: int, query: Tensor) -> Tensor:
    listed = listed[(None,) * (rank - listed.ndim)]
    for dim, size in enumerate(query.shape[:2]):
        if statically_known_true(listed.shape[dim] == 1):
            listed = listed.expand(*listed.shape[:dim], size, *listed.shape[dim + 1 :])
        elif not statically_known_true(listed.shape[dim] == size):
            listed = listed.index_select(dim, torch.arange(size, device=query.device) % listed.shape[dim])
    return listed


def _listed(lengths: Tensor, entries: Tensor, blocks: list[int], like: Tensor) -> Tensor:
    """For each score, whether its list names its block."""
    rows, columns = (torch.arange(like.shape[2 + i], device=like.device) // blocks[i] for i in range(2))
    is_used = torch.arange(entries.shape[3], device=like.device) < lengths[..., None]
    numbers = torch.arange((like.shape[3] + blocks[1] - 1) // blocks[1], device=like.device)
    named = ((entries[..., None, :] == numbers[:, None]) & is_used[..., None, :]).any(-1)
    return named.index_select(2, rows).index_select(3, columns)


def _with_lists_applied(visible: Tensor, lists: Sequence[Tensor], blocks: list[int]) -> Tensor:
    """The first two of `lists` name the blocks where `visible` decides, and any others those shown whole."""
    partial = visible & _listed(lists[0], lists[1], blocks, visible)
    return partial | _listed(lists[2], lists[3], blocks, visible) if lists[2:] else partial


def _counted(
    visible: Tensor, block_mask: Sequence[Any], axis: int, query: Tensor, decodes: bool = False
) -> Tensor:
    """The kernel that `decodes` takes no lists. It tests all scores, and skips the keys that none needs."""
    lengths, lists, blocks = block_mask[:2], block_mask[2:10], [int(size) for size in block_mask[10:12]]
    if blocks == [NO_MASK_BLOCK] * 2 and all(statically_known_true(x == NO_MASK_LENGTH) for x in lengths):
        lists = ()
    own = lists[:4] if axis == _QUERIES else lists[4:]
    given = [_for_each_head(x, 3 + i % 2, query) for i, x in enumerate(own) if x is not None]
    if decodes and given:
        visible = _with_lists_applied(visible, given, blocks)
        given = []
    mask: Tensor = parts.block_mask(visible, given, axis, blocks[axis - 2], blocks[3 - axis])
    return mask


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    _kernel_options: object,
    of_score_mod: Sequence[Any] = (),
    of_mask_mod: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    _check(query, value)
    mods = Mods(query, key)
    queries, keys, values = (_as_operand(x, query) for x in (query, key, value))
    decodes = has_few_queries(query) and query.dtype != torch.float32
    mask = _counted(mods.visible(block_mask[-1], of_mask_mod), block_mask, _QUERIES, query, decodes)
    changed = mods.changed(score_mod, of_score_mod, parts.scores(queries, keys) * scale)
    result, log_total, top = parts.masked_sums(mask, [changed, values], _QUERIES, query.shape[1], True)
    return result[..., : value.shape[3]], log_total / math.log(2), top / math.log(2)


def _added_up(additions: Additions, captured: Any, mask: Tensor) -> Tensor | None:
    if not isinstance(captured, Tensor):
        return None
    if additions.terms and torch.are_deterministic_algorithms_enabled():
        raise NotGeneratedError("deterministic algorithms are on, and a captured tensor needs a gradient")
    total = None
    for indices, values in additions.terms:
        table = mask.new_zeros(1, *captured.shape, dtype=torch.float32)
        first = mask.new_zeros(mask.shape, dtype=torch.int64)
        table = table.index_put([first, *indices], torch.where(mask, values.float(), 0), accumulate=True)[0]
        total = table if total is None else total + table
    return torch.zeros_like(captured) if total is None else total.to(captured.device, captured.dtype)


def backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    log2_total: Tensor,
    of_result: Tensor | None,
    of_log2_total: Tensor | None,
    score_mod: GraphModule,
    joint: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    _kernel_options: object,
    of_score_mod: Sequence[Any] = (),
    of_mask_mod: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor, list[Tensor | None]]:
    """One kernel goes by queries and one by keys, so that each gradient is summed in a fixed order."""
    _check(query, value)
    mods = Mods(query, key)
    of_result = torch.zeros_like(result) if of_result is None else of_result
    queries, keys, values, incoming = (_as_operand(x, query) for x in (query, key, value, of_result))
    mean_gradient = (result.float() * of_result.float()).sum(-1)
    if of_log2_total is not None:
        mean_gradient = mean_gradient - of_log2_total / math.log(2)
    log2_total = torch.where(log2_total == -math.inf, math.inf, log2_total)

    scores = parts.scores(queries, keys) * scale
    log2_weights = mods.changed(score_mod, of_score_mod, scores) * math.log2(math.e) - log2_total[..., None]
    if of_score_mod:  # A bias of -1e9 on a whole row leaves little but rounding in that difference.
        log2_weights = log2_weights.clamp(max=0)
    weights = log2_weights.exp2()
    of_changed = weights * (parts.scores(incoming, values) - mean_gradient[..., None])
    of_scores, of_captured = mods.gradients(joint, of_score_mod, scores, of_changed)
    of_products = of_scores * scale

    visible = mods.visible(block_mask[-1], of_mask_mod)
    by_queries, by_keys = (_counted(visible, block_mask, axis, query) for axis in (_QUERIES, _KEYS))
    (of_query,) = parts.masked_sums(by_queries, [of_products, keys], _QUERIES, query.shape[1], False)
    pairs = [[of_products, queries], [weights, incoming]]
    if keys.shape[3] + values.shape[3] <= _MOST_COLUMNS:  # A thread's registers hold both sums.
        pairs = [pairs[0] + pairs[1]]
    of_key, of_value = (
        x for each in pairs for x in parts.masked_sums(by_keys, each, _KEYS, key.shape[1], False)
    )

    def like(gradient: Tensor, operand: Tensor) -> Tensor:
        return gradient[..., : operand.shape[3]].sum_to_size(operand.shape).to(operand.dtype)

    captured = [_added_up(*each, by_queries) for each in zip(of_captured, of_score_mod, strict=True)]
    return like(of_query, query), like(of_key, key), like(of_value, value), captured

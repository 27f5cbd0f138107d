"""Which calls of scaled_dot_product_attention the generated kernel takes: those that decode."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from ..._interop.own_ops import attention

_MOST_QUERIES = 16
_MOST_ROWS = 64  # Queries that share their keys. Each 16 read them again.
_FEWEST_KEYS = 32
_MOST_COLUMNS = 256


def has_few_queries(query: Tensor) -> bool:
    return query.ndim == 4 and statically_known_true(query.shape[2] <= _MOST_QUERIES)


def _has_plain_shapes(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> bool:
    if key.ndim != 4 or value.ndim != 4 or statically_known_true(key.shape[2] < _FEWEST_KEYS):
        return False
    (batches, heads, queries, depth), (_, shared, keys, width) = query.shape, value.shape
    wanted = (batches, shared, keys, depth, batches)
    return all(
        guard_or_false(holds)
        for holds in (
            *(size > 0 for size in (*query.shape, *value.shape)),
            *(own == size for own, size in zip((*key.shape, value.shape[0]), wanted, strict=True)),
            *(size % 8 == 0 for size in (depth, width)),
            *(size <= _MOST_COLUMNS for size in (depth, width)),
            heads * queries <= _MOST_ROWS * shared,
        )
    ) and guard_or_false(heads % shared == 0 if grouped else heads == shared)


def generated_attention(call: dict[str, Any]) -> Tensor | None:
    """`call` holds the arguments by name, after autocast. Eager's own call has accepted them."""
    query, key, value, mask = (call.get(name) for name in ("query", "key", "value", "attn_mask"))
    assert query is not None and key is not None and value is not None
    operands = [x for x in (query, key, value, mask) if x is not None]
    scale = call.get("scale")
    suits = (
        has_few_queries(query)
        and query.dtype in (torch.float16, torch.bfloat16)
        and query.dtype == key.dtype == value.dtype
        and (mask is None or mask.dtype in (torch.bool, query.dtype))
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in operands))
        and all(x.device == query.device for x in operands)
        and call.get("is_causal", False) is False
        and statically_known_true(call.get("dropout_p", 0) == 0)
        and (scale is None or isinstance(scale, int | float))
        # Whoever has switched a kernel off wants one of the others.
        and cuda.flash_sdp_enabled()
        and cuda.mem_efficient_sdp_enabled()
        and cuda.math_sdp_enabled()
        and _has_plain_shapes(query, key, value, call.get("enable_gqa", False))
    )
    if not suits:
        return None
    result: Tensor = attention(
        query, key, value, mask, 1 / math.sqrt(int(query.shape[3])) if scale is None else scale
    )
    return result

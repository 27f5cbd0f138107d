"""Ops that rewrites put in a graph, so that tracing keeps what a kernel of ours computes in one piece."""

import torch
from torch import Tensor

NAMESPACE = "nvfuser_backend"


def _like_result(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """With the heads of a query side by side, as the next projection wants them."""
    batches, heads, queries, _ = query.shape
    return query.new_empty(batches, queries, heads, value.shape[-1]).transpose(1, 2)


@torch.library.custom_op(f"{NAMESPACE}::attention", mutates_args=())
def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """This body runs only where ATen stands in."""
    result = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, scale=scale, enable_gqa=query.shape[1] != key.shape[1]
    )
    return _like_result(query, key, value, mask, scale).copy_(result)


attention.register_fake(_like_result)

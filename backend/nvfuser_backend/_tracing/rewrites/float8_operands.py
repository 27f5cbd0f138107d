"""Saves an activation that was cast to float8 for a product, where the partitioner would cast it again.

The partitioner saves what a product of the backward pass reads. A float8 product reads a transposed copy,
so casting again looks free, though it reads at least twice the bytes. Weights are still cast again: their
saved copies would grow with the model, and undo its sharding.
"""

from collections.abc import Collection

import torch
from torch._functorch import config as aot_config
from torch._functorch.partitioners import has_recomputable_ops
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from ..._interop.data_types import is_float8

_PRODUCTS = ("_scaled_mm", "_scaled_mm_v2", "_scaled_grouped_mm", "_scaled_grouped_mm_v2")


def _holds_float8(node: Node) -> bool:
    return isinstance(value := node.meta.get("val"), torch.Tensor) and is_float8(value.dtype)


def _reaches_a_product(node: Node) -> bool:
    return any(
        getattr(user.target, "_opname", None) in _PRODUCTS
        or (_holds_float8(user) and _reaches_a_product(user))
        for user in node.users
    )


def _activations(joint: GraphModule, weights: Collection[int]) -> set[Node]:
    inputs = joint.graph.find_nodes(op="placeholder")
    found = {node for position, node in enumerate(inputs) if position not in weights}
    for node in joint.graph.nodes:
        if not isinstance(node.meta.get("val"), torch.Tensor | tuple | list):
            found.discard(node)  # A size does not make a weight an activation.
        elif not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _puts_memory_first(joint: GraphModule) -> bool:
    """Asked of the whole graph, since a checkpoint leaves the nodes of an autograd.Function unmarked."""
    return has_recomputable_ops(joint) or aot_config.activation_memory_budget < 1


def save_float8_activations(joint: GraphModule, weights: Collection[int]) -> None:
    """`weights` are the positions of the inputs that are parameters or buffers."""
    casts = joint.graph.find_nodes(op="call_function", target=torch.ops.aten._to_copy.default)
    operands = {cast for cast in casts if _holds_float8(cast) and _reaches_a_product(cast)}
    if operands and not _puts_memory_first(joint):
        for cast in operands & _activations(joint, weights):
            cast.meta["recompute"] = CheckpointPolicy.MUST_SAVE

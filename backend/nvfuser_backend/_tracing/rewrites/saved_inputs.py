"""Saves a copy of an input that the forward pass updates, where the backward pass reads its old value.

The partitioner recomputes from inputs as if they never changed, so the gradient of `(2 * x * w, x.add_(1))`
would be taken at the new `x`.
"""

from collections.abc import Container, Sequence
from typing import Any, cast

import torch
from torch._functorch._aot_autograd import descriptors
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import GraphModule, Node

from ..._interop.aten_ops import may_see_storage
from .editing import add_call, is_view_node

aten = torch.ops.aten

# `x.data = y` traces as set_ or, where PyTorch has it, as shallow_copy_data_.
_UPDATES = [aten.copy_.default, aten.set_.source_Tensor]
if hasattr(aten, "shallow_copy_data_"):
    _UPDATES.append(aten.shallow_copy_data_.default)


def _whole_tensor(descriptor: Any) -> Any:
    """A tensor subclass enters and leaves a graph in parts."""
    while isinstance(descriptor, descriptors.SubclassGetAttrAOTInput | descriptors.SubclassGetAttrAOTOutput):
        descriptor = descriptor.base
    return descriptor


def _updates_of(node: Node) -> list[Node]:
    return [user for user in node.users if user.target in _UPDATES and user.args[0] is node]


def updated_inputs(joint: GraphModule) -> dict[str, int]:
    """The names and positions of those that the forward pass or, after it, AOTAutograd writes to."""
    results = map(_whole_tensor, joint.graph.output_node().meta.get("desc", ()))
    written_later = [x.mutated_input for x in results if isinstance(x, descriptors.InputMutationAOTOutput)]
    return {
        node.name: position
        for position, node in enumerate(joint.graph.find_nodes(op="placeholder"))
        if any(x.meta.get("partitioner_tag") != "must_be_in_backward" for x in _updates_of(node))
        or _whole_tensor(node.meta.get("desc")) in written_later
    }


def _base_of(node: Node) -> Node:
    while is_view_node(node):
        node = node.all_input_nodes[0]
    return node


def _copy_with_same_strides(node: Node, whole_storage: bool) -> Node:
    """Of an input or a view of one. The backward pass may have the strides built in."""
    value = node.meta["val"]
    if isinstance(value, torch.Tensor) and not whole_storage and is_non_overlapping_and_dense_or_false(value):
        return add_call(aten.clone.default, node)
    if node.op == "placeholder":  # Scattering nothing copies the storage, gaps and offset included.
        nothing = add_call(aten.new_empty.default, node, [0])
        return add_call(aten.as_strided_scatter.default, node, nothing, [0], [1])
    base = _copy_with_same_strides(node.all_input_nodes[0], whole_storage)
    return add_call(node.target, base, *node.args[1:], **node.kwargs)


def _take_input_after_its_copy(receiver: Node) -> None:
    """For a backward pass that updates the input as well."""
    with receiver.graph.inserting_after(receiver):
        target = receiver.graph.placeholder(f"{receiver.name}_updated")
    target.meta = dict(receiver.meta)
    for update in _updates_of(receiver):
        update.update_arg(0, target)


def copy_saved_inputs(
    forward: GraphModule, backward: GraphModule, updated: Container[str], output_count: int
) -> None:
    """`forward` returns `output_count` values and then those that it saves."""
    end = forward.graph.output_node()
    first_update = next((node for node in forward.graph.nodes if node.target in _UPDATES), end)
    receivers = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    sees_storage = may_see_storage(backward.graph)
    results = cast(Sequence[Any], end.args[0])
    kept = list(results[:output_count])
    for saved in results[output_count:]:
        if _base_of(saved).name not in updated:
            kept.append(saved)
            continue
        with forward.graph.inserting_before(first_update):
            copy = _copy_with_same_strides(saved, sees_storage)
        copy.meta = saved.meta | copy.meta
        kept.append(copy)
        if _updates_of(receivers[saved.name]):
            _take_input_after_its_copy(receivers[saved.name])
            kept.append(saved)
    end.args = (tuple(kept),)

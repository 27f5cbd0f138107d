"""Lets the backward pass of a norm followed by ReLU recompute the ReLU's mask.

Autograd tests the ReLU's result, which is stored. The partitioner never recomputes what is stored, so it
saves the mask. Testing the ReLU's operand gives the same mask, from what the norm's backward reads anyway.
"""

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten


def _is_elementwise(node: Node) -> bool:
    return node.target is aten._to_copy.default or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _feeds_a_variance(node: Node) -> bool:
    return any(
        user.target is aten.var_mean.correction
        or (user.target is aten._to_copy.default and _feeds_a_variance(user))
        for user in node.users
    )


def _is_normalized(result: Node) -> bool:
    """Whether the only tensor of its size that it is computed from is the input of a norm."""
    size = result.meta["val"].numel()
    sources, seen, pending = set(), set(), [result]
    while pending:
        node = pending.pop()
        value = node.meta.get("val")
        if (
            node in seen
            or not isinstance(value, torch.Tensor)
            or not statically_known_true(value.numel() == size)
        ):
            continue
        seen.add(node)
        if _feeds_a_variance(node) or not _is_elementwise(node):
            sources.add(node)
        else:
            pending += node.all_input_nodes
        if len(sources) > 1:
            return False
    return len(sources) == 1 and _feeds_a_variance(sources.pop())


def recompute_relu_masks(joint: GraphModule) -> None:
    for test in joint.graph.find_nodes(op="call_function", target=aten.le.Scalar):
        tested, bound = test.args
        while isinstance(tested, Node) and tested.target is aten.alias.default:
            tested = tested.args[0]
        if isinstance(tested, Node) and tested.target is aten.relu.default and bound == 0:
            (operand,) = tested.all_input_nodes
            if _is_normalized(operand):
                test.update_arg(0, operand)

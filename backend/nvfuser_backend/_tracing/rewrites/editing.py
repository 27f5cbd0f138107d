"""What the rewrites share."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node, map_arg
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from ..._interop.aten_ops import is_view

# In a Dynamo node's `meta`: memory that its results share in eager, though their traced values do not.
ALSO_STORED_IN = "nvfuser_also_stored_in"
# Such as `x += 1`, `x[0] = 1` and `x.add_(1)`, but not `x & y` or `x.unsqueeze_(0)`, which change no element.
_UPDATE = re.compile(
    r"i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift)|setitem|__setitem__"
    r"|(?!(and|or|not|requires_grad|detach|squeeze|unsqueeze|transpose|t)_$).*[^_]_"
)


def is_view_node(node: Node) -> bool:
    """Whether it shares the memory of its first operand. Picking one of an op's results does."""
    return is_view(node.target) if isinstance(node.target, OpOverload) else node.target is operator.getitem


def example_of(argument: Any) -> Any:
    """What Dynamo traced for a node, if anything. Any other argument stands for itself."""
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def storages_of(node: Node) -> set[StorageWeakRef]:
    """The memory of a Dynamo node's results."""
    values = tree_leaves(example_of(node))
    return set(node.meta.get(ALSO_STORED_IN, ())) | {
        StorageWeakRef(x.untyped_storage())
        for x in values
        if isinstance(x, FakeTensor) and x.layout == torch.strided
    }


def reshaped_in_place(graph: Graph) -> set[StorageWeakRef]:
    """The memory under ops such as `squeeze_`. Its traced values show the shapes after them, not before."""

    def reshapes(node: Node) -> bool:
        name = name_of(node)
        op = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
        return isinstance(op, OpOverloadPacket) and any(
            torch.Tag.inplace_view in getattr(op, overload).tags for overload in op.overloads()
        )

    return {storage for node in graph.nodes if reshapes(node) for storage in storages_of(node)}


def arguments_of(call: Node, positional: Sequence[str]) -> dict[str, Any]:
    return dict(zip(positional, call.args, strict=False), **call.kwargs)


def name_of(node: Node) -> str:
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    return str(name).partition(".")[0]


def written_by(node: Node) -> list[Node]:
    written: list[Any] = [node.kwargs.get("out")]
    if isinstance(node.target, OpOverload):
        parameters = node.target._schema.arguments
        given = arguments_of(node, [parameter.name for parameter in parameters])
        written += [given.get(parameter.name) for parameter in parameters if parameter.is_write]
    elif _UPDATE.fullmatch(name_of(node)) or node.kwargs.get("inplace"):
        written += node.args[:1]
    return [x for x in tree_leaves(written) if isinstance(x, Node)]


def redirect(
    call: Node, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> None:
    """With a new node, since a graph indexes its nodes by their targets."""
    with call.graph.inserting_before(call):
        replacement = call.graph.call_function(function, args, dict(kwargs))
    call.replace_all_uses_with(replacement, propagate_meta=True)
    call.graph.erase_node(call)


def add_call(op: Any, first: Node, *rest: Any, **kwargs: Any) -> Node:
    """The new node has the traced value that translation needs."""
    values, keywords = map_arg(((first, *rest), kwargs), lambda x: x.meta["val"])
    # The first operand of getitem is a list of tensors.
    with tree_leaves(first.meta["val"])[0].fake_mode, torch._C._DisableAutocast():
        value = op(*values, **keywords)
    node = first.graph.call_function(op, (first, *rest), kwargs)
    node.meta["val"] = value
    return node

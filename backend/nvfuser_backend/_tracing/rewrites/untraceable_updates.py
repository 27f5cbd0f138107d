"""Finds in-place updates in a Dynamo graph that AOTAutograd would trace to wrong values.

It turns an update into a new tensor, and rebuilds the other views of that memory from it. Through `unfold`
that zeroes what no window covers. Through a broadcast it adds the difference to the old value, which rounds,
and makes NaN of infinities. And `as_strided` is replayed on the new tensor, which has no gaps or offset.
"""

import re
from typing import Any

from torch._ops import OpOverload
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from ..._interop.source_lines import source_line
from .editing import arguments_of, storages_of

_LOSSY_VIEWS = ("unfold", "expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid")
# Such as `x += 1`, `x[0] = 1` and `x.add_(1)`, but not `x & y` or `x.unsqueeze_(0)`, which change no element.
_UPDATE = re.compile(
    r"i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift)|setitem|__setitem__"
    r"|(?!(and|or|not|requires_grad|detach|squeeze|unsqueeze|transpose|t)_$).*[^_]_"
)


def _name_of(node: Node) -> str:
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    return str(name).partition(".")[0]


def _written_by(node: Node) -> list[Node]:
    written: list[Any] = [node.kwargs.get("out")]
    if isinstance(node.target, OpOverload):
        parameters = node.target._schema.arguments
        given = arguments_of(node, [parameter.name for parameter in parameters])
        written += [given.get(parameter.name) for parameter in parameters if parameter.is_write]
    elif _UPDATE.fullmatch(_name_of(node)) or node.kwargs.get("inplace"):
        written += node.args[:1]
    return [x for x in tree_leaves(written) if isinstance(x, Node)]


def _inputs_with_gaps(module: GraphModule) -> set[StorageWeakRef]:
    storages = set()
    for node in module.graph.find_nodes(op="placeholder"):
        x: Any = node.meta.get("example_value")
        if (own := storages_of(node)) and not (
            is_non_overlapping_and_dense_or_false(x) and statically_known_true(x.storage_offset() == 0)
        ):
            storages |= own
    return storages


def _views_through(module: GraphModule, names: tuple[str, ...]) -> dict[Node, str]:
    """The results of the named view ops and the views of those, each with that op's name."""
    views: dict[Node, str] = {}
    for node in module.graph.nodes:
        for operand in node.all_input_nodes:
            name = _name_of(node) if _name_of(node) in names else views.get(operand)
            if name is not None and storages_of(node) & storages_of(operand):
                views[node] = name
    return views


def untraceable_update(module: GraphModule) -> tuple[str, str] | None:
    """A description of the first one, and its source line."""
    lossy, strided = _views_through(module, _LOSSY_VIEWS), _views_through(module, ("as_strided",))
    if not lossy and not strided:
        return None
    with_gaps = _inputs_with_gaps(module) if strided else set()
    moved: set[StorageWeakRef] = set()
    for node in module.graph.nodes:
        for operand in node.all_input_nodes:
            if operand in strided and storages_of(operand) & moved:
                return "`as_strided` of an updated input with gaps or an offset", source_line(operand)
        for operand in _written_by(node):
            if operand in lossy:
                return f"an update through `{lossy[operand]}`", source_line(node)
            moved |= storages_of(operand) & with_gaps
    return None

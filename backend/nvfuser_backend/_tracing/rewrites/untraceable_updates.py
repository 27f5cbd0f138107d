"""Finds in-place updates in a Dynamo graph that AOTAutograd would trace to wrong values.

It turns an update into a new tensor, and rebuilds the other views of that memory from it. Through `unfold`
that zeroes what no window covers. Through a broadcast it adds the difference to the old value, which rounds,
and makes NaN of infinities. And `as_strided` is replayed on the new tensor, which may be laid out otherwise.
"""

from torch import Tensor
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from ..._interop.source_lines import source_line
from .editing import example_of, name_of, storages_of, written_by

_LOSSY_VIEWS = ("unfold", "expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid")


def _irregular_memory(module: GraphModule) -> set[StorageWeakRef]:
    """That of inputs and new tensors which are not contiguous from its start."""
    seen: set[StorageWeakRef] = set()
    irregular: set[StorageWeakRef] = set()
    for node in module.graph.nodes:
        own = storages_of(node) if node.op == "placeholder" else storages_of(node) - seen
        tensors = [x for x in tree_leaves(example_of(node)) if isinstance(x, Tensor)] if own else []
        if not all(
            is_contiguous_or_false(x) and statically_known_true(x.storage_offset() == 0) for x in tensors
        ):
            irregular |= own
        seen |= own
    return irregular


def _views_through(module: GraphModule, names: tuple[str, ...]) -> dict[Node, str]:
    """The results of the named view ops and the views of those, each with that op's name."""
    views: dict[Node, str] = {}
    for node in module.graph.nodes:
        for operand in node.all_input_nodes:
            name = name_of(node) if name_of(node) in names else views.get(operand)
            if name is not None and storages_of(node) & storages_of(operand):
                views[node] = name
    return views


def untraceable_update(module: GraphModule) -> tuple[str, str] | None:
    """A description of the first one, and its source line."""
    lossy, strided = _views_through(module, _LOSSY_VIEWS), _views_through(module, ("as_strided",))
    if not lossy and not strided:
        return None
    irregular = _irregular_memory(module) if strided else set()
    moved: set[StorageWeakRef] = set()
    for node in module.graph.nodes:
        for operand in node.all_input_nodes:
            if operand in strided and storages_of(operand) & moved:
                return (
                    "`as_strided` of an updated tensor that is not contiguous or has an offset",
                    source_line(operand),
                )
        for operand in written_by(node):
            if operand in lossy:
                return f"an update through `{lossy[operand]}`", source_line(node)
            moved |= storages_of(operand) & irregular
    return None

"""Makes `reshape` and its like copy where eager does, and nowhere else.

They copy or not by their operand's strides. AOTAutograd traces an update as a new tensor, which may have
other strides than the old one. A later update would then reach a copy, or miss a view.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from .editing import name_of, redirect, storages_of, written_by

_RESHAPES = ("flatten", "ravel", "reshape", "reshape_as")


class LostViewError(Exception):
    """The traced strides allow no view where eager makes one."""


def _as_in_eager(name: str, is_view: bool, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    result: Tensor = getattr(x, name)(*args, **kwargs)
    if torch._C._is_alias_of(result, x) == is_view:  # type: ignore[attr-defined]
        return result
    if not is_view:
        return result.clone()
    if name in _RESHAPES:
        raise LostViewError(f"an update through `{name}` that follows another update")
    return x


def _may_copy(node: Node) -> bool:
    name = name_of(node)
    is_public = node.op == "call_method" or node.target is getattr(torch, name, None)
    changes_layout = name == "contiguous" or (name == "to" and "memory_format" in node.kwargs)
    return is_public and bool(node.args) and (changes_layout or name in _RESHAPES)


def settle_possible_views(module: GraphModule) -> None:
    updates = {node: written for node in module.graph.nodes if (written := written_by(node))}
    written_later: set[StorageWeakRef] = set()
    is_changed = False
    for node in reversed(module.graph.nodes):
        if not updates:  # Before the first, strides are eager's.
            break
        written_later.update(*map(storages_of, updates.pop(node, ())))
        if _may_copy(node) and isinstance(operand := node.args[0], Node):
            own, given = storages_of(node), storages_of(operand)
            if (own | given) & written_later:
                redirect(node, _as_in_eager, (name_of(node), bool(own & given), *node.args), node.kwargs)
                is_changed = True
    if is_changed:
        module.recompile()

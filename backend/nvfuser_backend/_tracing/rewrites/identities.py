"""Removes dropout that drops nothing. Eager returns its operand, but PyTorch traces a copy.

An update of the one would then miss the other, and an output would not alias its input.
"""

import operator
from typing import Any

import torch
from torch._functorch.autograd_function import autograd_function_apply
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.multiprocessing.reductions import StorageWeakRef

from .editing import ALSO_STORED_IN, arguments_of, example_of, storages_of

aten = torch.ops.aten

_DROPOUTS = (torch.nn.functional.dropout, torch.dropout, aten.dropout, aten.dropout.default)


def _returned_operand(node: Node) -> Node | None:
    if node.op != "call_function" or node.target not in _DROPOUTS:
        return None
    given = arguments_of(node, ("input", "p", "training"))
    p, training = map(example_of, (given.get("p", 0.5), given.get("training", given.get("train", True))))
    drops_nothing = training is False or (
        isinstance(p, float | int | torch.SymFloat) and guard_or_false(p == 0)
    )
    return given["input"] if drops_nothing else None


def _is_updated(node: Node) -> bool:
    x: Any = node.meta["example_value"]
    return bool(x.is_inference() or x._version)


def _share_memory(module: GraphModule, copies: dict[Node, Node]) -> None:
    """Corrects what the traced values tell other rewrites about aliases and updates."""
    sources: dict[StorageWeakRef, set[StorageWeakRef]] = {}
    for node in module.graph.nodes:
        if node in copies:
            sources |= dict.fromkeys(storages_of(node), storages_of(copies[node]))
        if shared := set().union(*(sources.get(storage, ()) for storage in storages_of(node))):
            node.meta[ALSO_STORED_IN] = shared
    for copy, operand in reversed(copies.items()):
        if _is_updated(copy):
            torch.autograd.graph.increment_version(operand.meta["example_value"])


def _detach_unused_aliases(module: GraphModule, call: Node) -> None:
    """Dynamo has an autograd.Function return its intermediates too. If one of those is the result itself, as
    after an update in place, autograd hands it the gradient, which the backward pass then ignores."""
    forward: Any = module.get_submodule(str(call.all_input_nodes[0].target))
    end = forward.graph.output_node()
    results, *saved = end.args[0]
    if not all(user.target is operator.getitem for user in call.users):
        return
    used = {user.args[1] for user in call.users}
    nodes = {i: x for i, x in enumerate(results) if isinstance(x, Node)}
    storages = set().union(*(storages_of(x) for i, x in nodes.items() if i in used))
    aliases = {i for i, x in nodes.items() if i not in used and storages_of(x) & storages}
    with forward.graph.inserting_before(end):
        results = [
            forward.graph.call_method("detach", (x,)) if i in aliases else x for i, x in enumerate(results)
        ]
    end.args = ((tuple(results), *saved),)
    forward.recompile()


def remove_identities(root: GraphModule, parts: list[GraphModule]) -> None:
    for module in parts:
        copies = {
            node: operand
            for node in module.graph.nodes
            # Higher-order ops may refuse a subgraph that returns its input, so there only updates count.
            if (operand := _returned_operand(node))
            and (module is root or _is_updated(node) or _is_updated(operand))
        }
        _share_memory(module, copies)
        for copy, operand in reversed(copies.items()):
            copy.replace_all_uses_with(operand)
            module.graph.erase_node(copy)
        if copies:
            module.recompile()
    for module in parts:
        for call in module.graph.find_nodes(op="call_function", target=autograd_function_apply):
            _detach_unused_aliases(module, call)

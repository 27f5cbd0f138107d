"""Evaluates the values of a Dynamo graph that depend on none of its inputs, but perhaps on their sizes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OperatorBase, OpOverloadPacket
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .editing import storages_of


class NotConstantError(Exception):
    pass


def _has_adjustable_precision(op: Any, args: Any) -> bool:
    """Autocast's lists also hold the ops that TF32 and similar flags change."""
    return any(isinstance(x, torch.Tensor) and x.is_floating_point() for x in tree_leaves(args)) and any(
        torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
        for key in ("AutocastCPU", "AutocastCUDA")
    )


class OnlyRepeatableOps(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            func.namespace != "aten"
            or func._schema.is_mutable
            or torch.Tag.nondeterministic_seeded in func.tags
            or "empty" in func._opname
            or _has_adjustable_precision(func, args)
        ):
            raise NotConstantError
        return func(*args, **(kwargs or {}))


def _is_settled(node: Node) -> bool:
    """Dynamo's graph may change a tensor in place, through any view. Its version then shows it."""
    if node.op not in ("call_function", "call_method") or "example_value" not in node.meta:
        return False
    return all(
        isinstance(value, torch.Tensor) and not value.is_inference() and value._version == 0
        for value in tree_leaves(node.meta["example_value"])
    )


def _may_write_unseen(node: Node) -> bool:
    """Whether it might change an operand and leave its version alone, as `.data` and foreign ops can."""
    if node.op != "call_function":
        return node.op == "call_module"
    name = getattr(node.target, "__name__", "")
    is_builtin = (getattr(node.target, "__module__", None) or "torch").split(".")[0] in ("torch", "_operator")
    is_dispatcher_op = isinstance(node.target, OperatorBase | OpOverloadPacket)
    return not is_builtin or is_dispatcher_op or "_foreach_" in name or "_fused_" in name or "data" in name


def _stay_unchanged(module: GraphModule, nodes: set[Node]) -> bool:
    storages = set().union(*map(storages_of, nodes))
    return not any(
        _may_write_unseen(node) and any(storages & storages_of(operand) for operand in node.all_input_nodes)
        for node in module.graph.nodes
        if node not in nodes
    )


def _is_size(node: Node) -> bool:
    return isinstance(node.meta.get("example_value"), torch.SymInt)


def recipe_of(module: GraphModule, wanted: Node) -> list[Node] | None:
    """The nodes that compute `wanted`, in order. None if it depends on more than dynamic sizes."""
    needed, pending = {wanted}, [wanted]
    while pending:
        node = pending.pop()
        if _is_size(node):
            continue
        if not _is_settled(node):
            return None
        pending += [operand for operand in node.all_input_nodes if operand not in needed]
        needed.update(node.all_input_nodes)
    return sorted(needed) if _stay_unchanged(module, needed) else None


def has_dynamic_sizes(recipe: Sequence[Node]) -> bool:
    return any(map(_is_size, recipe))


def _types_of(value: Any) -> list[tuple[torch.dtype, torch.device]]:
    return [(x.dtype, x.device) for x in tree_leaves(value) if isinstance(x, torch.Tensor)]


def evaluate(module: GraphModule, recipe: Sequence[Node]) -> torch.Tensor:
    """The graph may change autocast or a default on its way to a node. The traced types then differ."""
    interpreter = Interpreter(module)
    for node in recipe:
        traced = node.meta["example_value"]
        interpreter.env[node] = traced if _is_size(node) else interpreter.run_node(node)
        if _types_of(interpreter.env[node]) != _types_of(traced):
            raise NotConstantError
    value: torch.Tensor = interpreter.env[recipe[-1]]
    return value

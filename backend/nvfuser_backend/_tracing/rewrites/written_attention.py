"""Finds attention that is written out as a product, pointwise steps, a softmax and a product."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .editing import arguments_of, example_of, name_of, redirect, reshaped_in_place, storages_of
from .few_queries import has_plain_operands
from .layouts import keep_layout
from .tiled_attention import attend_without_lists, autograd_allows, row_shifts

_FEWEST_SCORES = 1 << 16
_STEPS = {"add": 1, "sub": 1, "mul": 1, "div": 1, "tanh": 0, "masked_fill": 2}  # With their other operands.
_SYNONYMS = {"truediv": "div", "itruediv": "div", "iadd": "add", "isub": "sub", "imul": "mul"}
_CASTS = ("to", "type", "type_as", "float", "half", "bfloat16", "contiguous")
# These may stand between the two products, since they change neither a tensor nor a mode.
_HARMLESS = (
    *_CASTS,
    "getitem",
    "view",
    "reshape",
    "expand",
    "unsqueeze",
    "transpose",
    "permute",
    "sqrt",
    "bool",
    *("eq", "ne", "lt", "le", "gt", "ge", "arange", "ones", "tril", "triu", "size"),
    "invert",
    "logical_not",
)

_Step = tuple[str, tuple[Any, ...]]


def _builtin_name(node: Any) -> str:
    """That of a method, or of one of PyTorch's or Python's own functions."""
    if not isinstance(node, Node) or node.op not in ("call_method", "call_function"):
        return ""
    name, homes = name_of(node), (torch, torch.nn.functional, operator)
    is_known = node.op == "call_method" or any(getattr(home, name, None) is node.target for home in homes)
    return name if is_known else ""


def _changes_only_the_type(node: Node) -> bool:
    if _builtin_name(node) == "dropout":
        given = arguments_of(node, ("input", "p", "training"))
        return node.target is torch.nn.functional.dropout and (
            given.get("p") == 0 or given.get("training") is False
        )
    if _builtin_name(node) not in _CASTS:
        return False
    before, after = example_of(node.args[0]), example_of(node)
    return (
        isinstance(after, Tensor)
        and after.device == before.device
        and after.dtype in (torch.float16, torch.bfloat16, torch.float32)
    )


def _is_like(value: Any, scores: Tensor) -> bool:
    return isinstance(value, FakeTensor) and str(value.shape) == str(scores.shape)


def _step_before(node: Node, scores: Tensor) -> tuple[Node, _Step] | None:
    name = _builtin_name(node).removesuffix("_")
    name = _SYNONYMS.get(name, name)
    if node.kwargs or _STEPS.get(name) != len(node.args) - 1:
        return None
    source, *others = node.args
    if name in ("add", "mul") and not _is_like(example_of(source), scores):
        source, others = others[0], [source]
    is_plain = (
        isinstance(x, int | float)
        or (isinstance(x, FakeTensor) and not x.requires_grad and x.dtype != torch.float64)
        for x in map(example_of, others)
    )
    return (source, (name, tuple(others))) if isinstance(source, Node) and all(is_plain) else None


def _chain_before(last: Node) -> tuple[list[Node], list[_Step]] | None:
    """The nodes from the first product up to the second, `last`, and the steps before the softmax."""
    chain: list[Node] = []
    steps: list[_Step] | None = None
    node: Any = last.args[0]
    scores = example_of(node)
    while isinstance(node, Node) and len(node.users) == 1 and _is_like(example_of(node), scores):
        chain.insert(0, node)
        if steps is not None and _builtin_name(node) == "matmul":
            return chain, steps
        if node.args and _changes_only_the_type(node):
            node = node.args[0]
        elif steps is None and _builtin_name(node) == "softmax" and node.args:
            if arguments_of(node, ("input", "dim")).get("dim") not in (-1, 3):
                return None
            node, steps = node.args[0], []
        elif steps is not None and (found := _step_before(node, scores)):
            node, steps = found[0], [found[1], *steps]
        else:
            return None
    return None


def _after(steps: Sequence[_Step], score: Tensor, read: Callable[[], Tensor]) -> Tensor:
    for name, operands in steps:
        values: list[Any] = [read() if isinstance(x, Tensor) else x for x in operands]
        if name == "masked_fill":
            score = torch.where(values[0], values[1], score)
        else:
            score = getattr(torch, name)(score, *values)
    return score


def _attend(query: Tensor, keys: Tensor, value: Tensor, steps: Sequence[_Step], dtype: torch.dtype) -> Tensor:
    """`keys` are transposed."""
    tensors = [x.to(query.device) for _, operands in steps for x in operands if isinstance(x, Tensor)]
    blind = None
    if tensors:
        floor = _after(steps, query.new_zeros(1, 1, 1, 1, dtype=torch.float32), iter(tensors).__next__)
        floor = floor.amax(-1, keepdim=True)
        blind = floor == -math.inf
        tensors.append(row_shifts(floor))
        steps = [*steps, ("sub", (tensors[-1],))]
    with torch.autocast(query.device.type, enabled=False):
        query, key, value = query.to(dtype), keys.mT.to(dtype), value.to(dtype)
        result = attend_without_lists(
            query, key, value, 1.0, lambda score, *rest: _after(steps, score, iter(rest).__next__), tensors
        )
    if blind is not None:
        return result.masked_fill(blind, math.nan)
    return result.clone() if result.requires_grad else result  # It is saved, and the program may update it.


def _suits(chain: list[Node], last: Node) -> bool:
    first = chain[0]
    if len(first.args) != 2 or first.kwargs:
        return False
    node = first
    while node in chain or (_builtin_name(node) in _HARMLESS and "out" not in node.kwargs):
        node = node.next
    operands = [*map(example_of, (*first.args, last.args[1]))]
    if node is not last or not all(isinstance(x, FakeTensor) and x.ndim == 4 for x in operands):
        return False
    dtype = example_of(first).dtype
    with operands[0].fake_mode:
        query, keys, value = (x.detach().to(dtype) for x in operands)
        call = {"query": query, "key": keys.mT, "value": value}
    return (
        dtype == example_of(last).dtype
        and has_plain_operands(call)
        and not statically_known_true(example_of(first).numel() < _FEWEST_SCORES)
        and autograd_allows(last, [x for node in (*chain, last) for x in node.all_input_nodes])
    )


def replace_written_attention(module: GraphModule) -> None:
    reshaped = reshaped_in_place(module.graph)
    for last in [node for node in module.graph.nodes if _builtin_name(node) == "matmul"]:
        found = _chain_before(last) if len(last.args) == 2 and not last.kwargs else None
        if found is None or not _suits(found[0], last):
            continue
        chain, steps = found
        if any(reshaped & storages_of(x) for node in (*chain, last) for x in (node, *node.all_input_nodes)):
            continue
        keep_layout(last)
        redirect(last, _attend, (*chain[0].args, last.args[1], steps, example_of(last).dtype), {})
        for node in reversed(chain):
            module.graph.erase_node(node)
        module.recompile()

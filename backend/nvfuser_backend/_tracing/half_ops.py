"""Tells the float32 steps of a decomposed op on 16-bit floats from float32 arithmetic that the user wrote.

Only the former may use approximate functions.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Node, traceback

_MARK = "nvfuser_in_half_op"
_ONLY_LEFT_IF_HALF = (torch.ops.aten.gelu.default, torch.ops.aten.gelu_backward.default)


def _run_marked(decomposition: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not args or getattr(args[0], "dtype", None) not in (torch.float16, torch.bfloat16):
        return decomposition(*args, **kwargs)
    with traceback.annotate({_MARK: True}):
        return decomposition(*args, **kwargs)


def marking_half_ops(decompositions: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    return {op: functools.partial(_run_marked, each) for op, each in decompositions.items()}


def is_in_half_op(node: Node) -> bool:
    return _MARK in node.meta.get("custom", ()) or node.target in _ONLY_LEFT_IF_HALF

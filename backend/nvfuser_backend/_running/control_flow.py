"""Runs the higher-order ops whose subgraphs are compiled. PyTorch's own would trace what they are given."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .program import Program


def cond(predicate: Any, if_true: Program, if_false: Program, operands: Sequence[Any]) -> list[Any]:
    return (if_true if predicate else if_false)([*operands])


def while_loop(goes_on: Program, body: Program, carried: Sequence[Any], fixed: Sequence[Any]) -> list[Any]:
    if not goes_on([*carried, *fixed])[0]:
        return [x.clone() if isinstance(x, torch.Tensor) else x for x in carried]  # Results alias no operand.
    values = body([*carried, *fixed])
    while goes_on([*values, *fixed])[0]:
        values = body([*values, *fixed])
    return values


def invoke_subgraph(subgraph: Program, _identifier: str | None, *operands: Any) -> list[Any]:
    return subgraph([*operands])


def runner_of(op: object) -> Callable[..., list[Any]] | None:
    runners: dict[str, Callable[..., list[Any]]] = {
        "cond": cond,
        "while_loop": while_loop,
        "invoke_subgraph": invoke_subgraph,
    }
    return runners.get(op.name()) if isinstance(op, torch._ops.HigherOrderOperator) else None

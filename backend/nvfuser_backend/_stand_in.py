"""Runs a fusion's nodes as they were traced, for a call that no generated kernel can serve."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from ._symbols import bind_symbols


def run_nodes(
    nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node], arguments: list[Any]
) -> list[Any]:
    values = dict(zip(inputs, arguments, strict=True))
    sizes = bind_symbols(values)

    def value_of(node: Node) -> Any:
        if node in values:
            return values[node]
        traced = node.meta["val"]  # A number that the fusion works out from its inputs.
        return int(traced.node.expr.xreplace(sizes)) if isinstance(traced, torch.SymInt) else traced

    last_readers = {operand: node for node in nodes for operand in node.all_input_nodes}
    returned = set(outputs)
    for node in nodes:
        assert callable(node.target)
        if not isinstance(node.meta.get("val"), torch.SymInt | int):
            values[node] = node.target(*map_arg(node.args, value_of), **map_arg(node.kwargs, value_of))
        for operand in node.all_input_nodes:
            if last_readers[operand] is node and operand not in returned:
                values.pop(operand, None)
    return [value_of(node) for node in outputs]

"""What the rewrites share."""

import operator
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node, map_arg
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from .._aten_ops import is_view


def is_view_node(node: Node) -> bool:
    """Whether it shares the memory of its first operand. Picking one of an op's results does."""
    return is_view(node.target) if isinstance(node.target, OpOverload) else node.target is operator.getitem


def storages_of(node: Node) -> set[StorageWeakRef]:
    """The memory of a Dynamo node's results."""
    values = tree_leaves(node.meta.get("example_value"))
    return {
        StorageWeakRef(x.untyped_storage())
        for x in values
        if isinstance(x, FakeTensor) and x.layout == torch.strided
    }


def add_call(op: Any, first: Node, *rest: Any, **kwargs: Any) -> Node:
    """The new node has the traced value that translation needs."""
    node = first.graph.call_function(op, (first, *rest), kwargs)
    values, keywords = map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
    # The first operand of getitem is a list of tensors.
    with tree_leaves(first.meta["val"])[0].fake_mode:
        node.meta["val"] = op(*values, **keywords)
    return node

"""Multiplies complex tensors as pairs of reals, as in rotary embeddings, since kernels have no complex type.

Only products that are read through `view_as_real` alone are rewritten, so no complex tensor is built from
pairs. This works on Dynamo's graph, so that autograd derives a backward pass that is real too.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node, map_arg

from .editing import redirect

_PRODUCTS = (operator.mul, torch.mul, "mul")
_alias = torch.ops.aten.alias.default


def _pairs(x: Tensor) -> Tensor:
    if not x.is_complex():
        return x
    return torch.view_as_real(x.conj()) * -_signs(x) if x.is_conj() else torch.view_as_real(x)


def _signs(like: Tensor) -> Tensor:
    return torch.arange(-1, 2, 2, device=like.device)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """The pairs of the result. Each factor is complex, or pairs already."""
    left, right = _pairs(left), _pairs(right)
    # The gradient of the factor that is taken apart needs sums. The order stays, since it gives the layout.
    if right.requires_grad and not left.requires_grad:
        return left[..., :1] * right + left[..., 1:] * _signs(left) * right.flip(-1)
    return left * right[..., :1] + left.flip(-1) * (right[..., 1:] * _signs(left))


def _is_product(node: Node) -> bool:
    if node.target not in _PRODUCTS or node.kwargs:
        return False
    values: list[Any] = [isinstance(x, Node) and x.meta.get("example_value") for x in (node, *node.args)]
    if not all(isinstance(x, FakeTensor) and x.layout == torch.strided for x in values):
        return False
    kinds = {(x.dtype, x.device) for x in values}
    return len(kinds) == 1 and kinds.pop()[0] in (torch.complex64, torch.complex128)


def _read_as_pairs_alone(module: GraphModule) -> list[Node]:
    """Such products and results of `view_as_complex`, from the last to the first."""
    found: list[Node] = []
    for node in reversed(module.graph.nodes):
        if (_is_product(node) or node.target is torch.view_as_complex) and all(
            user in found or user.target in (torch.view_as_real, "size") for user in node.users
        ):
            found.append(node)
    return found


def replace_complex_products(module: GraphModule) -> None:
    """The complex nodes stay, to give their sizes. Tracing then drops them."""
    graph = module.graph
    readers = graph.find_nodes(op="call_function", target=torch.view_as_real)
    if not readers:
        return
    pairs: dict[Node, Node] = {}
    for node in reversed(_read_as_pairs_alone(module)):
        function = _alias if node.target is torch.view_as_complex else _product
        operands = map_arg((*node.args, *node.kwargs.values()), lambda x: pairs.get(x, x))
        with graph.inserting_after(node):
            pairs[node] = graph.call_function(function, operands)
        pairs[node].meta = node.meta.copy()
    for reader in readers:
        if (source := reader.all_input_nodes[0]) in pairs:
            redirect(reader, _alias, (pairs[source],), {})
    module.recompile()

"""When an inference graph can go without AOTAutograd's wrappers, which would only take time."""

from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import MutationType
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node

from ._aten_ops import is_extension_op


def _ends(graph: Graph) -> tuple[list[Node], list[Any]]:
    results = graph.output_node().args[0]
    return graph.find_nodes(op="placeholder"), list(results) if isinstance(results, list | tuple) else []


def _is_plain(end: Any) -> bool:
    """A tensor subclass is taken apart on the way in, and put together on the way out."""
    return isinstance(end, Node) and type(end.meta.get("example_value")) in (FakeTensor, torch.SymInt)


def needs_no_wrappers(dynamo_graph: Graph, aten_graph: Graph) -> bool:
    """Ask while AOTAutograd compiles `aten_graph`, since only then is its analysis at hand.

    The wrappers also turn autograd and autocast off, which a fusion does for itself, unlike a Python step.
    """
    context = TracingContext.try_get()
    if context is None or (analysis := context.fw_metadata) is None:
        return False
    inputs, outputs = _ends(dynamo_graph)
    return (
        all(map(_is_plain, inputs + outputs))
        and [len(inputs), len(outputs)] == [len(ends) for ends in _ends(aten_graph)]
        and all(each.mutation_type == MutationType.NOT_MUTATED for each in analysis.input_info)
        and analysis.num_outputs_aliased == 0
        and not analysis.dynamic_outputs
        and analysis.grad_enabled_mutation is None
        # On the first call they check that custom ops return no aliases.
        and not any(is_extension_op(node.target) for node in aten_graph.nodes)
    )

"""When an inference graph can go without AOTAutograd's wrappers, which would only take time."""

from typing import Any

from torch._functorch._aot_autograd.descriptors import PlainAOTInput, PlainAOTOutput
from torch._functorch._aot_autograd.runtime_wrappers import maybe_mark_dynamic_helper
from torch._functorch._aot_autograd.schemas import MutationType
from torch._guards import TracingContext
from torch.fx import Graph

from .._caching.entries import Findings
from .._interop.aten_ops import is_extension_op
from .._running.program import Compiled, Program


def _has_the_callers_ends(dynamo_graph: Graph, aten_graph: Graph) -> bool:
    """Other wrappers take subclasses apart, merge aliases, and add parameters, tokens and random states."""
    inputs: list[Any] = [node.meta.get("desc") for node in aten_graph.find_nodes(op="placeholder")]
    results = dynamo_graph.output_node().args[0]
    return (
        isinstance(results, list | tuple)
        and inputs == list(map(PlainAOTInput, range(len(dynamo_graph.find_nodes(op="placeholder")))))
        and list(aten_graph.output_node().meta.get("desc", ()))
        == list(map(PlainAOTOutput, range(len(results))))
    )


def needs_no_wrappers(dynamo_graph: Graph, aten_graph: Graph) -> bool:
    """Ask while AOTAutograd compiles `aten_graph`, since only then is its analysis at hand.

    The wrappers also turn autograd and autocast off, which a fusion does for itself, unlike a Python step.
    """
    context = TracingContext.try_get()
    if context is None or (analysis := context.fw_metadata) is None:
        return False
    return (
        _has_the_callers_ends(dynamo_graph, aten_graph)
        # DDP calls each of its pieces with fake tensors first, which a wrapper answers.
        and not context.fakify_first_call
        # The runtime wrapper raises versions, writes updates back, rebuilds aliases and leaves grad
        # mode as the program did.
        and all(each.mutation_type == MutationType.NOT_MUTATED for each in analysis.input_info)
        and analysis.num_outputs_aliased == 0
        and analysis.grad_enabled_mutation is None
        # On the first call it checks that custom ops return no aliases.
        and not any(is_extension_op(node.target) for node in aten_graph.nodes)
    )


def dynamic_dims_of_outputs() -> list[tuple[int, set[int]]]:
    """Ask while AOTAutograd compiles the forward graph."""
    analysis: Any = TracingContext.get().fw_metadata
    return [(i, each.dynamic_dims) for i, each in enumerate(analysis.output_info) if each.dynamic_dims]


def without_wrappers(compiled: Compiled, findings: Findings) -> Compiled | None:
    """For a graph that needs none, if it is one fusion."""
    if findings.needs_wrappers or not isinstance(compiled, Program):
        return None
    run, dynamic_dims = compiled.as_one_call(), findings.dynamic_dims
    if run is None or not dynamic_dims:
        return run

    def call(*args: Any) -> list[Any]:
        outputs = run(*args)
        for position, dims in dynamic_dims:  # So that a graph that takes it is dynamic from its first trace.
            maybe_mark_dynamic_helper(outputs[position], dims)
        return outputs

    return call

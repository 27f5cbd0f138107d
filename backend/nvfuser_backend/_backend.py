"""The entry point that torch.compile finds under the name "nvfuser"."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as aot_config
from torch._functorch.compile_utils import fx_graph_cse
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves

from ._aten_ops import is_collective
from ._decompositions import decompositions
from ._diagnostics import dump, logger
from ._direct_call import needs_no_wrappers
from ._options import resolve_options
from ._program import Program, PythonStep, Slot
from ._rewrites import (
    copy_saved_inputs,
    pad_matmuls,
    recompute_relu_masks,
    replace_interpolation_gradients,
    simplify_attention,
    untraceable_update,
    updated_inputs,
    view_updated_inputs,
)
from ._targets import choose_target
from ._translator import translate


def _has_equal_collectives(joint: GraphModule) -> bool:
    """They may be equal on this rank only, so merging them would put the ranks out of step."""

    def count(graph: Graph) -> int:
        return sum(is_collective(node.target) for node in graph.nodes)

    return count(joint.graph) > 1 and count(fx_graph_cse(joint.graph)) < count(joint.graph)


def _partition(
    joint: GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    static_lifetime_input_indices: Sequence[int] | None = None,
    **kwargs: Any,
) -> tuple[GraphModule, GraphModule]:
    recompute_relu_masks(joint)
    updated = updated_inputs(joint)
    # Parameters and buffers are free to save, unless that takes a copy.
    free_to_save = sorted(set(static_lifetime_input_indices or ()) - set(updated.values()))
    with aot_config.patch(cse=aot_config.cse and not _has_equal_collectives(joint)):
        forward, backward = min_cut_rematerialization_partition(
            joint,
            inputs,
            num_fwd_outputs=num_fwd_outputs,
            static_lifetime_input_indices=free_to_save,
            **kwargs,
        )
    if updated:
        copy_saved_inputs(forward, backward, updated, num_fwd_outputs)
    return forward, backward


def _gradients_can_follow_outputs(module: GraphModule) -> bool:
    """Gradients mostly arrive with their outputs' strides, and AOTAutograd copies them to contiguous
    ones unless it expects that. It can expect only strides that a tensor of its own could have."""
    ends = (*module.graph.find_nodes(op="placeholder"), *module.graph.output_node().all_input_nodes)
    values = tree_leaves([node.meta.get("example_value") for node in ends])
    return all(
        x.layout == torch.strided and not has_free_symbols(x) and is_non_overlapping_and_dense_or_false(x)
        for x in values
        if isinstance(x, torch.Tensor) and x.requires_grad
    )


def _in_eager(module: GraphModule, input_count: int, construct: str, line: str) -> Callable[..., Any]:
    """As a program of one step, so that reports show it."""
    reason = f"PyTorch would mistrace {construct}"
    logger.warning("nvfuser runs a whole graph in eager, since %s. %s", reason, line)
    inputs = list(range(input_count))
    step = PythonStep("graph", reason, line, module.forward, ([*map(Slot, inputs)], {}), inputs, input_count)
    program = Program([step], [None], [input_count], "forward")
    return lambda *args: program([*args])[0]


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    settings = resolve_options(mode, options)
    target, device = choose_target(module, example_inputs, settings.target)
    # A checkpointed region is a graph of its own.
    parts = [part for part in module.modules() if isinstance(part, GraphModule)]
    if update := next(filter(None, map(untraceable_update, parts)), None):
        return _in_eager(module, len(example_inputs), *update)

    def compile_aten_graph(phase: str, graph: GraphModule, _inputs: Sequence[Any]) -> Program:
        if phase == "forward":
            view_updated_inputs(graph)
        if target != "aten":
            pad_matmuls(graph)
        dump("fx", lambda: graph.print_readable(print_output=False, include_stride=True))
        with unset_fake_temporarily():
            return translate(graph, phase, target, device, settings)

    direct: Callable[..., Any] | None = None

    def compile_for_inference(graph: GraphModule, inputs: Sequence[Any]) -> Program:
        nonlocal direct
        program = compile_aten_graph("forward", graph, inputs)
        if needs_no_wrappers(module.graph, graph.graph):
            direct = program.as_one_call()
        return program

    backend = aot_autograd(
        inference_compiler=compile_for_inference,
        fw_compiler=functools.partial(compile_aten_graph, "forward"),
        bw_compiler=functools.partial(compile_aten_graph, "backward"),
        decompositions={} if target == "aten" else decompositions(settings.fallback_random),
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )
    if target != "aten":
        simplify_attention(module)
        for part in parts:
            replace_interpolation_gradients(part)
    with aot_config.patch(
        guess_tangent_strides_as_outputs=_gradients_can_follow_outputs(module),
        # It gives a checkpoint's draws generators of their own, outside eager's stream.
        graphsafe_rng_functionalization=aot_config.graphsafe_rng_functionalization
        and not settings.fallback_random,
    ):
        compiled: Callable[..., Any] = backend(module, example_inputs)
    return direct or compiled

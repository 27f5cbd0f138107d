"""The entry point that torch.compile finds under the name "nvfuser"."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo import exc
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as aot_config
from torch._functorch.compile_utils import fx_graph_cse
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves

from ._aliasing import Compiled, any_overlap, checking_overlap, relating_outputs
from ._aten_ops import is_collective
from ._decompositions import correcting_the_tracer, decompositions
from ._diagnostics import dump, dumped_stages, logger, summary_of
from ._direct_call import needs_no_wrappers
from ._extension import _C
from ._guards import guard_attention_kernels
from ._half_ops import marking_half_ops
from ._options import Options, resolve_options
from ._program import Program, uncompiled
from ._rewrites import (
    copy_saved_inputs,
    pad_matmuls,
    recompute_relu_masks,
    remove_identities,
    replace_interpolations,
    simplify_attention,
    untraceable_update,
    updated_inputs,
    view_updated_inputs,
)
from ._session import SESSION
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


def _in_eager(module: GraphModule, reason: str, line: str = "") -> Compiled:
    """Warns on the first call."""
    run = uncompiled(module, "forward", reason, line)
    warn = functools.cache(
        lambda: logger.warning("nvfuser runs a whole graph in eager, since %s. %s", reason, line)
    )

    def call(*args: Any) -> Any:
        warn()
        return run([*args])

    return call


def _may_survive(error: Exception, settings: Options) -> bool:
    """Dynamo answers some errors itself, with a graph break or a new trace."""
    is_for_dynamo = isinstance(error, (exc.TorchDynamoException, *exc.exceptions_allowed_to_be_fallback))
    # Tracing has accepted the program's sizes, so those that overflow are ours.
    is_users = isinstance(error, _C.UserError) and not isinstance(error, _C.SizeOverflowError)
    if settings.strict or is_for_dynamo or is_users:
        return False
    SESSION.count_failure()
    return True


def _compile_aten_graph(
    graph: GraphModule, phase: str, target: str, device: torch.device, settings: Options
) -> Callable[[list[Any]], Any]:
    if phase == "forward":
        view_updated_inputs(graph)
    try:
        if target != "aten":
            pad_matmuls(graph)
        dump("fx", lambda: graph.print_readable(print_output=False, include_stride=True))
        with unset_fake_temporarily():
            return translate(graph, phase, target, device, settings)
    except Exception as error:
        if not _may_survive(error, settings):
            raise
        logger.warning("nvfuser's compiler failed, and ATen will stand in: %s", summary_of(error))
        graph.recompile()
        return uncompiled(graph, phase, "the compiler failed")


def _trace_and_compile(
    module: GraphModule, example_inputs: Sequence[Any], target: str, device: torch.device, settings: Options
) -> Compiled:
    guard_attention_kernels(module)
    remove_identities(module)
    # A checkpointed region is a graph of its own.
    parts = [part for part in module.modules() if isinstance(part, GraphModule)]
    if update := next(filter(None, map(untraceable_update, parts)), None):
        return _in_eager(module, f"PyTorch would mistrace {update[0]}", update[1])

    def compile_aten_graph(phase: str, graph: GraphModule, _inputs: Sequence[Any]) -> Any:
        return _compile_aten_graph(graph, phase, target, device, settings)

    direct: Compiled | None = None

    def compile_for_inference(graph: GraphModule, inputs: Sequence[Any]) -> Any:
        nonlocal direct
        program = compile_aten_graph("forward", graph, inputs)
        if isinstance(program, Program) and needs_no_wrappers(module.graph, graph.graph):
            direct = program.as_one_call()
        return program

    backend = aot_autograd(
        inference_compiler=compile_for_inference,
        fw_compiler=functools.partial(compile_aten_graph, "forward"),
        bw_compiler=functools.partial(compile_aten_graph, "backward"),
        decompositions={} if target == "aten" else marking_half_ops(decompositions(settings.fallback_random)),
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )
    if target != "aten":
        simplify_attention(module, settings.fallback_random)
        for part in parts:
            replace_interpolations(part)
    with aot_config.patch(
        guess_tangent_strides_as_outputs=_gradients_can_follow_outputs(module),
        # It gives a checkpoint's draws generators of their own, which no later seed reaches.
        graphsafe_rng_functionalization=False,
        # It would replay the views of an input on the base that stands in for inputs that overlap.
        view_replay_for_aliased_outputs=aot_config.view_replay_for_aliased_outputs
        and not any_overlap(example_inputs),
    ):
        wrapped: Compiled = correcting_the_tracer()(backend)(module, example_inputs)
    otherwise = _in_eager(module, "an input that it updates overlaps others, and not as when it was traced")
    return checking_overlap(relating_outputs(direct or wrapped, module.graph), example_inputs, otherwise)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Compiled:
    settings = resolve_options(mode, options)
    target, device = choose_target(module, example_inputs, settings.target)
    dumped_stages()  # A wrong name is the user's error, and must not look like ours.
    try:
        return _trace_and_compile(module, example_inputs, target, device, settings)
    except Exception as error:
        if not _may_survive(error, settings):
            raise
        return _in_eager(module, f"tracing it failed: {summary_of(error)}")

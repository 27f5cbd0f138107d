"""Has AOTAutograd trace a Dynamo graph, and hands the ATen graphs to a compiler."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch import config as aot_config
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves

from .._caching.entries import CacheUse, Compiler, Findings, GraphCode
from .._options import Options
from .._running.fallback import in_eager
from .._running.program import Compiled
from .aliasing import Aliasing, aliasing_of, any_overlap, updated_inputs
from .aot import through_aot_autograd
from .decompositions import decompositions
from .decompositions.registry import correcting_the_tracer
from .direct_call import dynamic_dims_of_outputs, needs_no_wrappers, without_wrappers
from .guards import guard_attention_kernels
from .half_ops import marking_half_ops
from .partition import partition
from .rewrites.attention import simplify_attention
from .rewrites.bincounts import replace_bincounts
from .rewrites.complex_products import replace_complex_products
from .rewrites.embedding_bags import replace_embedding_bags
from .rewrites.identities import remove_identities
from .rewrites.input_aliases import view_updated_inputs
from .rewrites.interpolation import replace_interpolations
from .rewrites.possible_views import LostViewError, settle_possible_views
from .rewrites.untraceable_updates import untraceable_update
from .rewrites.written_attention import replace_written_attention
from .unused_outputs import without_zero_gradients


@dataclass(frozen=True)
class Traced:
    """A function to call, and what saving it takes."""

    call: Compiled
    refusal: str | None  # Why it cannot be saved.
    wrapped: Compiled | None = None  # AOTAutograd's result.
    aliasing: Aliasing | None = None
    stack_traces: Sequence[str] = ()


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


def trace(module: GraphModule, example_inputs: Sequence[Any], options: Options, compiler: Compiler) -> Traced:
    # A checkpointed region is a graph of its own.
    parts = [part for part in module.modules() if isinstance(part, GraphModule)]
    guard_attention_kernels(parts)
    remove_identities(module, parts)
    if update := next(filter(None, map(untraceable_update, parts)), None):
        return _mistraced(module, *update)
    _rewrite(module, parts, options)
    try:
        return _trace_rewritten(module, example_inputs, options, compiler)
    except LostViewError as error:
        return _mistraced(module, str(error), "")


def _mistraced(module: GraphModule, what: str, line: str) -> Traced:
    reason = f"PyTorch would mistrace {what}"
    return Traced(in_eager(module, reason, line), reason)


def _rewrite(module: GraphModule, parts: list[GraphModule], options: Options) -> None:
    for part in parts:
        settle_possible_views(part)
        replace_bincounts(part)
    if options.target != "aten":
        for part in parts if options.generate_products is not False else ():
            replace_written_attention(part)
        simplify_attention(module, options.fallback_random, options.generate_products is not False)
        for part in parts:
            replace_interpolations(part)
            replace_complex_products(part)
            replace_embedding_bags(part)


def _trace_rewritten(
    module: GraphModule, example_inputs: Sequence[Any], options: Options, compiler: Compiler
) -> Traced:
    generates = options.target != "aten"
    cache = CacheUse(module, options, compiler)
    input_count = len(example_inputs)  # AOTAutograd keeps its compilers, which must not keep the inputs.

    def compile_forward(graph: GraphModule, _inputs: Sequence[Any], is_inference: bool = False) -> Any:
        view_updated_inputs(graph)
        # We reuse a saved tensor's memory only once it is freed. These would rule `retain_graph` out.
        analysis: Any = torch._guards.TracingContext.get().fw_metadata
        if analysis.bw_donated_idxs:
            analysis.bw_donated_idxs.clear()
        is_direct = is_inference and needs_no_wrappers(module.graph, graph.graph)
        findings = Findings(updated_inputs(input_count), not is_direct, dynamic_dims_of_outputs())
        return cache.compile(graph, "forward", findings)

    with (
        cache.around_tracing(),
        aot_config.patch(
            guess_tangent_strides_as_outputs=_gradients_can_follow_outputs(module),
            # It gives a checkpoint's draws generators of their own, which no later seed reaches.
            graphsafe_rng_functionalization=False,
            # It would replay the views of an input on the base that stands in for inputs that overlap.
            view_replay_for_aliased_outputs=aot_config.view_replay_for_aliased_outputs
            and not any_overlap(example_inputs),
        ),
        correcting_the_tracer(),
    ):
        wrapped = through_aot_autograd(
            module,
            example_inputs,
            inference_compiler=lambda graph, inputs: compile_forward(graph, inputs, is_inference=True),
            fw_compiler=SerializableAOTDispatchCompiler(GraphCode, compile_forward),
            bw_compiler=lambda graph, _inputs: cache.compile(graph, "backward"),
            decompositions=marking_half_ops(decompositions(options.fallback_random)) if generates else {},
            partition_fn=partition,
            keep_inference_input_mutations=True,
        )
    forward, findings = cache.forward()
    direct = without_wrappers(forward, findings)
    aliasing = aliasing_of(module.graph, example_inputs, findings.updated_inputs)
    otherwise = in_eager(module, "an input that it updates overlaps others, and not as when it was traced")
    call = aliasing.around(direct or without_zero_gradients(wrapped, module), otherwise)
    return Traced(call, cache.refusal, wrapped, aliasing, [*cache.traces.values()])

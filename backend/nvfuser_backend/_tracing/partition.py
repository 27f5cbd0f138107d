"""Splits a joint graph into forward and backward, which decides what is saved and what is recomputed."""

from collections.abc import Sequence
from typing import Any

from torch._functorch import config as aot_config
from torch._functorch.compile_utils import fx_graph_cse
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from .._interop.aten_ops import is_collective
from .rewrites.float8_operands import save_float8_activations
from .rewrites.relu_masks import recompute_relu_masks
from .rewrites.saved_inputs import copy_saved_inputs, updated_inputs

_SAVED = "nvfuser_only_saved"


def is_only_saved(node: Node) -> bool:
    """Whether a forward graph returns it for its backward graph alone."""
    return _SAVED in node.meta


def _has_equal_collectives(joint: GraphModule) -> bool:
    """They may be equal on this rank only, so merging them would put the ranks out of step."""

    def count(graph: Graph) -> int:
        return sum(is_collective(node.target) for node in graph.nodes)

    return count(joint.graph) > 1 and count(fx_graph_cse(joint.graph)) < count(joint.graph)


def partition(
    joint: GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    static_lifetime_input_indices: Sequence[int] | None = None,
    **kwargs: Any,
) -> tuple[GraphModule, GraphModule]:
    recompute_relu_masks(joint)
    save_float8_activations(joint, set(static_lifetime_input_indices or ()))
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
    outputs: Any = forward.graph.output_node().args[0]
    for node in set(outputs[num_fwd_outputs:]) - set(outputs[:num_fwd_outputs]):
        node.meta = node.meta | {_SAVED: True}
    return forward, backward

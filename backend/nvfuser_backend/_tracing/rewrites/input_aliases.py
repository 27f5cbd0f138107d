"""Makes an output that views an updated input a view of that input, not of its new value.

AOTAutograd ignores such an output's elements, and may rebuild it on the input from its strides and storage
offset alone. The new value lies in memory of its own, where those differ.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from .editing import add_call, is_view_node


def _views_between(output: Node, new_values: dict[Node, Node]) -> list[Node]:
    """The views that lead from a new value to `output`, if it is such a view."""
    views: list[Node] = []
    while output not in new_values:
        if not is_view_node(output):
            return []
        views.insert(0, output)
        output = output.all_input_nodes[0]
    return views


def view_updated_inputs(forward: GraphModule) -> None:
    context: Any = TracingContext.try_get()
    metadata = context.fw_metadata if context is not None else None
    if metadata is None or metadata.num_outputs_aliased_to_inputs == 0:
        return
    graph, end = forward.graph, forward.graph.output_node()
    inputs, outputs = graph.find_nodes(op="placeholder"), list(cast(Sequence[Any], end.args[0]))
    # Ordered side effects put their tokens ahead of both.
    tokens = len(metadata.tokens)
    # Updates that the graph makes itself, then those that it returns first for AOTAutograd to make.
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    new_values = {copy.args[1]: copy.args[0] for copy in copies}
    new_values |= {
        outputs[i]: inputs[tokens + index]
        for i, index in enumerate(metadata.mutated_inp_runtime_indices, tokens)
    }

    for position, info in enumerate(metadata.output_info, tokens + metadata.num_mutated_inp_runtime_indices):
        is_alias = info.output_type.name == "alias_of_input" and isinstance(outputs[position], Node)
        if is_alias and (views := _views_between(outputs[position], new_values)):
            # Ahead of the updates, while the input still has its own name.
            with graph.inserting_before(min(copies, default=end)):
                outputs[position] = new_values[views[0].all_input_nodes[0]]
                for view in views:
                    outputs[position] = add_call(
                        view.target, outputs[position], *view.args[1:], **view.kwargs
                    )
    end.args = (tuple(outputs),)

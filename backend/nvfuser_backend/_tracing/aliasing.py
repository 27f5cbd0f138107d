"""What eager promises of tensors that share memory, and AOTAutograd does not keep."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import FakeTensor, get_plain_tensors
from torch.fx import Graph
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._extension import _C
from .._running.program import Compiled
from .rewrites.editing import example_of


def updated_inputs(count: int) -> list[bool]:
    """Ask while AOTAutograd compiles the forward graph, since only then is its analysis at hand."""
    context = TracingContext.try_get()
    analysis = context.fw_metadata if context is not None else None
    if analysis is None or len(analysis.input_info) != count:  # It has merged some, so positions are lost.
        return [True] * count
    return [each.mutates_data for each in analysis.input_info]


def _overlap_of_parts(args: Sequence[Any], updated: list[bool]) -> list[int] | None:
    parts = [get_plain_tensors(x, out=[]) for x in args]
    flags = [flag for flag, own in zip(updated, parts, strict=True) for _ in own]
    return _C.describe_overlap([part for own in parts for part in own], flags)


def any_overlap(inputs: Sequence[Any]) -> bool:
    return _C.describe_overlap(inputs, [True] * len(inputs)) != []


def _related_outputs(dynamo_graph: Graph) -> list[tuple[int | None, list[int]]]:
    """Groups that view one new tensor and need no gradient: its position, if it has one, and the views'."""

    def base_of(x: Tensor) -> int:
        return id(x if x._base is None else x._base)

    inputs = map(example_of, dynamo_graph.find_nodes(op="placeholder"))
    given = {base_of(x) for x in inputs if isinstance(x, Tensor)}
    results = dynamo_graph.output_node().args[0]
    groups: dict[int, dict[int, Tensor]] = collections.defaultdict(dict)
    for position, x in enumerate(map(example_of, results) if isinstance(results, list | tuple) else ()):
        if isinstance(x, FakeTensor) and base_of(x) not in given:
            groups[base_of(x)][position] = x
    return [
        (
            next((i for i, x in group.items() if x._base is None), None),
            [i for i, x in group.items() if x._base is not None],
        )
        for group in groups.values()
        if len(group) > 1
        and any(x._base is not None for x in group.values())
        and len({x.dtype for x in group.values()}) == 1
        and not any(x.requires_grad for x in group.values())
    ]


def _relating_outputs(compiled: Compiled, groups: list[tuple[int | None, list[int]]]) -> Compiled:
    """Makes outputs that alias into autograd's views, so that a history that one gains reaches the rest."""
    if not groups:
        return compiled

    def call(*args: Any) -> list[Any]:
        outputs = list(compiled(*args))
        for whole, views in groups:
            first = outputs[views[0]]
            length = first.untyped_storage().size() // first.element_size()
            base = first.as_strided([length], [1], 0).detach() if whole is None else outputs[whole]
            for i in views:
                outputs[i] = base.as_strided(
                    outputs[i].shape, outputs[i].stride(), outputs[i].storage_offset()
                )
        return outputs

    return call


@dataclass(frozen=True)
class Aliasing:
    """Of one trace."""

    updated: list[bool]
    has_subclasses: bool
    overlap: list[int]
    related_outputs: list[tuple[int | None, list[int]]]

    def around(self, compiled: Compiled, otherwise: Compiled) -> Compiled:
        """A trace with updates holds only while inputs overlap as they did, and Dynamo has no such guard."""
        related = _relating_outputs(compiled, self.related_outputs)
        updated, traced = self.updated, self.overlap
        if not any(updated):
            return related
        overlap_of = _overlap_of_parts if self.has_subclasses else _C.describe_overlap

        def call(*args: Any) -> Any:
            return (related if overlap_of(args, updated) == traced else otherwise)(*args)

        return call


def aliasing_of(dynamo_graph: Graph, example_inputs: Sequence[Any], updated: list[bool]) -> Aliasing:
    has_subclasses = any(map(is_traceable_wrapper_subclass, example_inputs))
    overlap_of = _overlap_of_parts if has_subclasses else _C.describe_overlap
    overlap = overlap_of(example_inputs, updated) if any(updated) else None
    return Aliasing(updated, has_subclasses, overlap or [], _related_outputs(dynamo_graph))

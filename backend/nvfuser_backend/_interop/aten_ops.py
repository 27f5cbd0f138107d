"""Adds an op to a fusion as a call of the dispatcher, for an ExprEval segment to make."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

from .._extension import _C
from .own_ops import NAMESPACE

aten = torch.ops.aten

# These return views, though their schemas do not say so.
_UNDECLARED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)


def is_view(op: OpOverload) -> bool:
    return op.is_view or op.overloadpacket in _UNDECLARED_VIEWS


def may_see_storage(graph: torch.fx.Graph) -> bool:
    """Whether one of its ops may reach past a tensor's elements."""
    return any("as_strided" in str(node.target) for node in graph.nodes)


def is_extension_op(op: object) -> bool:
    """Whether it is a dispatcher op from outside ATen: a custom op or a collective."""
    return isinstance(op, OpOverload) and op.namespace not in ("aten", "prims", NAMESPACE)


def is_on_lists(op: OpOverload) -> bool:
    return op._opname.startswith("_foreach_")


def is_collective(op: object) -> bool:
    return isinstance(op, OpOverload) and "c10d" in op.namespace


def flatten_results(results: Any) -> list[Any]:
    if not isinstance(results, list | tuple):
        return [results]
    return [item for result in results for item in flatten_results(result)]


def to_scalar(fusion: _C.Fusion, value: Any) -> Any:
    """A Python number as the fusion's own; anything else as it is."""
    if isinstance(value, bool):
        return fusion.boolean(value)
    if isinstance(value, int):
        return fusion.integer(value)
    return fusion.real(value) if isinstance(value, float) else value


def _in_schema_order(
    fusion: _C.Fusion, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    arguments = list(args)
    for parameter in op._schema.arguments[len(args) :]:
        arguments.append(kwargs.get(parameter.name, parameter.default_value))
    for position, argument in enumerate(arguments):
        if isinstance(argument, list | tuple) and any(
            isinstance(item, _C.Val | _C.StridedView) for item in argument
        ):
            arguments[position] = [to_scalar(fusion, item) for item in argument]
    return arguments


def add_aten_op(
    fusion: _C.Fusion,
    op: OpOverload,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    results: Any,
    reason: str,
    impure: bool,
    changes: Sequence[tuple[_C.TensorView, _C.TensorView]] = (),
) -> bool:
    """`results` holds the op's new tensors where it returns them. Returns whether it has side effects.

    `changes` pairs each tensor that it writes to, a copy that nothing else uses, with its new value.
    """
    tensors = {i: x for i, x in enumerate(flatten_results(results)) if isinstance(x, _C.TensorView)}
    has_side_effects = (
        impure or is_collective(op) or not tensors or torch.Tag.nondeterministic_seeded in op.tags
    )
    is_custom = is_extension_op(op) and not is_collective(op)
    _C.add_aten_op(
        fusion,
        op._schema.name,
        op._schema.overload_name,
        _in_schema_order(fusion, op, args, kwargs),
        [*tensors.values(), *(new for _, new in changes)],
        list(tensors),
        reason=reason,
        has_side_effects=has_side_effects,
        needs_declared_strides=is_custom or "as_strided" in op._opname,
        returns_views=is_view(op),
        is_asynchronous=is_collective(op),
        tables=[table for table, _ in changes],
    )
    return has_side_effects

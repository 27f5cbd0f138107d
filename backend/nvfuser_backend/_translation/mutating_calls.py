"""Reads a call of an op that changes its arguments, which tracing has wrapped in `auto_functionalized`."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch._higher_order_ops import auto_functionalize as wrapping
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg
from torch.utils._pytree import tree_map_only


class UnreadableCallError(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Changed:
    """An argument that the op changes: one of the call's bases, or a view of it."""

    base: int
    geometry: tuple[int | torch.SymInt, ...] = ()
    """Of a view: its offset from the base's first element, its sizes and its strides."""


@dataclass(frozen=True)
class MutatingCall:
    """The wrapper returns the op's own results, and then the new value of each base."""

    op: OpOverload
    kwargs: dict[str, Any]
    bases: list[Node]
    new_values: list[Any]
    """Those last results, with a `Changed` in place of each tensor."""


def is_mutating_call(node: Node) -> bool:
    return node.target in (wrapping.auto_functionalized, wrapping.auto_functionalized_v2)


def only_places_views(offset: Node) -> bool:
    """Those views are counted from their bases, so a traced offset serves wherever a base really lies."""
    return all(
        is_mutating_call(user) or (isinstance(user.meta.get("val"), torch.SymInt) and only_places_views(user))
        for user in offset.users
    )


@functools.cache
def _slices_count_from_storage() -> bool:
    """And not from the base's first element."""
    with unset_fake_temporarily():
        base = torch.empty(4, device="meta")[1:]
        return bool(wrapping.try_use_slice(base, base[1:])[1] == 2)


def _traced(value: Any) -> Any:
    return map_arg(value, lambda node: node.meta["val"])


def _changed(view: wrapping.ViewInfo, bases: list[Node]) -> Changed:
    base = _traced(bases[view.base_index])
    if isinstance(view, wrapping.AsStridedViewInfo):
        offset, sizes, strides = _traced((view.storage_offset, view.size, view.stride))
        return Changed(view.base_index, (offset - base.storage_offset(), *sizes, *strides))
    if isinstance(view, wrapping.SliceViewInfo):
        dim, start, end = _traced((view.dim, view.start, view.end))
        sizes = [end - start if each == dim else size for each, size in enumerate(base.shape)]
        offset = start * base.stride(dim) - (base.storage_offset() if _slices_count_from_storage() else 0)
        return Changed(view.base_index, (offset, *sizes, *base.stride()))
    return Changed(view.base_index)


def read_mutating_call(node: Node) -> MutatingCall:
    op = node.args[0]
    if not isinstance(op, OpOverload):
        raise UnreadableCallError("it is not a dispatcher op")
    kwargs: dict[str, Any] = dict(node.kwargs)
    names, types = wrapping.get_mutable_args(op)
    bases: list[Any] = list(kwargs.pop("_all_bases", ()))
    if node.target is wrapping.auto_functionalized_v2:
        views = wrapping.read_view_information_from_args(names, types, kwargs, bases)
        kwargs |= tree_map_only(wrapping.ViewInfo, lambda view: _changed(view, bases), views)
        new_values = [Changed(base) for base in range(len(bases))]
    else:

        def as_base(argument: Node) -> Any:
            bases.append(argument)
            return Changed(len(bases) - 1)

        kwargs |= {name: map_arg(kwargs[name], as_base) for name in names}
        new_values = [kwargs[name] for name in names]
    if any(statically_known_true(stride == 0) for base in bases for stride in _traced(base).stride()):
        raise UnreadableCallError("it changes a tensor whose elements share addresses")
    return MutatingCall(op, kwargs, bases, new_values)

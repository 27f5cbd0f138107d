"""What the decompositions here share. One that returns NotImplemented leaves its op whole."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from unittest import mock

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._ops import OperatorBase, OpOverload
from torch._prims_common import get_computation_dtype

aten = torch.ops.aten

Decomposition = Callable[..., Any]
_Function = TypeVar("_Function", bound=Decomposition)


def _whole(op: OpOverload) -> Decomposition:
    """The op from autograd on, as eager runs it."""
    return functools.partial(op._op_dk, DispatchKey.Autograd)


OURS: dict[OperatorBase, Decomposition] = {}
# The tracer would take these apart in its own way, before any table is asked.
_BEFORE_AUTOGRAD = {
    (op, DispatchKey.Autograd): _whole(op) for op in (aten.hardshrink.default, aten.softshrink.default)
}


def decomposes(*ops: OperatorBase) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        OURS.update(dict.fromkeys(ops, function))
        return function

    return register


def corrects(*ops: OpOverload, before_autograd: bool = False) -> Callable[[_Function], _Function]:
    """The function gets PyTorch's decomposition, and then the op's arguments.

    AOTAutograd finds the gradients' sizes and types in a pass without decompositions. So a correction of
    those must also wrap the op itself, `before_autograd`.
    """

    def register(function: _Function) -> _Function:
        for op in ops:
            OURS[op] = functools.partial(function, decomposition_table[op])
            if before_autograd:
                _BEFORE_AUTOGRAD[op, DispatchKey.Autograd] = functools.partial(function, _whole(op))
        return function

    return register


def corrects_composite(*ops: OpOverload) -> Callable[[_Function], _Function]:
    """For ops that C++ takes apart before any table is asked. The function gets that kernel first."""

    def register(function: _Function) -> _Function:
        key = DispatchKey.CompositeImplicitAutograd
        for op in ops:
            _BEFORE_AUTOGRAD[op, key] = functools.partial(function, functools.partial(op._op_dk, key))
        return function

    return register


@contextlib.contextmanager
def correcting_the_tracer() -> Iterator[None]:
    """Only tracing consults these kernels, and Dynamo lets one thread trace at a time."""
    with contextlib.ExitStack() as undo:
        for (op, key), kernel in _BEFORE_AUTOGRAD.items():
            undo.callback(op._dispatch_cache.clear)
            undo.enter_context(mock.patch.dict(op.py_kernels, {key: kernel}))
            op._dispatch_cache.clear()
        yield


def wide(x: Tensor) -> Tensor:
    """In the type that eager computes in."""
    return x.to(get_computation_dtype(x.dtype))


def asserting(condition: Tensor, x: Tensor) -> Tensor:
    """`x`, which has the shape of `condition`. Reading it where that is false is an index out of range."""
    return x.unsqueeze(0).gather(0, condition.logical_not().long().unsqueeze(0)).squeeze(0)

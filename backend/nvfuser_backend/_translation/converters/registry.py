"""Finds the converter of an op.

A converter takes a `Call`, which describes the result as it was traced, and then the op's own
arguments: tensors as TensorViews, dynamic numbers as Scalars, and the rest as they are.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload, OpOverloadPacket

from ..._extension import _C
from ..._interop.aten_ops import is_on_lists, to_scalar
from ..._options import Options

aten, prims = torch.ops.aten, torch.ops.prims
Tensor = _C.TensorView
Converter = Callable[..., Any]
_Function = TypeVar("_Function", bound=Converter)


class NotGeneratedError(Exception):
    """ATen must run this op. The message says why."""


@dataclass
class Call:
    fusion: _C.Fusion
    dtype: _C.DataType
    shape: list[_C.Sym]
    on_cpu: bool

    @property
    def wide(self) -> _C.DataType:
        """For ops of several steps, which ATen rounds only once."""
        is_half = self.dtype in (_C.DataType.float16, _C.DataType.bfloat16)
        return _C.DataType.float32 if is_half else self.dtype

    def value(self, operand: Any) -> Any:
        if isinstance(operand, complex):
            raise NotGeneratedError("kernels do not handle complex numbers")
        if isinstance(operand, int) and not -(2**63) <= operand < 2**63:
            raise NotGeneratedError("a number in it does not fit in 64 bits")
        return to_scalar(self.fusion, operand)

    def op(self, name: str, *operands: Any, dtype: _C.DataType | None = None) -> _C.TensorView:
        """An op of the IR's pointwise table, computed in `dtype` if that is given."""
        return _C.pointwise(name, [self.value(operand) for operand in operands], dtype)

    def full(self, value: Any) -> _C.TensorView:
        """Of the result's shape and type."""
        if isinstance(value, _C.TensorView):
            return _C.copy(_C.expand(_C.copy(value, self.dtype), self.shape), None)
        return _C.full(self.shape, self.value(value), self.dtype)


def sym(value: int | _C.Scalar) -> _C.Sym:
    if isinstance(value, int):
        return _C.Sym(value)
    assert value.integer is not None
    return value.integer


def numel(x: Tensor) -> _C.Sym:
    return math.prod(x.shape, start=_C.Sym(1))


_CONVERTERS: dict[OpOverload | OpOverloadPacket, Converter] = {}


def converts_several(*ops: OpOverload | OpOverloadPacket, **bound: Any) -> Callable[[_Function], _Function]:
    """For ops with several results: the converter gets a list of Calls."""

    def register(function: _Function) -> _Function:
        _CONVERTERS.update(dict.fromkeys(ops, functools.partial(function, **bound)))
        return function

    return register


def converts(*ops: OpOverload | OpOverloadPacket, **bound: Any) -> Callable[[_Function], _Function]:
    """The converter also gets the keywords `bound`, so that one can serve a family of ops."""

    def register(function: _Function) -> _Function:
        converts_several(*ops, **bound)(lambda calls, *args, **kwargs: function(calls[0], *args, **kwargs))
        return function

    return register


def _for_each(convert: Converter, calls: list[Call], *args: Any, **kwargs: Any) -> list[Any]:
    def pick(argument: Any, position: int) -> Any:
        return argument[position] if isinstance(argument, list | tuple) else argument

    return [convert([call], *(pick(x, i) for x in args), **kwargs) for i, call in enumerate(calls)]


@functools.cache
def _find(op: OpOverload) -> Converter | None:
    if is_on_lists(op):
        single = getattr(aten, op._opname.removeprefix("_foreach_"), None)
        takes_scalars_in_a_tensor = op._overloadname == "Tensor" and op._opname.startswith("_foreach_addc")
        found = None if single is None or takes_scalars_in_a_tensor else _CONVERTERS.get(single)
        return None if found is None else functools.partial(_for_each, found)
    return _CONVERTERS.get(op) or _CONVERTERS.get(op.overloadpacket)


def converter_for(op: OpOverload, options: Options) -> Converter:
    convert = _find(op)
    if convert is None:
        raise NotGeneratedError("it has no generated kernel")
    if options.fallback_random and torch.Tag.nondeterministic_seeded in op.tags:
        raise NotGeneratedError("fallback_random is set")
    return convert

"""Follows ATen ops on tensors of dynamic size, and writes each element as a formula of its position.

A formula holds for every size, so only ops whose effect does not depend on a size are followed.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from .constants import NotConstantError

aten = torch.ops.aten

Formula = Any  # A sympy number, sum of axes, condition, or choice between two numbers.

# With coefficients below this, no sum of positions overflows, so it equals its formula.
_LARGEST_NUMBER = 2**20

_SAME = (aten.alias.default, aten.clone.default, aten.detach.default, aten.expand.default)
_ONES = (aten.ones.default, aten.ones_like.default, aten.new_ones.default)
_ZEROS = (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
_ON_INTEGERS = {
    aten.add: operator.add,
    aten.sub: operator.sub,
    aten.eq: lambda a, b: sympy.Eq(a - b, 0),
    aten.ne: lambda a, b: sympy.Ne(a - b, 0),
    aten.ge: lambda a, b: a - b >= 0,
    aten.gt: lambda a, b: a - b > 0,
    aten.le: lambda a, b: a - b <= 0,
    aten.lt: lambda a, b: a - b < 0,
}
_ON_CONDITIONS = {
    aten.bitwise_and: sympy.And,
    aten.bitwise_or: sympy.Or,
    aten.bitwise_not: sympy.Not,
    aten.logical_not: sympy.Not,
}


def axis(dim: int, rank: int = 0) -> sympy.Symbol:
    """The position along a dimension. Counted from the last, so that broadcasting renames nothing."""
    return sympy.Symbol(f"axis{dim if dim < 0 else dim - rank}", integer=True, nonnegative=True)


def where_holds(test: Callable[[Formula], Formula], formula: Formula) -> Formula:
    if not isinstance(formula, sympy.Piecewise):
        return test(formula)
    (first, condition), (second, _) = formula.args
    return sympy.ITE(condition, test(first), test(second))


def _require(condition: bool) -> None:
    if not condition:
        raise NotConstantError


def _count(value: Any) -> int:
    _require(type(value) is int and value >= 0)
    return int(value)


def _number(value: Any, dtype: torch.dtype) -> Formula:
    """Of the floating-point numbers, only those that every type holds exactly."""
    _require(isinstance(value, int | float))
    if dtype == torch.bool:
        return sympy.sympify(bool(value))
    if dtype == torch.int64 and type(value) is int:
        return sympy.Integer(value)
    _require(value in (0, 1) or (value == -torch.inf and dtype.is_floating_point and dtype.itemsize > 1))
    return sympy.nsimplify(float(value))


def _cast(formula: Formula, source: torch.dtype, target: torch.dtype) -> Formula:
    if source == target:
        return formula
    if target == torch.bool:
        return where_holds(lambda x: sympy.Ne(x, 0), formula)
    if source == torch.bool:
        return _choice(formula, sympy.S.One, sympy.S.Zero, target)
    _require(formula.is_number)
    return _number(float(formula), target)


def _choice(condition: Formula, first: Formula, second: Formula, dtype: torch.dtype) -> Formula:
    if dtype == torch.bool:
        return sympy.Or(sympy.And(condition, first), sympy.And(sympy.Not(condition), second))
    _require(first.is_number and second.is_number)
    return sympy.Piecewise((first, condition), (second, True))


def _is_one(size: int | torch.SymInt) -> bool:
    """With a guard, since broadcasting depends on it."""
    return guard_or_false(size == 1)


def _reshaped(formula: Formula, before: Sequence[Any], after: Sequence[Any]) -> Formula:
    """Only dimensions of size 1 may come and go."""
    old, new = ([d for d in range(-len(s), 0) if not _is_one(s[d])] for s in (before, after))
    _require(len(old) == len(new))
    _require(all(statically_known_true(before[a] == after[b]) for a, b in zip(old, new, strict=True)))
    return formula.xreplace({axis(a): axis(b) for a, b in zip(old, new, strict=True)})


class Formulas(TorchDispatchMode):
    """Runs on fake tensors. An op that it cannot follow raises NotConstantError."""

    def __init__(self) -> None:
        super().__init__()
        self._formulas: Any = WeakIdKeyDictionary()

    def of(self, tensor: Tensor) -> Formula:
        _require(tensor in self._formulas)
        return self._formulas[tensor]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim":  # Questions about a fake tensor.
            return op(*args, **kwargs)
        _require(op.namespace == "aten" and not op._schema.is_mutable)
        # Even on fake tensors these leave a trace: a new symbol.
        _require(torch.Tag.data_dependent_output not in op.tags)
        _require(torch.Tag.dynamic_output_shape not in op.tags or self._looks_up_integers(op, args))
        with self:
            result = op.decompose(*args, **kwargs)
        if result is NotImplemented:
            result = op(*args, **kwargs)
            _require(isinstance(result, Tensor))
            given = {each.name: each.default_value for each in op._schema.arguments}
            given |= dict(zip(given, args, strict=False)) | kwargs
            self._remember(result, self._follow(op, given, result))
        return result

    @staticmethod
    def _looks_up_integers(op: Any, args: Any) -> bool:
        return op is aten.index.Tensor and all(x is None or x.dtype == torch.int64 for x in args[1])

    def _remember(self, tensor: Tensor, formula: Formula) -> None:
        _require(all(abs(number) < _LARGEST_NUMBER for number in formula.atoms(sympy.Integer)))
        ones = {axis(dim): sympy.S.Zero for dim in range(-tensor.ndim, 0) if _is_one(tensor.shape[dim])}
        self._formulas[tensor] = formula.xreplace(ones)

    def _operand(self, value: Any, dtype: torch.dtype) -> Formula:
        if not isinstance(value, Tensor):
            return _number(value, dtype)
        return _cast(self.of(value), value.dtype, dtype)

    def _follow(self, op: Any, given: Mapping[str, Any], result: Tensor) -> Formula:
        kind, x = op.overloadpacket, given.get("self")
        operands = [given[name] for name in ("self", "other") if name in given]
        if op in _ONES or op in _ZEROS:
            return _number(int(op in _ONES), result.dtype)
        if op in (aten.full.default, aten.full_like.default, aten.new_full.default):
            return _number(given["fill_value"], result.dtype)
        if op is aten.scalar_tensor.default:
            return _number(given["s"], result.dtype)
        if kind is aten.arange and result.dtype == torch.int64:
            return _count(given.get("start", 0)) + _count(given.get("step", 1)) * axis(-1)
        if op is aten.cat.default:
            return self._continued(given["tensors"], given["dim"], result)
        if not isinstance(x, Tensor):
            raise NotConstantError

        if kind in _ON_INTEGERS and given.get("alpha", 1) == 1:
            _require(all(type(y) is int or getattr(y, "dtype", None) == torch.int64 for y in operands))
            formulas = [self._operand(y, torch.int64) for y in operands]
            _require(not any(formula.has(sympy.Piecewise) for formula in formulas))
            return _ON_INTEGERS[kind](*formulas)
        if kind in _ON_CONDITIONS and result.dtype == torch.bool:
            return _ON_CONDITIONS[kind](*(self._operand(y, torch.bool) for y in operands))
        own = functools.partial(self._operand, dtype=result.dtype)
        if op in _SAME or op is aten._to_copy.default:
            return own(x)
        if op is aten.where.self:
            condition = self._operand(given["condition"], torch.bool)
            return _choice(condition, own(x), own(given["other"]), result.dtype)
        if kind is aten.masked_fill:
            return _choice(
                self._operand(given["mask"], torch.bool), own(given["value"]), own(x), result.dtype
            )
        if kind in (aten.tril, aten.triu) and type(given["diagonal"]) is int:
            above = axis(-1) - axis(-2) - given["diagonal"]
            return _choice(above <= 0 if kind is aten.tril else above >= 0, own(x), own(0), result.dtype)
        if op in (aten.unsqueeze.default, aten.view.default) or kind is aten.squeeze:
            return _reshaped(own(x), x.shape, result.shape)
        if op is aten.select.int:
            dim = given["dim"] % x.ndim
            row = own(x).xreplace({axis(dim, x.ndim): sympy.Integer(_count(given["index"]))})
            return _reshaped(row, [*x.shape[:dim], 1, *x.shape[dim + 1 :]], result.shape)
        if op is aten.slice.Tensor:
            along = axis(given["dim"], x.ndim)
            start = _count(0 if given["start"] is None else given["start"])
            return own(x).xreplace({along: start + _count(given["step"]) * along})
        if (op is aten.index.Tensor and not own(x).free_symbols) or (kind is aten.cumsum and own(x) == 0):
            return own(x)
        raise NotConstantError

    def _continued(self, pieces: Sequence[Tensor], dim: int, result: Tensor) -> Formula:
        """Of a cat whose pieces all follow the formula of the last, as an extended range does."""
        _require(result.dtype == torch.int64 and all(piece.ndim == result.ndim for piece in pieces))
        along, starts = axis(dim, result.ndim), [0]
        for piece in pieces[:-1]:
            starts.append(starts[-1] + _count(piece.shape[dim]))
        whole = self._operand(pieces[-1], result.dtype).xreplace({along: along - starts[-1]})
        for piece, start in zip(pieces, starts, strict=True):
            position = sympy.Integer(start) if _is_one(piece.shape[dim]) else along + start
            _require(whole.xreplace({along: position}) == self._operand(piece, result.dtype))
        return whole

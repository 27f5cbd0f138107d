"""Turns the SymPy expressions of a trace into the IR's symbolic integers."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy import functions

from .._extension import _C


class UnknownSizeError(Exception):
    """The value cannot be worked out from what a fusion is given."""


def expression_of(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def sizes_of(value: Any) -> Sequence[Any]:
    if isinstance(value, torch.Tensor):
        return value.shape
    return [value] if isinstance(value, int | torch.SymInt) else []


def bind_symbols(given: Mapping[Node, Any]) -> dict[sympy.Expr, int]:
    """What the real values of some nodes make of their traced sizes."""
    return {
        expression_of(size): actual
        for node, value in given.items()
        for size, actual in zip(sizes_of(node.meta.get("val")), sizes_of(value), strict=False)
        if isinstance(size, torch.SymInt)
    }


class Symbols:
    """One fusion's size symbols.

    `bind` is asked for each expression that cannot be taken apart. It returns a function that makes
    the new symbol an input of the fusion, or None if there is no such input.
    """

    def __init__(self, fusion: _C.Fusion, bind: Callable[[sympy.Expr], Callable[[], object] | None]) -> None:
        self._fusion = fusion
        self._bind = bind
        self._known: dict[sympy.Expr, _C.Sym] = {}

    def convert(self, size: int | torch.SymInt) -> _C.Sym:
        if not isinstance(size, torch.SymInt):
            return _C.Sym(size)
        if size.node.is_nested_int():
            raise UnknownSizeError
        return self._convert(size.node.expr, size.node.shape_env)

    def convert_all(self, sizes: Iterable[int | torch.SymInt]) -> list[_C.Sym]:
        return [self.convert(size) for size in sizes]

    def _convert(self, expr: sympy.Expr, shape_env: ShapeEnv) -> _C.Sym:
        if expr.is_Integer:
            return _C.Sym(int(expr))
        if expr not in self._known:
            try:
                self._known[expr] = self._take_apart(expr, shape_env)
            except UnknownSizeError:
                add_input = self._bind(expr)
                if add_input is None:
                    raise
                least = shape_env.bound_sympy(expr).lower
                self._known[expr] = self._fusion.make_size(min(int(least), 2) if least.is_Integer else None)
                add_input()
        return self._known[expr]

    def _take_apart(self, expr: sympy.Expr, shape_env: ShapeEnv) -> _C.Sym:
        combine: Callable[[_C.Sym, _C.Sym], _C.Sym]
        operands = expr.args
        if isinstance(expr, sympy.Add | sympy.Mul):
            combine = operator.add if isinstance(expr, sympy.Add) else operator.mul
        elif (
            isinstance(expr, sympy.Pow | functions.PowByNatural)
            and operands[1].is_Integer
            and operands[1] > 0
        ):
            combine, operands = operator.mul, (operands[0],) * int(operands[1])
        elif isinstance(expr, functions.Min | sympy.Min | functions.Max | sympy.Max):
            combine = _C.Sym.min if isinstance(expr, functions.Min | sympy.Min) else _C.Sym.max
        elif (
            isinstance(expr, functions.FloorDiv | functions.Mod | functions.PythonMod)
            and shape_env.bound_sympy(operands[1]).lower >= 0
        ):
            combine = operator.floordiv if isinstance(expr, functions.FloorDiv) else operator.mod
        else:
            raise UnknownSizeError
        return functools.reduce(combine, [self._convert(operand, shape_env) for operand in operands])

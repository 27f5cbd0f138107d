"""Arithmetic, comparisons and conversions."""

import math
from dataclasses import replace
from typing import Any

from ..._extension import _C
from .registry import Call, NotGeneratedError, Tensor, aten, converts, prims

_ALSO_IN_PRIMS = "add sub mul neg abs sqrt rsqrt exp log where eq ne fmod"


def _apply(call: Call, *operands: Any, name: str) -> Tensor:
    if not any(isinstance(operand, Tensor) for operand in operands):
        raise NotGeneratedError("it has no tensor operand")
    # The traced type knows the default dtype, which decides what integers and Python floats give.
    return call.op(name, *operands, dtype=None if call.dtype == _C.DataType.bool else call.dtype)


def _register_table() -> None:
    """Each op of the IR's table is the ATen op of the same name, unless a converter below says more."""
    names = {name: name for name in _C.pointwise_arities()} | {
        "true_divide": "div",
        "sgn": "sign",
        "__lshift__": "bitwise_left_shift",
        "__rshift__": "bitwise_right_shift",
    }
    for aten_name, name in names.items():
        if hasattr(aten, aten_name):
            converts(getattr(aten, aten_name), name=name)(_apply)
    for name in _ALSO_IN_PRIMS.split():
        converts(getattr(prims, name), name=name)(_apply)


_register_table()


@converts(aten.add, name="add")
@converts(aten.sub, name="sub")
def _add_scaled(call: Call, a: Any, b: Any, alpha: Any = 1, *, name: str) -> Tensor:
    if isinstance(alpha, int | float) and alpha == 1:
        return _apply(call, a, b, name=name)
    b = b if isinstance(b, Tensor) else _C.full([], call.value(b), call.wide)
    scaled = call.op("mul", b, alpha, dtype=call.wide)
    return _C.cast(call.op(name, a, scaled, dtype=call.wide), call.dtype)


@converts(aten.rsub)
def _rsub(call: Call, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return _add_scaled(call, b, a, alpha, name="sub")


@converts(aten.div)
def _div(call: Call, a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    name = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}[rounding_mode]
    return _apply(call, a, b, name=name)


@converts(aten.addcmul, name="mul")
@converts(aten.addcdiv, name="div")
def _add_term(call: Call, x: Tensor, a: Tensor, b: Tensor, value: Any = 1, *, name: str) -> Tensor:
    wide = replace(call, dtype=call.wide)
    return _C.cast(_add_scaled(wide, x, call.op(name, a, b, dtype=wide.dtype), value, name="add"), call.dtype)


@converts(aten.lerp)
def _lerp(call: Call, start: Tensor, end: Tensor, weight: Any) -> Tensor:
    """From the nearer end, as in ATen, so that weights of 0 and 1 are exact."""
    wide = call.wide
    weight = _C.copy(weight, wide) if isinstance(weight, Tensor) else _C.full([], call.value(weight), wide)
    near_start = call.op("lt", call.op("abs", weight), 0.5)
    share = call.op("where", near_start, weight, call.op("sub", weight, 1))
    step = call.op("mul", share, call.op("sub", end, start, dtype=wide), dtype=wide)
    return _C.cast(call.op("add", call.op("where", near_start, start, end, dtype=wide), step), call.dtype)


@converts(aten.round)
def _round(call: Call, x: Tensor, decimals: int = 0) -> Tensor:
    if decimals != 0:
        raise NotGeneratedError("it rounds to decimals")
    return call.op("round", x)


@converts(aten.clamp, aten.clamp_min)
@converts(aten.relu, low=0)
def _clamp(call: Call, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    for name, passes, bound in (("maximum", "lt", low), ("minimum", "gt", high)):
        # The CPU keeps the sign of a zero, where a GPU puts -0 below 0.
        if call.on_cpu and isinstance(bound, int | float) and bound == 0 and "float" in x.dtype.name:
            x = call.op("where", call.op(passes, x, bound), bound, x, dtype=call.dtype)
        elif bound is not None:
            x = call.op(name, x, bound, dtype=call.dtype)
    return x


@converts(aten.clamp_max)
def _clamp_max(call: Call, x: Tensor, high: Any) -> Tensor:
    return _clamp(call, x, high=high)


def _gelu_operand(call: Call, x: Tensor, approximate: str) -> Tensor:
    if approximate != "none":
        raise NotGeneratedError("its approximation was not decomposed")
    return _C.cast(x, call.wide)


@converts(aten.gelu)
def _gelu(call: Call, x: Tensor, approximate: str = "none") -> Tensor:
    x = _gelu_operand(call, x, approximate)
    return _C.cast(call.op("mul", x, call.op("special_ndtr", x)), call.dtype)


@converts(aten.gelu_backward)
def _gelu_backward(call: Call, grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    x = _gelu_operand(call, x, approximate)
    bell = call.op("exp", call.op("mul", call.op("mul", x, x), -0.5))
    slope = call.op(
        "add", call.op("special_ndtr", x), call.op("mul", x, call.op("mul", bell, (2 * math.pi) ** -0.5))
    )
    return _C.cast(call.op("mul", _C.cast(grad, call.wide), slope), call.dtype)


@converts(aten.isinf)
def _isinf(call: Call, x: Tensor) -> Tensor:
    return call.op("eq", call.op("abs", x), float("inf"))


@converts(aten.masked_fill)
def _masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return call.op("where", mask, value, x, dtype=call.dtype)


@converts(aten._to_copy, aten.clone, aten.lift_fresh_copy, prims.convert_element_type, prims.clone)
def _to_copy(call: Call, x: Tensor, *_dtype: Any, **_layout: Any) -> Tensor:
    return _C.copy(x, call.dtype)


@converts(aten.copy, aten.fill)
def _overwrite(call: Call, _old: Tensor, value: Any, _non_blocking: bool = False) -> Tensor:
    return call.full(value)

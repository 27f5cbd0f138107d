"""``FusionDefinition.ops``. Names, broadcasting and type promotion are PyTorch's."""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .._extension import _C
from .recording import Number, Recording, Size, Tensor

Scalar = Size | bool | int | float
Operand = Tensor | Scalar
Extent = Size | int
Dims = int | Sequence[int] | None


def checked_tensor(x: object) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"expected a tensor of the definition, not {type(x).__module__}.{type(x).__name__}")
    return x


def _number(x: object) -> Number:
    if isinstance(x, Size | bool):
        return Number(x)
    if isinstance(x, int | float):
        return Number(int(x) if isinstance(x, int) else float(x))
    raise TypeError(f"expected a value of the definition or a number, not {type(x).__name__}")


def _operand(x: object) -> Tensor | Number:
    return x if isinstance(x, Tensor) else _number(x)


def _extent(x: Extent) -> Extent:
    return x if isinstance(x, Size) else operator.index(x)


def _extents(extents: Sequence[Extent]) -> list[Extent]:
    return [_extent(x) for x in extents]


def _dims(dims: Dims) -> list[int]:
    return [] if dims is None else [*map(operator.index, dims if isinstance(dims, Sequence) else [dims])]


def _size(_fusion: _C.Fusion, x: _C.TensorView, dim: int) -> _C.Sym:
    if not -len(x.shape) <= dim < len(x.shape):
        raise _C.UserError(f"size: dimension {dim} is out of range for {len(x.shape)} dimensions")
    if dim % len(x.shape) == x.ragged_dim:
        raise _C.UserError(f"size: dimension {dim} is ragged")
    return x.shape[dim]


def _combination(name: str) -> _C.Combination:
    return _C.Combination(name, torch.are_deterministic_algorithms_enabled())


def _scatter(
    x: _C.TensorView, dim: int, index: _C.TensorView, source: _C.Val, reduce: str | None = None
) -> _C.TensorView:
    return _C.scatter(x, dim, index, source, None if reduce is None else _combination(reduce))


def _index_add(x: _C.TensorView, dim: int, index: _C.TensorView, source: _C.TensorView) -> _C.TensorView:
    return _C.index_copy(x, dim, index, source, _combination("sum"))


def _in_default_type(reduction: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dims, keepdim: reduction(x, dims, keepdim, None)


def _unary(name: str) -> Callable[["Operators", Tensor], Tensor]:
    return lambda self, x: self._pointwise(name, x)


def _binary(name: str) -> Callable[["Operators", Operand, Operand], Tensor]:
    return lambda self, a, b: self._pointwise(name, a, b)


class Operators:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def _add(self, name: str, build: Callable[..., Any], *arguments: Any) -> Tensor:
        """`arguments` are those of the method `name`, in its order."""
        (result,) = self._recording.add_op(name, lambda _, *args: build(*args), [*arguments], [Tensor])
        return checked_tensor(result)

    def _pair(self, name: str, build: Callable[..., Any], x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        arguments = [checked_tensor(x), *rest]
        first, second = self._recording.add_op(
            name, lambda _, *args: build(*args), arguments, [Tensor, Tensor]
        )
        return checked_tensor(first), checked_tensor(second)

    def _pointwise(self, name: str, *operands: Operand) -> Tensor:
        return self._add(name, lambda *args: _C.pointwise(name, args, None), *map(_operand, operands))

    def _reduce(self, name: str, build: Callable[..., Any], x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
        return self._add(name, build, checked_tensor(x), _dims(dim), bool(keepdim))

    if TYPE_CHECKING:  # _add_pointwise_methods defines the rest.

        def __getattr__(self, name: str) -> Callable[..., Tensor]: ...

    def where(self, condition: Tensor, a: Operand, b: Operand) -> Tensor:
        return self._pointwise("where", checked_tensor(condition), a, b)

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return self._add("cast", _C.cast, checked_tensor(x), dtype)

    def bitcast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """``x.view(dtype)``, for a type of the same size."""
        return self._add("bitcast", _C.bitcast, checked_tensor(x), dtype)

    def size(self, x: Tensor, dim: int) -> Size:
        """Stands wherever an extent, a bound or a number does."""
        (result,) = self._recording.add_op("size", _size, [checked_tensor(x), operator.index(dim)], [Size])
        assert isinstance(result, Size)
        return result

    def full(self, shape: Sequence[Extent], value: Scalar, dtype: torch.dtype) -> Tensor:
        return self._add("full", _C.full, _extents(shape), _number(value), dtype)

    def arange(self, length: Extent) -> Tensor:
        """0, 1, ... as int64."""

        def build(fusion: _C.Fusion, length: _C.Sym) -> _C.TensorView:
            return _C.iota(length, fusion.integer(0), fusion.integer(1), _C.DataType.int64)

        return checked_tensor(self._recording.add_op("arange", build, [_extent(length)], [Tensor])[0])

    def permute(self, x: Tensor, dims: Sequence[int]) -> Tensor:
        return self._add("permute", _C.permute, checked_tensor(x), _dims(dims))

    def reshape(self, x: Tensor, shape: Sequence[Extent]) -> Tensor:
        return self._add("reshape", _C.reshape, checked_tensor(x), _extents(shape))

    def expand(self, x: Tensor, shape: Sequence[Extent]) -> Tensor:
        return self._add("expand", _C.expand, checked_tensor(x), _extents(shape))

    def flip(self, x: Tensor, dim: int) -> Tensor:
        return self._add("flip", _C.flip, checked_tensor(x), operator.index(dim))

    def slice(
        self, x: Tensor, dim: int, start: Extent | None = None, stop: Extent | None = None, step: int = 1
    ) -> Tensor:
        """``start:stop:step`` along `dim`. Bounds wrap and clamp as in Python."""
        if step < 1:
            raise _C.UserError(f"slice: the step is {step}, and must be positive")
        bounds = [None if bound is None else _extent(bound) for bound in (start, stop)]
        return self._add(
            "slice", _C.slice, checked_tensor(x), operator.index(dim), *bounds, operator.index(step)
        )

    def select(self, x: Tensor, dim: int, index: Extent) -> Tensor:
        return self._add("select", _C.select, checked_tensor(x), operator.index(dim), _extent(index))

    def pad(self, x: Tensor, widths: Sequence[Extent], value: Scalar = 0) -> Tensor:
        """`widths` are (left, right) pairs from the last dimension back. Negative ones cut."""
        return self._add("pad", _C.pad, checked_tensor(x), _extents(widths), _number(value))

    def cat(self, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
        return self._add("cat", _C.cat, [checked_tensor(x) for x in tensors], operator.index(dim))

    def gather(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        return self._add("gather", _C.gather, checked_tensor(x), operator.index(dim), checked_tensor(index))

    def take_along_dim(self, x: Tensor, index: Tensor, dim: int) -> Tensor:
        arguments = checked_tensor(x), checked_tensor(index), operator.index(dim)
        return self._add("take_along_dim", _C.take_along_dim, *arguments)

    def index_select(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        """The dimensions of `index` replace `dim`, so along dimension 0 this is also an embedding."""
        arguments = checked_tensor(x), operator.index(dim), checked_tensor(index)
        return self._add("index_select", _C.index_select, *arguments)

    def scatter(self, x: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
        arguments = checked_tensor(x), operator.index(dim), checked_tensor(index), _operand(source)
        return self._add("scatter", _scatter, *arguments)

    def scatter_reduce(self, x: Tensor, dim: int, index: Tensor, source: Operand, reduce: str) -> Tensor:
        """Combines by "sum", "prod", "amax" or "amin", with `x`'s own values."""
        arguments = checked_tensor(x), operator.index(dim), checked_tensor(index), _operand(source)
        return self._add("scatter_reduce", _scatter, *arguments, str(reduce))

    def index_add(self, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        arguments = checked_tensor(x), operator.index(dim), checked_tensor(index), checked_tensor(source)
        return self._add("index_add", _index_add, *arguments)

    def sort(self, x: Tensor, dim: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
        """Values and positions, as the three below give too. It is stable."""
        return self._pair("sort", _C.sort, x, operator.index(dim), bool(descending))

    def topk(self, x: Tensor, k: Extent, dim: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
        return self._pair("topk", _C.topk, x, _extent(k), operator.index(dim), bool(largest))

    def kthvalue(self, x: Tensor, k: Extent, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        return self._pair("kthvalue", _C.kth_value, x, _extent(k), operator.index(dim), bool(keepdim))

    def median(self, x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        return self._pair("median", _C.median, x, operator.index(dim), bool(keepdim))

    def sum(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("sum", _in_default_type(_C.sum), x, dim, keepdim)

    def prod(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("prod", _in_default_type(_C.prod), x, dim, keepdim)

    def mean(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("mean", _in_default_type(_C.mean), x, dim, keepdim)

    def amax(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("amax", _C.amax, x, dim, keepdim)

    def amin(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("amin", _C.amin, x, dim, keepdim)

    def argmax(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("argmax", lambda *args: _C.max_with_index(*args)[1], x, dim, keepdim)

    def argmin(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("argmin", lambda *args: _C.min_with_index(*args)[1], x, dim, keepdim)

    def softmax(self, x: Tensor, dim: int) -> Tensor:
        return self._add("softmax", _C.softmax, checked_tensor(x), operator.index(dim))

    def cumsum(self, x: Tensor, dim: int) -> Tensor:
        return self._add(
            "cumsum", lambda x, dim: _C.cumsum(x, dim, None), checked_tensor(x), operator.index(dim)
        )

    def as_nested(self, data: Tensor, extents: Tensor, ragged_dim: int) -> Tensor:
        """Puts (component, ragged) in place of `ragged_dim`. `extents` is an int64 vector."""
        arguments = checked_tensor(data), checked_tensor(extents), operator.index(ragged_dim)
        return self._add("as_nested", _C.as_nested, *arguments)

    def as_flat(self, nested: Tensor) -> Tensor:
        """The inverse of `as_nested`."""
        return self._add("as_flat", _C.as_flat, checked_tensor(nested))

    def to_padded(self, nested: Tensor, length: Extent, value: Scalar = 0) -> Tensor:
        """Cuts or fills each component to `length`."""
        return self._add("to_padded", _C.to_padded, checked_tensor(nested), _extent(length), _number(value))

    def from_padded(self, padded: Tensor, like: Tensor) -> Tensor:
        """The start of each row of `padded`, as a component of a tensor like `like`."""
        return self._add("from_padded", _C.from_padded, checked_tensor(padded), checked_tensor(like))

    def var_mean(
        self, x: Tensor, dim: Dims = None, keepdim: bool = False, correction: float = 1
    ) -> tuple[Tensor, Tensor]:
        def build(x: _C.TensorView, dims: list[int], keepdim: bool, correction: float) -> Any:
            return _C.var_mean(x, dims, correction, keepdim)

        return self._pair("var_mean", build, x, _dims(dim), bool(keepdim), float(correction))


def _add_pointwise_methods() -> None:
    """One for each op of the IR's table that is also a function of PyTorch's."""
    for name, arity in _C.pointwise_arities().items():
        if hasattr(torch, name) and not hasattr(Operators, name):
            setattr(Operators, name, {1: _unary, 2: _binary}[arity](name))


_add_pointwise_methods()

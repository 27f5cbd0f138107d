"""The calls that make up a FusionDefinition, kept so that they can be printed and replayed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._extension import _C
from .._interop.aten_ops import to_scalar
from .._interop.data_types import data_type


class Value:
    """A name for something in a definition."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


class Tensor(Value):
    pass


class Size(Value):
    """The extent of a tensor's dimension."""


@dataclass(frozen=True)
class Number:
    """Marks an argument that a builder takes as a scalar of the IR, not as a plain number."""

    value: Size | bool | int | float


def to_python(argument: Any) -> str:
    if isinstance(argument, Number):
        return to_python(argument.value)
    if isinstance(argument, list):
        return f"[{', '.join(map(to_python, argument))}]"
    if isinstance(argument, float) and not math.isfinite(argument):
        return f'float("{argument}")'
    return repr(argument)


@dataclass(frozen=True)
class Step:
    name: str
    source: str
    build: Callable[..., Any]
    """Takes the fusion, then the arguments as the IR's own."""
    arguments: list[Any]
    results: tuple[Value, ...]


class Replay:
    """A fusion, and what each value of the definition is in it."""

    def __init__(self) -> None:
        self.fusion = _C.Fusion()
        self.checked_offsets: list[_C.TensorView] = []
        self._values: dict[Value, Any] = {}

    def run(self, step: Step) -> None:
        arguments = [self.translate(argument) for argument in step.arguments]
        types = {x.dtype for x in arguments if isinstance(x, _C.TensorView)}
        self.fusion.set_origin(
            step.name, "", bool(types) and types <= {_C.DataType.float16, _C.DataType.bfloat16}
        )
        built = step.build(self.fusion, *arguments)
        if step.name == "as_nested":
            self.checked_offsets.append(_C.offsets_of(built))
        self._values.update(zip(step.results, built if isinstance(built, tuple) else (built,), strict=True))

    def translate(self, argument: Any) -> Any:
        if isinstance(argument, Value):
            if argument not in self._values:
                raise _C.UserError(f"{argument} belongs to another FusionDefinition")
            return self._values[argument]
        if isinstance(argument, Number):
            value = self.translate(argument.value)
            return self.fusion.integer(value) if isinstance(value, _C.Sym) else to_scalar(self.fusion, value)
        if isinstance(argument, torch.dtype):
            if data_type(argument) == _C.DataType.opaque:
                raise _C.UserError(f"kernels do not handle {argument}")
            return data_type(argument)
        return [self.translate(item) for item in argument] if isinstance(argument, list) else argument


class Recording:
    """Tries each step on a draft, so that a mistake raises at once and leaves no trace in the result."""

    def __init__(self) -> None:
        self.inputs: list[Step] = []
        self.ops: list[Step] = []
        self.outputs: list[Tensor] = []
        self._draft = Replay()
        self._results = 0

    def __len__(self) -> int:
        return len(self.inputs) + len(self.ops) + len(self.outputs)

    def add_input(self, method: str, build: Callable[..., Any], arguments: Mapping[str, Any]) -> Tensor:
        # The compiler's messages name an input in the same way, as long as inputs are made first.
        tensor = Tensor(f"T{len(self.inputs)}")
        written = ", ".join(f"{name}={to_python(value)}" for name, value in arguments.items())
        step = Step(method, f"{tensor} = fd.{method}({written})", build, [*arguments.values()], (tensor,))
        self._draft.run(step)
        self.inputs.append(step)
        return tensor

    def add_op(
        self, name: str, build: Callable[..., Any], arguments: list[Any], kinds: list[type[Value]]
    ) -> tuple[Value, ...]:
        results = tuple(kind(f"V{self._results + i}") for i, kind in enumerate(kinds))
        source = f"{', '.join(map(repr, results))} = fd.ops.{name}({', '.join(map(to_python, arguments))})"
        step = Step(name, source, build, arguments, results)
        self._draft.run(step)
        self.ops.append(step)
        self._results += len(results)
        return results

    def add_output(self, tensor: Tensor) -> None:
        self._draft.translate(tensor)
        self.outputs.append(tensor)

    def build(self) -> Replay:
        """Its fusion has no outputs yet."""
        replay = Replay()
        for step in self.inputs + self.ops:
            replay.run(step)
        return replay

    def lines(self) -> list[str]:
        steps = [step.source for step in self.inputs + self.ops]
        return steps + [f"fd.add_output({tensor})" for tensor in self.outputs]

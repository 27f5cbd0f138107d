"""Declares a fusion's inputs and outputs, and runs it."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._diagnostics.reproducer import PRELUDE, Reproducer, strict_options
from .._extension import _C
from .._options import Options, resolve_options
from .._running.program import FusionStep, Program
from .._running.session import make_executor
from .._running.targets import resolve_target
from .jagged import add_outputs, assemble_outputs, build_jagged_input, execution_as_code, flatten_inputs
from .operators import Operators, checked_tensor
from .recording import Recording, Tensor

_SYMBOLIC = -1


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[list[bool | None], list[int]]:
    """Returns (contiguity, stride order), as `FusionDefinition.define_tensor` takes them.

    ``stride_order[i]`` is dimension i's rank by stride, 0 being the fastest. Contiguity is in memory
    order, outermost first, with None for a dimension of size 1 or stride 0.
    """
    return _C.compute_tensor_descriptor(sizes, strides)


def _build_input(
    fusion: _C.Fusion,
    shape: list[int],
    contiguity: bool | list[bool | None],
    stride_order: list[int],
    dtype: _C.DataType,
) -> _C.TensorView:
    if min(shape, default=0) < _SYMBOLIC:
        raise _C.UserError(f"the shape {shape} has an extent below -1, which stands for a symbolic one")
    extents = [fusion.make_size(0) if x == _SYMBOLIC else x for x in shape]
    flags = [contiguity] * len(shape) if isinstance(contiguity, bool) else contiguity
    return _C.tensor_input(fusion, extents, dtype, flags, stride_order)


class FusionDefinition:
    """Builds and runs a fusion with no FX and no autograd. It prints as Python that rebuilds it.

    `options` are those of ``torch.compile``.
    """

    def __init__(self, *, options: Mapping[str, Any] | None = None) -> None:
        self._given_options = dict(options or {})
        self._options = resolve_options(None, options)
        self._recording = Recording()
        self._programs: dict[tuple[torch.device, bool], tuple[Program, list[int | None]]] = {}
        self._length_when_built = 0
        self.ops = Operators(self._recording)

    def define_tensor(
        self,
        shape: Sequence[int] | None = None,
        *,
        contiguity: bool | Sequence[bool | None] | None = None,
        stride_order: Sequence[int] | None = None,
        dtype: torch.dtype = torch.float32,
        sizes: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        static_sizes: bool = False,
    ) -> Tensor:
        """Adds an input, described by `shape` or else by an example's `sizes` and `strides`.

        In `shape`, -1 is symbolic and 1 broadcasts. `contiguity` is one bool for all dimensions, or a list
        in memory order where None means expanded; without it, any strides are taken. Without
        `stride_order`, dimensions are row-major. `sizes` other than 1 become symbolic unless `static_sizes`.
        """
        if sizes is not None and strides is not None and shape is contiguity is stride_order is None:
            contiguity, stride_order = compute_tensor_descriptor(sizes, strides)
            shape = [size if static_sizes or size == 1 else _SYMBOLIC for size in sizes]
        elif shape is None or sizes is not None or strides is not None or static_sizes:
            raise TypeError(
                "define_tensor takes shape, contiguity and stride_order, or else sizes and strides"
            )
        if isinstance(contiguity, Sequence):
            contiguity = [None if flag is None else bool(flag) for flag in contiguity]
        else:
            contiguity = bool(contiguity)
        arguments = {
            "shape": [operator.index(extent) for extent in shape],
            "contiguity": contiguity,
            "stride_order": [operator.index(rank) for rank in stride_order or ()],
            "dtype": dtype,
        }
        return self._recording.add_input("define_tensor", _build_input, arguments)

    def define_nested_tensor(
        self, shape: Sequence[int], *, dtype: torch.dtype = torch.float32, like: Tensor | None = None
    ) -> Tensor:
        """Adds a jagged input of `shape`: the components, -1 for the ragged dimension, then the rest.

        With `like`, an earlier such input, it must have that one's offsets, and the two can be combined.
        """
        inputs = [step.results[0] for step in self._recording.inputs if step.name == "define_nested_tensor"]
        if like is not None and like not in inputs:
            raise _C.UserError(f"{like} is not a nested input of this definition")
        arguments = {"shape": [operator.index(extent) for extent in shape], "dtype": dtype, "like": like}
        return self._recording.add_input("define_nested_tensor", build_jagged_input, arguments)

    def add_output(self, tensor: Tensor) -> None:
        self._recording.add_output(checked_tensor(tensor))

    def execute(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Takes one tensor for each input, and returns one for each `add_output`."""
        outputs: list[torch.Tensor] = self._run(inputs)
        return outputs

    @torch.compiler.disable
    def _run(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if not isinstance(inputs, Sequence) or not all(isinstance(x, torch.Tensor) for x in inputs):
            raise TypeError("execute takes a list of tensors")
        if len(inputs) != len(self._recording.inputs):
            raise _C.UserError(f"the fusion takes {len(self._recording.inputs)} inputs, not {len(inputs)}")
        if self._length_when_built != len(self._recording):
            self._programs, self._length_when_built = {}, len(self._recording)
        device = inputs[0].device if inputs else torch.get_default_device()
        flat = flatten_inputs(self._recording.inputs, inputs)
        key = device, torch.are_deterministic_algorithms_enabled()
        if key not in self._programs:
            self._programs[key] = self._build_program(device, len(flat))
        program, ragged_dims = self._programs[key]
        return assemble_outputs(ragged_dims, iter(program(flat)))

    def _build_program(self, device: torch.device, inputs: int) -> tuple[Program, list[int | None]]:
        target = resolve_target(self._options.target, device if device.type == "cuda" else None)
        options = dataclasses.replace(self._options, target=target)
        replay = self._recording.build()
        ragged_dims, outputs = add_outputs(replay, self._recording.outputs)
        executor = make_executor(replay.fusion, device, options, self._reproducer(options))
        step = FusionStep(executor, list(range(inputs)), slice(inputs, inputs + outputs))
        program = Program([step], [None] * outputs, list(range(inputs, inputs + outputs)), "forward")
        return program, ragged_dims

    def _reproducer(self, options: Options) -> Reproducer:
        # The executor keeps the result, where Python could not see a cycle through `self`.
        definition, steps = self._as_code(strict_options(options)), list(self._recording.inputs)
        return lambda flat: "\n".join([PRELUDE, definition, *execution_as_code(steps, flat), ""])

    def _as_code(self, options: Mapping[str, Any]) -> str:
        head = [
            "import torch",
            "from nvfuser_backend import FusionDefinition",
            "",
            f"fd = FusionDefinition({f'options={options!r}' if options else ''})",
        ]
        return "\n".join(head + self._recording.lines())

    def __repr__(self) -> str:
        return self._as_code(self._given_options)

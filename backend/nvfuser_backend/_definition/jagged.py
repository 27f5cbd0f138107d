"""Takes torch.nested jagged tensors apart for a fusion, and puts its results together again."""

from collections.abc import Iterator, Sequence

import torch

from .._diagnostics.reproducer import value_as_code
from .._extension import _C
from .recording import Replay, Step, Tensor


def build_jagged_input(
    fusion: _C.Fusion, shape: list[int], dtype: _C.DataType, like: _C.TensorView | None
) -> _C.TensorView:
    """Adds the values as an input, and then the offsets unless they are those of `like`."""
    if len(shape) < 2 or shape[1] != -1 or min(shape) < -1:
        raise _C.UserError(
            f"the shape {shape} is not [components, -1, ...], with -1 for what is ragged or symbolic"
        )
    components, *rest = (
        fusion.make_size(0) if x == -1 and (i > 0 or like is None) else _C.Sym(x) for i, x in enumerate(shape)
    )
    values = fusion.make_tensor(dtype, rest)
    fusion.add_input(values)
    if like is not None:
        return _C.as_nested_like(values, like, 0)
    offsets = fusion.make_tensor(
        _C.DataType.int64, [components + _C.Sym(1) if shape[0] != -1 else components]
    )
    fusion.add_input(offsets)
    return _C.as_nested_by_offsets(values, offsets, 0)


def flatten_inputs(steps: Sequence[Step], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    given = {step.results[0]: x for step, x in zip(steps, inputs, strict=True)}
    flat = []
    for step, x in zip(steps, inputs, strict=True):
        name, is_jagged = step.results[0], step.name == "define_nested_tensor"
        if not is_jagged:
            if x.is_nested:
                raise _C.UserError(f"{name} is nested; declare it with define_nested_tensor")
            flat.append(x)
            continue
        if x.layout != torch.jagged or x.lengths() is not None or x._ragged_idx != 1:  # type: ignore[attr-defined]
            raise _C.UserError(f"{name} must be a jagged tensor with no holes, ragged in dimension 1")
        like = step.arguments[-1]
        if isinstance(like, Tensor) and x.shape[:2] != given[like].shape[:2]:
            raise _C.UserError(f"{name} does not share the offsets of {like}")
        flat += [x.values()] if like is not None else [x.values(), x.offsets()]  # type: ignore[attr-defined]
    return flat


def execution_as_code(steps: Sequence[Step], flat: Sequence[torch.Tensor]) -> list[str]:
    """Python that calls `fd` on inputs like those that `flat` came from, with components of even lengths."""
    lines, tensors = ["inputs = {}"], iter(flat)
    for step in steps:
        values = next(tensors)
        code = value_as_code(values, {})
        if step.name == "define_nested_tensor":
            like = step.arguments[-1]
            if like is None:
                offsets = (
                    f'torch.linspace(0, {len(values)}, {len(next(tensors))}).long().to("{values.device}")'
                )
            else:
                offsets = f"inputs[{like}].offsets()"
            code = f"torch.nested.nested_tensor_from_jagged({code}, {offsets})"
        lines.append(f"inputs[{step.results[0]}] = {code}")
    return [*lines, "fd.execute(list(inputs.values()))"]


def add_outputs(replay: Replay, outputs: Sequence[Tensor]) -> tuple[list[int | None], int]:
    """Returns each output's ragged dimension, and how many tensors the fusion returns."""
    tensors = [replay.translate(output) for output in outputs]
    flat = []
    for tensor in tensors:
        if tensor.ragged_dim not in (None, 1):
            raise _C.UserError(
                f"an output is ragged in dimension {tensor.ragged_dim}, not 1; flatten or pad it"
            )
        flat += [tensor] if tensor.ragged_dim is None else [_C.as_flat(tensor), _C.offsets_of(tensor)]
    flat += replay.checked_offsets  # Computing them is what checks the extents.
    for tensor in flat:
        replay.fusion.add_output(tensor)
    return [tensor.ragged_dim for tensor in tensors], len(flat)


def assemble_outputs(ragged_dims: Sequence[int | None], flat: Iterator[torch.Tensor]) -> list[torch.Tensor]:
    return [
        next(flat) if dim is None else torch.nested.nested_tensor_from_jagged(next(flat), next(flat))
        for dim in ragged_dims
    ]

"""Asks eager whether it refuses an op's arguments, which tracing often lets through.

Its checks are in its kernels, so the op runs on small CPU tensors that stand in for the traced ones. A
refused op is left to ATen, which raises its own error, or runs it if only the CPU objects.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

# Besides pointwise ones. Each has a CPU kernel, and asks of sizes only how they compare.
_ASKED = frozenset(
    """
    elu_backward hardswish leaky_relu leaky_relu_backward log_sigmoid_forward _prelu_kernel
    floor_divide linalg_cross
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    native_batch_norm native_layer_norm _weight_norm_interface
    argmax argmin _log_softmax _safe_softmax _softmax
    binary_cross_entropy binary_cross_entropy_with_logits huber_loss mse_loss nll_loss_forward
    nll_loss2d_forward smooth_l1_loss soft_margin_loss
    constant_pad_nd fill full full_like new_full scalar_tensor
    index_add index_copy index_reduce index_select masked_fill scatter
    """.split()  # noqa: SIM905
)
_SIZE_LISTS = ("size", "normalized_shape")
_OVERRIDES = {"device": torch.device("cpu"), "pin_memory": False, "half_to_float": False, "pad": (0, 1)}
_LARGEST_KEPT_SIZE = 3  # A cross product needs it.
_MOST_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class _StandIn:
    dtype: torch.dtype
    shape: tuple[int, ...]


def _present(size: int | torch.SymInt) -> int:
    """Without a guard, since either answer gives right results."""
    return size if isinstance(size, int) else size.node.hint if size.node.has_hint() else 1


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _shrunk(arguments: Mapping[str, Any]) -> dict[str, Any]:
    shapes = [x.shape for value in arguments.values() for x in _items(value) if isinstance(x, torch.Tensor)]
    shapes += [arguments.get(name, ()) for name in _SIZE_LISTS]
    sizes = sorted({*range(_LARGEST_KEPT_SIZE + 1), *(_present(size) for shape in shapes for size in shape)})

    def small(shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes.index(_present(size)) for size in shape)

    def describe(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(describe, value))
        if isinstance(value, torch.Tensor):
            return _StandIn(value.dtype, small(value.shape))
        return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(value), value)

    return {
        name: small(value) if name in _SIZE_LISTS else _OVERRIDES.get(name, describe(value))
        for name, value in arguments.items()
    }


@functools.lru_cache(maxsize=4096, typed=True)
def _raises(op: OpOverload, /, **arguments: Any) -> bool:
    stand_ins = [x for value in arguments.values() for x in _items(value) if isinstance(x, _StandIn)]
    if any(math.prod(x.shape) > _MOST_ELEMENTS for x in stand_ins):
        return False
    # One is a valid divisor, and zero a valid index.
    fill = int(torch.Tag.pointwise in op.tags or op._opname == "floor_divide")

    def make(value: Any) -> Any:
        if isinstance(value, _StandIn):
            return torch.full(value.shape, fill, dtype=value.dtype, device="cpu")
        return list(map(make, value)) if isinstance(value, tuple) else value

    with _disable_current_modes(), no_python_dispatcher(), torch._C.DisableTorchFunction():
        try:
            op(**{name: make(value) for name, value in arguments.items()})
        except (RuntimeError, IndexError, TypeError, ValueError):
            return True
    return False


def eager_refuses(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if op.namespace != "aten" or not (torch.Tag.pointwise in op.tags or op._opname in _ASKED):
        return False
    names = (parameter.name for parameter in op._schema.arguments)
    return _raises(op, **_shrunk(dict(zip(names, args, strict=False), **kwargs)))

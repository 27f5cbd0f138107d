"""Gives F.interpolate eager's values, and a backward pass that does not sort.

Tracing turns it into gathers, which fuse. But at some scales they pick other elements than eager's kernels,
and their gradients are accumulating scatters, each of which sorts its indices.
That happens while AOTAutograd traces, so this works on Dynamo's graph.
"""

import functools
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_symbols, statically_known_true
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .blend_gradient import LONGEST_AXIS, Blend, blend_gradient
from .editing import redirect

_Gradient = Callable[[Tensor], Tensor]

_OPS = {
    "nearest": "upsample_nearest{}d",
    "nearest-exact": "_upsample_nearest_exact{}d",
    "linear": "upsample_linear{}d",
    "bilinear": "upsample_bilinear{}d",
    "bicubic": "upsample_bicubic{}d",
    "trilinear": "upsample_trilinear{}d",
}
# ATen rounds the reciprocal of any other factor, so its blocks may be uneven.
_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)


def _call_aten(
    x: Tensor, shape: Sequence[int], mode: str, align_corners: bool, scales: Sequence[float], backward: bool
) -> Tensor:
    """Resizes `x` to `shape`, or takes a gradient `x` back to it. Without `scales`, sizes give them."""
    op = getattr(torch.ops.aten, _OPS[mode].format(x.ndim - 2) + "_backward" * backward).default
    sizes = (x.shape[2:], shape) if backward else (shape[2:],)
    result: Tensor = op(x, *sizes, *([] if mode.startswith("nearest") else [align_corners]), *scales)
    return result.contiguous(memory_format=suggest_memory_format(x))


# Tracing replaces the forward ops even where they are called by name, and fixes the backward ops' sizes.
_call_aten_untraced = torch.library.custom_op("nvfuser_backend::interpolate", _call_aten, mutates_args=())


@_call_aten_untraced.register_fake
def _(x: Tensor, shape: Sequence[int], *_settings: Any) -> Tensor:
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x))


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, _x: Tensor, result: Tensor, gradient: _Gradient) -> Tensor:
        context.gradient = gradient
        return result.clone()

    @staticmethod
    def backward(context: Any, incoming: Tensor) -> tuple[Tensor, None, None]:
        return context.gradient(incoming), None, None


def _with_gradient(x: Tensor, result: Tensor, gradient: _Gradient) -> Tensor:
    attached: Tensor = _WithGradient.apply(x, result.detach(), gradient)
    return attached


def _exact_factor(before: int, after: int, scale: float | None) -> int | None:
    for factor in _EXACT_FACTORS:
        if statically_known_true(after == before * factor if scale is None else scale == factor):
            return factor
    return None


def _sum_blocks(gradient: Tensor, factors: Sequence[Any], layout: torch.memory_format) -> Tensor:
    for dim, factor in enumerate(factors, start=-len(factors)):
        gradient = gradient.unflatten(dim, (-1, factor))
    return gradient.sum(list(range(3, gradient.ndim, 2))).contiguous(memory_format=layout)


@functools.lru_cache
def _picks_survive_rounding(before: int, after: int, step: float, offset: float) -> bool:
    """Whether each result has one nearest element, whichever of a kernel's steps round to float32."""
    narrow_step = array("f", [step])[0]
    wide, narrow = ([(i + offset) * each for i in range(after)] for each in (step, narrow_step))
    picks = {tuple(map(int, each)) for each in (wide, narrow, array("f", wide), array("f", narrow))}
    return len(picks) == 1 and picks.pop()[-1] < before


def _is_traced_as_in_eager(mode: str, before: int, after: int, scale: float | None) -> bool:
    """Along one axis. Some kernels ignore the scale if the size stays the same or, for "nearest", doubles."""
    if _exact_factor(before, after, scale):
        return True
    if not mode.startswith("nearest"):
        return scale is None or not 1 < scale < 2 or statically_known_true(after != before)
    if has_free_symbols((before, after)) or after in (before, 2 * before):
        return False
    step = 1 / scale if scale else int(before) / int(after)
    return _picks_survive_rounding(int(before), int(after), step, 0.5 if mode == "nearest-exact" else 0)


def _is_plain(x: Tensor) -> bool:
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    return not is_transformed and not is_traceable_wrapper_subclass(x)


def _interpolate(
    input: Tensor,  # noqa: A002  The parameters are F.interpolate's.
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    x, is_deterministic = input, torch.are_deterministic_algorithms_enabled()
    eager_gathers_too = is_deterministic and not x.is_cpu and mode in ("bilinear", "trilinear")
    has_kernel = mode in _OPS and not antialias and not eager_gathers_too
    if has_kernel and x.is_cuda and torch.is_autocast_enabled("cuda") and x.is_floating_point():
        x = x.to(torch.promote_types(x.dtype, torch.float32))  # Tracing bypasses the op that autocast widens.
    result: Tensor = F.interpolate(
        x, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    if not has_kernel or not _is_plain(x):
        return result

    scale = None if recompute_scale_factor else scale_factor
    scales = scale if isinstance(scale, Sequence) else [scale] * (x.ndim - 2)
    axes = list(zip(x.shape[2:], result.shape[2:], scales, strict=True))
    settings = mode, bool(align_corners), [float(each) for each in scales if each is not None]
    is_nearest, is_dynamic = mode.startswith("nearest"), has_free_symbols((x, result))
    # For integers, ATen has fixed-point weights of its own.
    gathers = (is_nearest or x.is_floating_point()) and all(_is_traced_as_in_eager(mode, *a) for a in axes)
    if not gathers:
        layout = suggest_memory_format(result)
        result = _call_aten_untraced(x.detach(), result.shape, *settings, False).contiguous(
            memory_format=layout
        )
    if not x.requires_grad or not torch.is_grad_enabled():
        return result

    factors = [_exact_factor(*axis) for axis in axes]
    if is_nearest and None not in factors:
        gradient = functools.partial(_sum_blocks, factors=factors, layout=suggest_memory_format(x))
        return _with_gradient(x, result, gradient)
    is_linear = gathers and not is_dynamic and mode.endswith("linear")
    if is_linear and all(1 < size <= LONGEST_AXIS for size in (*x.shape[2:], *result.shape[2:])):
        blends = [Blend.of(*axis, bool(align_corners)) for axis in axes]
        gradient = functools.partial(blend_gradient, blends=blends, layout=suggest_memory_format(x))
        return _with_gradient(x, result, gradient)
    if gathers and (is_dynamic or is_deterministic):  # Most of ATen's gradients use atomics.
        return result
    call, shape = _call_aten_untraced if is_dynamic else _call_aten, x.shape
    return _with_gradient(x, result, lambda incoming: call(incoming, shape, *settings, True))


# With the arguments that each implies.
_SPELLINGS: dict[Callable[..., Tensor], dict[str, Any]] = {
    F.interpolate: {},
    F.upsample: {},
    F.upsample_nearest: {},
    F.upsample_bilinear: {"mode": "bilinear", "align_corners": True},
}


def replace_interpolations(module: GraphModule) -> None:
    calls = [node for node in module.graph.nodes if node.op == "call_function" and node.target in _SPELLINGS]
    for call in calls:
        redirect(call, _interpolate, call.args, _SPELLINGS[call.target] | call.kwargs)
    if calls:
        module.recompile()

"""Where kernels run, given the option `target` and the tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from .._diagnostics.messages import logger

_OLDEST_GPU = (8, 0)  # Kernels copy asynchronously, and convert pairs of bfloat16.


def _devices(module: GraphModule, inputs: Sequence[Any]) -> list[torch.device]:
    traced = [node.meta.get("val", node.meta.get("example_value")) for node in module.graph.nodes]
    return [value.device for value in tree_leaves([inputs, traced]) if isinstance(value, torch.Tensor)]


@functools.cache
def _say_no_cuda() -> None:
    logger.warning(
        "nvfuser was given a graph with no CUDA tensor, so ATen runs it and nothing is fused. "
        'options={"target": "emulator"} runs generated kernels on the CPU, for debugging.'
    )


@functools.cache
def _runs_kernels(device: torch.device) -> bool:
    if torch.version.hip is None and torch.cuda.get_device_capability(device) >= _OLDEST_GPU:
        return True
    logger.warning(
        "nvfuser's kernels need an NVIDIA GPU of sm_80 or later, so ATen runs everything on the %s.",
        torch.cuda.get_device_name(device),
    )
    return False


def resolve_target(target: str, device: torch.device | None) -> str:
    """`device` is that of the graph's first CUDA tensor, if it has one."""
    if target in ("auto", "cuda") and device is not None:
        return "cuda" if _runs_kernels(device) else "aten"
    if target == "auto":
        _say_no_cuda()
        return "aten"
    return target


def choose_target(module: GraphModule, inputs: Sequence[Any], target: str) -> tuple[str, torch.device]:
    """Also returns the device that kernels are generated for."""
    devices = _devices(module, inputs)
    if not devices:  # Between two graph breaks there may be nothing but arithmetic on sizes.
        return "aten", torch.device("cpu")
    device = next((each for each in devices if each.type == "cuda"), None)
    target = resolve_target(target, device)
    if target != "cuda":
        return target, torch.device("cpu")
    if device is None:
        raise ValueError('the target is "cuda", but the graph has no CUDA tensor')
    return target, device

"""Where kernels run, given the option `target` and the tensors."""

import functools

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from ._diagnostics import logger


def _cuda_device(module: GraphModule) -> torch.device | None:
    for node in module.graph.nodes:
        for value in tree_leaves(node.meta.get("val", node.meta.get("example_value"))):
            if isinstance(value, torch.Tensor) and value.is_cuda:
                return value.device
    return None


@functools.cache
def _say_no_cuda() -> None:
    logger.warning(
        "nvfuser was given a graph with no CUDA tensor, so ATen runs it and nothing is fused. "
        'options={"target": "emulator"} runs generated kernels on the CPU, for debugging.'
    )


def resolve_auto(target: str, has_cuda_tensor: bool) -> str:
    if target != "auto":
        return target
    if has_cuda_tensor:
        return "cuda"
    _say_no_cuda()
    return "aten"


def choose_target(module: GraphModule, target: str) -> tuple[str, torch.device]:
    """Also returns the device that kernels are generated for."""
    device = _cuda_device(module)
    target = resolve_auto(target, device is not None)
    if target != "cuda":
        return target, torch.device("cpu")
    if device is None:
        raise ValueError('the target is "cuda", but the graph has no CUDA tensor')
    return target, device

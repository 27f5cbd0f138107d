"""Guards that Dynamo lacks, on settings that a trace depends on."""

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource, ImportSource
from torch._guards import TracingContext
from torch.fx import GraphModule

# The functions of torch._C that say which attention kernels are allowed.
_ATTENTION_SETTINGS = (
    "_get_flash_sdp_enabled",
    "_get_mem_efficient_sdp_enabled",
    "_get_cudnn_sdp_enabled",
    "_get_math_sdp_enabled",
)


def guard_attention_kernels(parts: list[GraphModule]) -> None:
    """Tracing picks the kernel, so a later call under another `sdpa_kernel` needs a new trace."""
    names = (getattr(node.target, "__name__", "") for part in parts for node in part.graph.nodes)
    if TracingContext.try_get() is not None and any(
        "attention" in name or "transformer" in name for name in names
    ):
        for setting in _ATTENTION_SETTINGS:
            getter = AttrSource(AttrSource(ImportSource(torch.__name__), "_C"), setting)
            install_guard(CallFunctionNoArgsSource(getter).make_guard(GuardBuilder.EQUALS_MATCH))

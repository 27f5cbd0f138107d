"""Describes the installation, and checks that it compiles and runs a function correctly."""

import argparse
import importlib.metadata
import platform
import sys
from collections.abc import Callable

import torch

from ._explain.collect import report_of
from ._explain.text import size_in_words
from ._extension import _C
from ._running.program import logging_steps


def _own_version() -> str:
    try:
        return importlib.metadata.version("nvfuser-backend")
    except importlib.metadata.PackageNotFoundError:
        return "not installed, so torch.compile cannot find it by name"


def _gpus() -> str:
    try:
        gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    except RuntimeError as error:
        return f"not usable: {error}"
    described = (f"{gpu.name} (sm_{gpu.major}{gpu.minor}, {size_in_words(gpu.total_memory)})" for gpu in gpus)
    return ", ".join(described) or "none"


def _version_or_advice(version: Callable[[], tuple[int, int]]) -> str:
    try:
        return "CUDA {}.{}".format(*version())
    except _C.UserError as error:
        return str(error)


def _cache() -> str:
    folder, usage = _C.cache_folder() or "no folder", _C.cache_usage()
    if usage is None:
        return f"{folder}: not usable, so each process compiles its own kernels. Set NVFUSER_CACHE_DIR."
    return f"{folder}: {usage[0]} kernels, {size_in_words(usage[1])}"


def _self_check() -> str:
    """Raises if anything is wrong."""
    device, target = ("cuda", "cuda") if torch.cuda.device_count() else ("cpu", "emulator")
    x = torch.randn(16, 200, device=device, requires_grad=True)
    gradient = torch.randn_like(x)

    def program(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.gelu(x * 2).softmax(-1)

    compiled = torch.compile(program, backend="nvfuser", options={"target": target, "strict": True})
    with logging_steps() as log:
        got, wanted = ((y, *torch.autograd.grad(y, x, gradient)) for y in (compiled(x), program(x)))
    torch.testing.assert_close(got, wanted)
    segments = report_of(log).segments
    if {segment.phase for segment in segments if segment.source} != {"forward", "backward"}:
        raise RuntimeError("no kernel was generated")
    return f"passed on the {'GPU' if target == 'cuda' else 'emulator'}"


def _show(name: str, text: str) -> None:
    print(f"{name:17}{text}", flush=True)


def _main() -> int:
    parser = argparse.ArgumentParser("python -m nvfuser_backend", description=__doc__)
    parser.add_argument("--clear-cache", action="store_true", help="only delete the compiled kernels on disk")
    if parser.parse_args().clear_cache:
        _C.clear_cache()
        _show("Kernel cache", _cache())
        return 0 if _C.cache_usage() in (None, (0, 0)) else 1

    _show("nvfuser-backend", _own_version())
    _show("PyTorch", torch.__version__)
    _show("Python", platform.python_version())
    _show("GPU", _gpus())
    _show("Driver", _version_or_advice(_C.driver_version))
    _show("NVRTC", _version_or_advice(_C.nvrtc_version))
    _show("Kernel cache", _cache())
    try:
        _show("Self-check", _self_check())
    except Exception as error:
        _show("Self-check", f"FAILED: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main())

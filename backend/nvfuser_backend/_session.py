"""What all compiled functions of a process share: kernels, counters and the way to an executor."""

from collections.abc import Callable
from typing import Any

import torch

from . import _diagnostics
from ._extension import _C
from ._options import Options
from ._reproducer import Reproducer

SESSION = _C.Session()


def stats() -> dict[str, int]:
    """Counts of what the back end has done in this process."""
    return SESSION.counters()


def make_executor(
    fusion: _C.Fusion,
    target: str,
    device: torch.device,
    options: Options,
    reproducer: Reproducer,
    stand_in: Callable[[list[Any]], list[Any]] | None = None,
) -> _C.Executor:
    return _C.Executor(
        fusion,
        SESSION,
        _diagnostics.dump_runtime,
        lambda error, inputs, fatal: _diagnostics.report_failure(error, reproducer(inputs), fatal),
        stand_in,
        target=_C.Target.__members__[target],
        device=device,
        strict=options.strict,
        fuse_resize_with_index=options.fuse_resize_with_index,
        tiny_device=options._tiny_device,
        cuda_graphs=options.cuda_graphs if isinstance(options.cuda_graphs, bool) else None,
    )

"""What all compiled functions of a process share: kernels, counters and the way to an executor."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._diagnostics.messages import dump_runtime, report_failure
from .._diagnostics.reproducer import Reproducer
from .._diagnostics.tuning import report_tuning
from .._extension import _C
from .._options import Options

SESSION = _C.Session()


def stats() -> dict[str, int]:
    """Counts of what the back end has done in this process."""
    return SESSION.counters()


def make_executor(
    fusion: _C.Fusion,
    device: torch.device,
    options: Options,
    reproducer: Reproducer,
    stand_in: Callable[[list[Any]], list[Any]] | None = None,
    on_build: Callable[[_C.LaunchPlan], None] = dump_runtime,
    of_pass: _C.Pass = _C.Pass.inference,
    saved_outputs: Sequence[bool] = (),
) -> _C.Executor:
    SESSION.use_disk(not torch.compiler.config.force_disable_caches)
    return _C.Executor(
        fusion,
        SESSION,
        on_build,
        lambda error, inputs, fatal: report_failure(error, reproducer(inputs), fatal),
        stand_in,
        on_tuned=report_tuning,
        target=_C.Target.__members__[options.target],
        device=device,
        strict=options.strict,
        # Timings differ between runs, and so would the order of summation.
        autotune=options.autotune and not torch.are_deterministic_algorithms_enabled(),
        fuse_resize_with_index=options.fuse_resize_with_index,
        tiny_device=options._tiny_device,
        warpgroups=options._warpgroups,
        cuda_graphs=options.cuda_graphs if isinstance(options.cuda_graphs, bool) else None,
        generate_products=options.generate_products if isinstance(options.generate_products, bool) else None,
        of_pass=of_pass,
        saved_outputs=saved_outputs,
    )

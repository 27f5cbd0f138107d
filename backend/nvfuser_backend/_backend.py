"""The entry point that torch.compile finds under the name "nvfuser"."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._dynamo import exc
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule

from ._diagnostics.messages import dump, dumped_stages, logger, summary_of
from ._extension import _C
from ._options import Options, resolve_options
from ._running.fallback import in_eager, uncompiled
from ._running.program import Compiled
from ._running.session import SESSION
from ._running.targets import choose_target
from ._tracing.rewrites.matmul_padding import pad_matmuls
from ._tracing.trace import trace
from ._translation.translator import translate


def _may_survive(error: Exception, settings: Options) -> bool:
    """Dynamo answers some errors itself, with a graph break or a new trace."""
    is_for_dynamo = isinstance(error, (exc.TorchDynamoException, *exc.exceptions_allowed_to_be_fallback))
    # Tracing has accepted the program's sizes, so those that overflow are ours.
    is_users = isinstance(error, _C.UserError) and not isinstance(error, _C.SizeOverflowError)
    if settings.strict or is_for_dynamo or is_users:
        return False
    SESSION.count_failure()
    return True


def _compile_aten_graph(graph: GraphModule, phase: str, device: torch.device, settings: Options) -> Compiled:
    try:
        if settings.target != "aten":
            pad_matmuls(graph)
        dump("fx", lambda: graph.print_readable(print_output=False, include_stride=True))
        with unset_fake_temporarily():
            return translate(graph, phase, device, settings)
    except Exception as error:
        if not _may_survive(error, settings):
            raise
        logger.warning("nvfuser's compiler failed, and ATen will stand in: %s", summary_of(error))
        graph.recompile()
        return uncompiled(graph, phase, "the compiler failed")


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Compiled:
    settings = resolve_options(mode, options)
    target, device = choose_target(module, example_inputs, settings.target)
    settings = dataclasses.replace(settings, target=target)
    compile_phase = functools.partial(_compile_aten_graph, device=device, settings=settings)
    dumped_stages()  # A wrong name is the user's error, and must not look like ours.
    try:
        return trace(module, example_inputs, settings, compile_phase)
    except Exception as error:
        if not _may_survive(error, settings):
            raise
        return in_eager(module, f"tracing it failed: {summary_of(error)}")

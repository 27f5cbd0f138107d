"""Runs a function, and gathers a report from the log of what ran."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

import torch
from torch._dynamo import convert_frame, eval_frame

from .._backend import compile_graph
from .._diagnostics.messages import logger
from .._extension import _C
from .._options import resolve_options
from .._running.program import LoggedStep, PythonStep, logging_steps
from .report import Report
from .segments import Launch, Segment
from .timing import StepTimes, time_segments

_EMULATED_ARCHITECTURE = 90


@functools.lru_cache(maxsize=256)
def _resources_on_emulated_gpu(kernel: str, text: str) -> _C.KernelResources | None:
    try:
        return _C.compile_for_architecture(kernel, text, _EMULATED_ARCHITECTURE)
    except _C.UserError:  # There is no NVRTC.
        return None


def _launch(launch: _C.LaunchReport, may_compile: bool) -> Launch:
    resources = launch.resources if launch.resources.registers else None
    if resources is None and may_compile:
        resources = _resources_on_emulated_gpu(launch.kernel, launch.text)
    return Launch(
        kernel=launch.kernel,
        blocks=launch.shape.blocks,
        threads=launch.shape.threads,
        blocks_per_cluster=launch.shape.blocks_per_cluster,
        shared_bytes=launch.shape.shared_bytes,
        registers=resources.registers if resources else None,
        local_bytes=resources.spilled_bytes if resources else None,
    )


def _fused_segments(
    plan: _C.LaunchPlan, phase: str, first: int, times: StepTimes, may_compile: bool
) -> Iterator[Segment]:
    remaining = iter(times.segments)
    for segment in plan.segments():
        time = None if segment.is_view else next(remaining, None)
        at_peak = segment.tensor_core_microseconds
        yield Segment(
            scheduler=segment.scheduler,
            ops=segment.ops,
            reason=segment.reason,
            source="\n".join(launch.text for launch in segment.launches) or None,
            phase=phase,
            lines=segment.lines,
            launches=[_launch(launch, may_compile) for launch in segment.launches],
            producers=[first + producer for producer in segment.producers],
            bytes=segment.bytes,
            microseconds=time or None,
            bandwidth_share=segment.copy_microseconds / time if time and segment.bytes else None,
            tensor_core_share=at_peak / time if time and at_peak else None,
        )


def _python_segment(step: PythonStep, phase: str, times: StepTimes) -> Segment:
    # A higher-order op may only wrap the op that does the work, as a checkpoint's does with attention.
    wrapped = [x._opname for x in step.arguments[0] if isinstance(x, torch._ops.OpOverload)]
    return Segment(
        scheduler="ExprEval",
        ops=[step.name, *wrapped],
        reason=f"runs in Python: {step.reason}",
        source=None,
        phase=phase,
        lines=[step.line] if step.line else [],
        launches=[],
        producers=[],
        bytes=0,
        microseconds=times.whole or None,
        bandwidth_share=None,
    )


def report_of(
    log: Iterable[LoggedStep], times: Mapping[str, StepTimes] | None = None, *, may_compile: bool = False
) -> Report:
    """`may_compile`: NVRTC may be asked what the emulator's kernels would take on a GPU."""
    segments: list[Segment] = []
    for step, phase, label in log:
        own_times = (times or {}).get(label, StepTimes(0, []))
        if isinstance(step, PythonStep):
            segments.append(_python_segment(step, phase, own_times))
        else:
            segments += _fused_segments(step, phase, len(segments), own_times, may_compile)
    return Report(segments)


def _compiled_code() -> list[CodeType]:
    seen = (reference() for reference in convert_frame.input_codes.seen)
    return [code for code in seen if code is not None and eval_frame._debug_get_cache_entry_list(code)]


@contextlib.contextmanager
def _sparing_recompile_limit() -> Iterator[None]:
    """Dynamo limits the compilations of each function, and a report must neither hit nor use up that."""
    in_use = {id(code) for code in _compiled_code()}
    try:
        with torch._dynamo.config.patch(recompile_limit=torch._dynamo.config.accumulated_recompile_limit):
            yield
    finally:
        with convert_frame.compile_lock:
            for code in _compiled_code():
                if id(code) not in in_use:
                    eval_frame.reset_code(code)


def _uncompiled(fn: Callable[..., Any]) -> Any:
    if isinstance(fn, eval_frame.OptimizedModule):
        return fn._orig_mod
    if isinstance(fn, torch.nn.Module) and fn._compiled_call_impl is not None:  # By Module.compile.
        return fn._call_impl
    return eval_frame.innermost_fn(fn)


def _call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return fn(*args, **kwargs)


def _compiled_call(fn: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """Through `_call`, which leaves the function's own compilations alone unless its graph breaks."""
    # Dynamo skips code for good once it has found no graph there.
    with convert_frame.compile_lock:
        eval_frame.reset_code(_call.__code__)
    # As torch.compile(fn) does. Dynamo would skip a step whose tensors are all globals.
    if hasattr(fn, "__code__"):
        eval_frame.always_optimize_code_objects[fn.__code__] = True
    return functools.partial(torch.compile(_call, backend=compile_graph, dynamic=False, options=options), fn)


def explain(
    fn: Callable[..., Any],
    /,
    *args: Any,
    options: Mapping[str, Any] | None = None,
    profile: bool = False,
    **kwargs: Any,
) -> Report:
    """Compiles and calls ``fn(*args, **kwargs)``, and reports every segment that ran meanwhile.

    If `fn` calls ``backward()``, that includes the backward pass. With `profile`, `fn` is called a second
    time, and each segment of that call is timed on the GPU.
    """
    if profile and torch.autograd._profiler_enabled():
        raise RuntimeError("explain(profile=True) cannot run inside another profiler")
    # A graph's replay would hide its segments from the profiler.
    settings = dataclasses.asdict(resolve_options(None, options)) | {"cuda_graphs": False}
    run, times = functools.partial(_compiled_call(_uncompiled(fn), settings), args, kwargs), None
    with _sparing_recompile_limit(), logging_steps() as log:
        run()
        if profile:
            log.clear()
            times = time_segments(run)
    report = report_of(log, times, may_compile=True)
    if not report.segments:
        logger.warning(
            "nvfuser's report is empty: Dynamo gave it no graph. TORCH_LOGS=graph_breaks says why."
        )
    elif profile and not any(segment.microseconds for segment in report.segments):
        logger.warning("nvfuser's report has no times, since the profiler saw no segment run on a GPU.")
    return report

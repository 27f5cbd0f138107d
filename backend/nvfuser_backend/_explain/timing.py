"""The GPU's time for each segment, from torch.profiler."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import ProfilerActivity

from .._running.program import LABEL_PREFIX


class StepTimes(NamedTuple):
    """In microseconds."""

    whole: float
    segments: list[float]  # Those that are not views. None at all if a CUDA graph was replayed.


def _device_microseconds(event: FunctionEvent) -> float:
    """Not device_time_total: CUPTI's notes on its own overhead repeat the id and the kernels of their op."""
    by_id: dict[int, float] = {}
    pending = [event]
    for each in pending:
        by_id.setdefault(each.id, sum(kernel.duration for kernel in each.kernels))
        pending += each.cpu_children
    return float(sum(by_id.values()))


def time_segments(work: Callable[[], object]) -> dict[str, StepTimes]:
    """By the labels of logged steps. Only kernels count, so the host's time is not in the result."""
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * torch.cuda.is_available()]
    with torch.profiler.profile(activities=activities, acc_events=True) as profiler:
        work()
    times = {}
    for step in profiler.events():
        if step.device_type == DeviceType.CPU and step.name.startswith(LABEL_PREFIX):
            segments = [event for event in step.cpu_children if event.name.startswith("nvfuser::")]
            times[step.name] = StepTimes(_device_microseconds(step), [*map(_device_microseconds, segments)])
    return times

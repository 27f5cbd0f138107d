"""The entries of a report."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One launch of a generated kernel."""

    kernel: str
    """Its name, as profilers show it."""
    blocks: int
    threads: int
    """In a block."""
    blocks_per_cluster: int
    shared_bytes: int
    """In a block."""
    registers: int | None
    """For a thread. On the emulator it is what NVRTC gives for an H100, or None without NVRTC."""
    local_bytes: int | None
    """A thread's stack, spilled registers included."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    scheduler: str
    """A kernel family, or "ExprEval" for what ATen runs."""
    ops: list[str]
    reason: str
    """Why it is not generated, or not merged with a neighbour. May be empty."""
    source: str | None
    """CUDA text; None for ExprEval."""
    phase: str
    """Either "forward" or "backward"."""
    lines: list[str]
    """The user's source lines, each as "path:number: code"."""
    launches: list[Launch]
    producers: list[int]
    """The positions in the report of the segments of the same graph whose results it reads."""
    bytes: int
    """What it must read and write, counting each element once. 0 where that is not known."""
    microseconds: float | None
    """On the GPU, if it was profiled."""
    bandwidth_share: float | None
    """The time that a copy of so many bytes would take, over `microseconds`."""
    tensor_core_share: float | None = None
    """The time that its large products would take at the tensor cores' peak, over `microseconds`."""

"""A translated graph: fusions, and between them the few nodes that only Python can run.

Nearly every graph is one fusion, and so one call into C++.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch._C._profiler import _RecordFunctionFast
from torch.fx.node import map_aggregate

from .._extension import _C

Compiled = Callable[..., Any]


@dataclass(frozen=True)
class Slot:
    """Stands for a value in a Python step's arguments."""

    number: int


@dataclass
class FusionStep:
    executor: _C.Executor
    inputs: list[int]
    outputs: slice
    release: list[int] = field(default_factory=list)

    def run(self, slots: list[Any]) -> None:
        arguments = [slots[i] for i in self.inputs]
        # Before the call, so that the executor holds the last reference and can free it early.
        for i in self.release:
            slots[i] = None
        slots[self.outputs] = self.executor.run(arguments)


@dataclass
class PythonStep:
    name: str
    reason: str  # Empty for arithmetic on sizes and the like, which is not worth reporting.
    line: str
    function: Callable[..., Any]
    arguments: Any  # (args, kwargs)
    inputs: list[int]
    output: int
    release: list[int] = field(default_factory=list)

    def run(self, slots: list[Any]) -> None:
        args, kwargs = map_aggregate(self.arguments, lambda x: slots[x.number] if isinstance(x, Slot) else x)
        slots[self.output] = self.function(*args, **kwargs)
        for i in self.release:
            slots[i] = None


# How reports show a fusion that ATen ran whole.
_STAND_IN = PythonStep(
    "graph", "the compiler failed, or kernels cannot read an input", "", list, ((), {}), [], 0
)


class LoggedStep(NamedTuple):
    step: _C.LaunchPlan | PythonStep
    phase: str
    label: str  # Of its range in a profile.


LABEL_PREFIX = "nvfuser step "
_labels = map(f"{LABEL_PREFIX}{{}}".format, itertools.count())
# Of the whole process, since backward passes run on other threads.
_logs: list[list[LoggedStep]] = []


@contextlib.contextmanager
def logging_steps() -> Iterator[list[LoggedStep]]:
    log: list[LoggedStep] = []
    _logs.append(log)
    try:
        yield log
    finally:
        _logs[:] = [other for other in _logs if other is not log]


class Program:
    """The first slots are the graph's inputs; `initial` holds the others' starting values."""

    def __init__(
        self, steps: list[FusionStep | PythonStep], initial: list[Any], outputs: list[int], phase: str
    ) -> None:
        self._steps = steps
        self._phase = phase
        self._initial = initial
        self._outputs = outputs
        self._boxed_call = True  # On the instance, or AOTAutograd's wrappers lose it.
        live = set(outputs)
        for step in reversed(steps):
            step.release = [slot for slot in step.inputs if slot not in live]
            live.update(step.inputs)

    def __call__(self, args: list[Any]) -> list[Any]:
        slots = [*args, *self._initial]
        args.clear()
        for step in self._steps:
            if _logs:
                self._run_and_log(step, slots)
            else:
                step.run(slots)
        return [slots[i] for i in self._outputs]

    def as_one_call(self) -> Callable[..., list[Any]] | None:
        """A quicker function of unboxed arguments, if one fusion computes all results from them alone."""
        if len(self._steps) != 1 or not isinstance(step := self._steps[0], FusionStep):
            return None
        first = step.outputs.start
        if len(self._initial) != step.outputs.stop - first or min(self._outputs, default=first) < first:
            return None
        run, inputs, outputs = step.executor.run, step.inputs, [slot - first for slot in self._outputs]

        def call(*args: Any) -> list[Any]:
            if _logs:
                return self([*args])
            results = run([args[i] for i in inputs])
            return [results[i] for i in outputs]

        return call

    def _run_and_log(self, step: FusionStep | PythonStep, slots: list[Any]) -> None:
        label = next(_labels)
        with _RecordFunctionFast(label):
            step.run(slots)
        ran = (step.executor.latest_plan() or _STAND_IN) if isinstance(step, FusionStep) else step
        if not isinstance(ran, PythonStep) or ran.reason:
            for log in _logs:
                log.append(LoggedStep(ran, self._phase, label))

"""What is said while kernels are tuned."""

import logging

from .._extension import _C
from .messages import logger

_QUIET_SECONDS = 5.0


class _Progress:
    """Short work passes in silence."""

    _quiet_seconds = 0.0

    def show(self, report: _C.TuningReport) -> None:
        self._quiet_seconds += report.seconds
        if self._quiet_seconds >= _QUIET_SECONDS:
            self._quiet_seconds = 0
            logger.warning("nvfuser has tuned %d of a graph's %d kernels.", report.done, report.total)


_PROGRESS = _Progress()


def _time_of(microseconds: float) -> str:
    return f"{microseconds:8.1f} us" if microseconds else "not timed"


def report_tuning(report: _C.TuningReport) -> None:
    _PROGRESS.show(report)
    if logger.isEnabledFor(logging.INFO):
        lines = (
            f"{'*' if i == report.chosen else ' '} {each.flaw or _time_of(each.microseconds)}: {each.name}"
            for i, each in enumerate(report.timings)
        )
        logger.info("Tuned %s:\n%s", report.ops, "\n".join(lines))

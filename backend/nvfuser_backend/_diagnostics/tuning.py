"""What is said while kernels are tuned."""

import logging
import time

from .._extension import _C
from .messages import logger

_QUIET_SECONDS = 5.0


class _Progress:
    """Short work passes in silence."""

    def __init__(self) -> None:
        self._quiet_since = time.monotonic()

    def show(self, report: _C.TuningReport) -> None:
        now = time.monotonic()
        if report.done == 1:
            self._quiet_since = now
        elif now - self._quiet_since >= _QUIET_SECONDS:
            self._quiet_since = now
            logger.warning("nvfuser has tuned %d of a graph's %d kernels.", report.done, report.total)


_PROGRESS = _Progress()


def report_tuning(report: _C.TuningReport) -> None:
    _PROGRESS.show(report)
    if logger.isEnabledFor(logging.INFO):
        lines = (
            f"{'*' if i == report.chosen else ' '} {each.flaw or f'{each.microseconds:8.1f} us'}: {each.name}"
            for i, each in enumerate(report.timings)
        )
        logger.info("Tuned %s:\n%s", report.ops, "\n".join(lines))

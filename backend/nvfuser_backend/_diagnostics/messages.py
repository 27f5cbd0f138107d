"""NVFUSER_DUMP, and what is said when the compiler fails."""

import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Callable

import torch

from .._extension import _C

logger = logging.getLogger("nvfuser_backend")

_STAGES = ("fx", "ir", "segments", "parameters", "cuda")


def dumped_stages() -> list[str]:
    stages = [
        stage.strip() for stage in os.environ.get("NVFUSER_DUMP", "").lower().split(",") if stage.strip()
    ]
    for stage in stages:
        if stage not in (*_STAGES, "all"):
            raise ValueError(
                f"NVFUSER_DUMP names {stage!r}; the valid stages are {', '.join(_STAGES)} and all"
            )
    return list(_STAGES) if "all" in stages else stages


def dump(stage: str, text: Callable[[], str]) -> None:
    if stage in dumped_stages():
        print(f"===== nvfuser: {stage} =====\n{text()}", file=sys.stderr)


def dump_runtime(plan: _C.LaunchPlan) -> None:
    if not dumped_stages():
        return
    segments = plan.segments()
    dump("ir", plan.ir)
    dump("segments", lambda: "\n".join(f"# {s.scheduler}  {s.reason}\n{s.ir}" for s in segments))
    dump("parameters", lambda: "\n".join(f"{s.scheduler}: {s.parameters}" for s in segments if s.launches))
    dump("cuda", lambda: "\n".join(dict.fromkeys(launch.text for s in segments for launch in s.launches)))


# By the hash of the script, since a strict function fails again with each call.
_saved: dict[int, str] = {}


def _save_reproducer(error: str, script: str) -> str:
    """Returns what to tell the user."""
    header = [f"This script reproduces a failure of nvfuser_backend under PyTorch {torch.__version__}:", ""]
    text = "".join(f"# {line}\n" for line in header + error.splitlines()) + script
    if not os.path.exists(_saved.get(hash(script), "")):
        try:
            with tempfile.NamedTemporaryFile(
                "w", encoding="utf-8", prefix="nvfuser_failure_", suffix=".py", delete=False
            ) as file:
                file.write(text)
        except OSError:
            return f"Please report it with this script:\n{text}"
        _saved[hash(script)] = file.name
    return f"Please report it with {_saved[hash(script)]}, which reproduces it."


def summary_of(error: Exception) -> str:
    first_line = traceback.format_exception_only(error)[0].splitlines()[0]
    return f'{first_line}. options={{"strict": True}} shows the whole error'


def report_failure(error: str, script: str, fatal: bool) -> None:
    advice = _save_reproducer(error, script)
    if fatal:
        raise _C.InternalError(f"{error}\n{advice}")
    first_line = error.splitlines()[0].removesuffix(":")
    logger.warning("nvfuser's compiler failed, and ATen will stand in: %s. %s", first_line, advice)

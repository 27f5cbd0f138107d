"""A report, and the forms that it is shown in."""

import os
from dataclasses import dataclass
from pathlib import Path

from .html import as_html
from .segments import Segment
from .text import as_text


@dataclass(frozen=True, repr=False)
class Report:
    segments: list[Segment]
    """In execution order."""

    def __repr__(self) -> str:
        return as_text(self.segments)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page with the segment graph, the table and each kernel's source."""
        Path(path).expanduser().write_text(
            as_html(self.segments), encoding="utf-8", errors="backslashreplace"
        )

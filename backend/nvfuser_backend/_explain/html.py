"""A report as one page. It has no script, loads nothing, and escapes all text that is not its own."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape

from .segments import Segment
from .text import launch_in_words, size_in_words, summary, without_folder

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>nvfuser report</title>
<style>
:root { color-scheme: light dark; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 80rem; margin: 1.5rem auto; padding: 0 1rem; }
.scrolls, pre { overflow: auto; }
.graph { max-height: 75vh; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .35rem .6rem; border-bottom: 1px solid #8885; }
td.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
td code { overflow-wrap: anywhere; }
pre { background: #8881; padding: .8rem; }
tr:target { background: #fc03; }
svg text { fill: currentColor; font: 12px ui-monospace, monospace; }
svg path { fill: none; stroke: #888; }
svg rect { fill: #8883; }
svg .generated rect { fill: #3b7dd855; }
svg a:hover path { stroke: #e60; stroke-width: 2.5; }
</style>
"""

_PITCH, _BOX_HEIGHT, _BOX_WIDTH, _ARCS_WIDTH = 28, 22, 640, 170


def _arc(producer: int, consumer: int) -> str:
    """Out of the foot of one box and into the head of another, wider the farther it goes."""
    start, end = producer * _PITCH + _BOX_HEIGHT - 6, consumer * _PITCH + 6
    bulge = _ARCS_WIDTH - min(20 * (consumer - producer) ** 0.75, _ARCS_WIDTH * 1.3)
    return f'<path d="M{_ARCS_WIDTH} {start}C{bulge:.0f} {start} {bulge:.0f} {end} {_ARCS_WIDTH} {end}"/>'


def _graph(segments: Sequence[Segment]) -> str:
    parts = []
    for number, segment in enumerate(segments):
        top = number * _PITCH
        label = textwrap.shorten(f"{number} {segment.scheduler}: {', '.join(segment.ops)}", 86)
        starts_phase = number == 0 or segments[number - 1].phase != segment.phase
        parts += [
            f'<a href="#segment-{number}" class="{"generated" if segment.source else "aten"}">',
            *(_arc(producer, number) for producer in segment.producers),
            f'<rect x="{_ARCS_WIDTH}" y="{top}" width="{_BOX_WIDTH}" height="{_BOX_HEIGHT}" rx="4"/>',
            f'<text x="{_ARCS_WIDTH + 8}" y="{top + 15}">{escape(label)}</text></a>',
            f'<text x="{_ARCS_WIDTH + _BOX_WIDTH + 8}" y="{top + 15}">{segment.phase}</text>' * starts_phase,
        ]
    size = f'width="{_ARCS_WIDTH + _BOX_WIDTH + 80}" height="{len(segments) * _PITCH}"'
    return f'<div class="scrolls graph"><svg {size} aria-label="Segments">{"".join(parts)}</svg></div>'


def _cell(items: Iterable[str]) -> str:
    return f"<td>{'<br>'.join(filter(None, items))}</td>"


def _row(number: int, segment: Segment, kernel: int | None, profiled: bool) -> str:
    figures = [size_in_words(segment.bytes) if segment.bytes else ""]
    if profiled:
        figures.append("" if segment.microseconds is None else f"{segment.microseconds:,.1f}")
        shares = segment.bandwidth_share, segment.tensor_core_share
        figures += ["" if share is None else f"{share:.0%}" for share in shares]
    scheduler = segment.scheduler if kernel is None else f'<a href="#kernel-{kernel}">{segment.scheduler}</a>'
    cells = [
        f'<td class="number">{number}</td>',
        _cell([scheduler, segment.phase]),
        _cell([escape(", ".join(segment.ops)), segment.reason and f"<em>{escape(segment.reason)}</em>"]),
        _cell(f'<code title="{escape(x)}">{escape(without_folder(x))}</code>' for x in segment.lines),
        _cell(map(launch_in_words, segment.launches)),
        *(f'<td class="number">{figure}</td>' for figure in figures),
    ]
    return f'<tr id="segment-{number}">{"".join(cells)}</tr>'


def as_html(segments: Sequence[Segment]) -> str:
    names = {segment.source: segment.launches[0].kernel for segment in segments if segment.source}
    kernels: dict[str | None, int] = {source: number for number, source in enumerate(names)}
    profiled = any(segment.microseconds for segment in segments)
    ordered = sorted(enumerate(segments), key=lambda entry: -(entry[1].microseconds or 0))
    titles = [
        "",
        "Scheduler",
        "Ops",
        "Source",
        "Launch",
        "Moves",
        *(["µs", "Bandwidth", "Tensor cores"] if profiled else []),
    ]
    page = [
        _HEAD,
        f"<h1>nvfuser report</h1><p>{summary(segments)}</p>",
        "<h2>Graph</h2><p>In execution order, with kernels in blue. An arc carries a result down.</p>",
        _graph(segments),
        f"<h2>Segments{', slowest first' * profiled}</h2>",
        f'<div class="scrolls"><table><tr>{"".join(f"<th>{title}</th>" for title in titles)}</tr>',
        *(_row(number, segment, kernels.get(segment.source), profiled) for number, segment in ordered),
        "</table></div>",
        "<h2>Kernels</h2>" if kernels else "",
        *(
            f'<h3 id="kernel-{kernels[source]}">{escape(name)}</h3><pre>{escape(source)}</pre>'
            for source, name in names.items()
        ),
        "</html>\n",
    ]
    return "\n".join(page)

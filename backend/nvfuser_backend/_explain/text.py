"""A report as plain text, and the phrases that the HTML page shares."""

import itertools
import os
import textwrap
from collections.abc import Sequence

from .segments import Launch, Segment

_WIDTH = 110
_MOST_LINES = 3


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def summary(segments: Sequence[Segment]) -> str:
    generated = sum(segment.source is not None for segment in segments)
    text = f"{_count(len(segments), 'segment')}: {generated} generated, {len(segments) - generated} ExprEval"
    total = sum(segment.microseconds or 0 for segment in segments)
    return f"{text}; {total:,.1f} µs on the GPU" if total else text


def size_in_words(size: float) -> str:
    units = ["B", "KiB", "MiB", "GiB"]
    while size >= 1024 and len(units) > 1:
        size, units = size / 1024, units[1:]
    return f"{size:.4g} {units[0]}"


def launch_in_words(launch: Launch) -> str:
    parts = [
        f"{_count(launch.blocks, 'block')} of {_count(launch.threads, 'thread')}",
        f"clusters of {launch.blocks_per_cluster}" if launch.blocks_per_cluster > 1 else "",
        f"{launch.registers} registers" if launch.registers else "",
        f"{size_in_words(launch.local_bytes)} local" if launch.local_bytes else "",
        f"{size_in_words(launch.shared_bytes)} shared",
    ]
    return ", ".join(filter(None, parts))


def without_folder(line: str) -> str:
    place, separator, code = line.partition(": ")
    return os.path.basename(place) + separator + code


def _entry(number: int, segment: Segment) -> list[str]:
    head = f"{number:4}  {segment.scheduler:16}"
    indent = " " * len(head)
    details = [f"({segment.reason})"] if segment.reason else []
    details += [textwrap.shorten(without_folder(x), _WIDTH - len(head)) for x in segment.lines[:_MOST_LINES]]
    if len(segment.lines) > _MOST_LINES:
        details.append(f"and {_count(len(segment.lines) - _MOST_LINES, 'more line')}")
    details += map(launch_in_words, segment.launches)
    ops = textwrap.fill(", ".join(segment.ops), _WIDTH, initial_indent=head, subsequent_indent=indent)
    return [ops, *(indent + detail for detail in details)]


def _slowest_first(segments: Sequence[Segment]) -> list[str]:
    """Equal segments, as in equal layers, share a row."""
    groups: dict[object, list[tuple[int, float]]] = {}
    for number, segment in enumerate(segments):
        if segment.microseconds:
            key = segment.phase, tuple(segment.ops), segment.source, segment.bytes
            groups.setdefault(key, []).append((number, segment.microseconds))
    rows = []
    for members in groups.values():
        (number, first_time), total = members[0], sum(time for _, time in members)
        first = segments[number]
        to_mean = first_time * len(members) / total
        what = textwrap.shorten(f"{first.scheduler}: {', '.join(first.ops)}", 44)
        share = (first.bandwidth_share or 0) * to_mean
        traffic = f"{size_in_words(first.bytes * len(members)):>12}{share:11.0%}" if first.bytes else ""
        of_peak = f"{first.tensor_core_share * to_mean:.0%}" if first.tensor_core_share else ""
        rows.append((total, f"{total:10,.1f}{traffic:23}{of_peak:>14}{len(members):7}{number:9}  {what}"))
    header = f"{'µs':>10}{'moves':>12}{'bandwidth':>11}{'tensor cores':>14}{'times':>7}{'segment':>9}"
    return (
        ["", "Slowest first:", header, *(row for _, row in sorted(rows, key=lambda row: -row[0]))]
        if rows
        else []
    )


def as_text(segments: Sequence[Segment]) -> str:
    lines = [summary(segments)]
    has_backward = any(segment.phase == "backward" for segment in segments)
    for phase, entries in itertools.groupby(enumerate(segments), lambda entry: entry[1].phase):
        lines += [f"{phase.capitalize()}:"] if has_backward else []
        lines += [line for entry in entries for line in _entry(*entry)]
    return "\n".join(lines + _slowest_first(segments))

"""Rewrites the tables of docs/performance.md, and the README's chart, from the files in results/."""

import json
import re
import statistics
from collections.abc import Iterable
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parent.parent / "docs"
REPLAYING_INDUCTOR = "inductor:reduce-overhead"


def cases(name: str) -> dict[str, dict]:
    return json.loads((RESULTS / f"{name}.json").read_text())["cases"]


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(result: dict, key: str, digits: int) -> str:
    if "failed" in result:
        return "failed"
    return f"{result[key]:.{digits}f}" + ("" if result.get("correct", True) else " (wrong)")


def share(rows: Iterable[dict], backend: str) -> str:
    return f"{statistics.geometric_mean(row['copy_us'] / row[backend]['us'] for row in rows):.0%}"


def families() -> str:
    groups: dict[str, list[dict]] = {}
    for row in cases("kernels").values():
        groups.setdefault(row["family"], []).append(row)
    groups["**all**"] = list(cases("kernels").values())
    backends = ("eager", "inductor", "nvfuser")
    rows = ([name, str(len(group)), *(share(group, b) for b in backends)] for name, group in groups.items())
    return table(["Family", "Cases", "Eager", "Inductor", "nvfuser"], rows)


def kernel_times(name: str) -> str:
    results = cases(name)
    rows = [
        [
            case,
            f"{row['copy_us']:.0f}",
            *(figure(row[backend], "us", 0) for backend in ("inductor", "nvfuser")),
            share([row], "nvfuser"),
        ]
        for case, row in results.items()
    ]
    return table(["Case", "Copy, µs", "Inductor, µs", "nvfuser, µs", "Of copy speed"], rows)


def against_peers(name: str, peers: dict[str, str]) -> str:
    """`peers` maps back ends to their headings."""
    rows = (
        [
            case,
            f"{row['copy_us']:.1f}",
            *(f"{row[b]['us']:.1f}" if b in row else "" for b in (*peers, "nvfuser")),
        ]
        for case, row in cases(name).items()
    )
    return table(["Case, µs", "Copy", *peers.values(), "nvfuser"], rows)


def row_sweep() -> str:
    results = cases("row_sweep")
    labels = [name.removeprefix("sum_") for name in results if name.startswith("sum_")]
    patterns = ["sum_{}", "softmax_{}", "softmax_{}.train", "layer_norm_{}", "layer_norm_{}.train"]
    rows = ([label, *(share([results[p.format(label)]], "nvfuser") for p in patterns)] for label in labels)
    return table(["Row", "Sum", "Softmax", "with backward", "Layer norm", "with backward"], rows)


def speedup(row: dict) -> float:
    return min(row[mode]["ms"] for mode in ("inductor", REPLAYING_INDUCTOR)) / row["nvfuser"]["ms"]


def first_calls() -> str:
    keys, backends = ("first_call_s", "warm_call_s"), (REPLAYING_INDUCTOR, "nvfuser")
    rows = (
        [case, *(figure(row[b], key, 1) for key in keys for b in backends)]
        for case, row in cases("first_calls").items()
    )
    return table(["Case", "Inductor, cold", "nvfuser, cold", "Inductor, warm", "nvfuser, warm"], rows)


def steps(name: str) -> str:
    backends = ("inductor", REPLAYING_INDUCTOR, "nvfuser")
    rows = (
        [
            case,
            *(figure(row[b], "ms", 2) for b in backends),
            *(figure(row[b], "peak_mib", 0) for b in backends[1:]),
        ]
        for case, row in cases(name).items()
    )
    times = ["Inductor, ms", "reduce-overhead, ms", "nvfuser, ms"]
    return table(["Case", *times, "reduce-overhead, MiB", "nvfuser, MiB"], rows)


def chart() -> str:
    left, unit, pitch, top = 150, 200, 26, 40
    bars = sorted(((speedup(row), name) for name, row in cases("models").items()), reverse=True)
    bottom = top + pitch * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{bottom + 30}"',
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">Speed-up over Inductor\'s better mode, on an H100</text>',
    ]
    for number, (ratio, name) in enumerate(bars):
        y, width = top + pitch * number, round(unit * ratio)
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="19" fill="#3b7dd8"/>',
            f'<text x="{left + width + 6}" y="{y + 14}">{ratio:.2f}</text>',
        ]
    return "\n".join(
        [
            *parts,
            f'<path d="M{left + unit} {top - 5}V{bottom}" stroke="black" stroke-dasharray="3"/>',
            f'<text x="{left + unit}" y="{bottom + 16}" text-anchor="middle">Inductor</text>',
            "</svg>\n",
        ]
    )


def main() -> None:
    tables = {
        "families": families,
        "kernels": lambda: kernel_times("kernels"),
        "hard": lambda: kernel_times("hard"),
        "layers": lambda: kernel_times("layers"),
        "held out": lambda: kernel_times("held_out"),
        "awkward": lambda: kernel_times("awkward"),
        "ragged": lambda: kernel_times("ragged"),
        "irregular": lambda: against_peers("irregular", {"inductor": "Inductor"}),
        "cached": lambda: against_peers("cached", {"inductor": "Inductor"}),
        "skinny": lambda: against_peers(
            "skinny",
            {"eager": "Eager", "inductor": "Inductor", "inductor:max-autotune-no-cudagraphs": "max-autotune"},
        ),
        "tiled": lambda: against_peers(
            "tiled", {"inductor": "Inductor", "inductor:max-autotune-no-cudagraphs": "max-autotune"}
        ),
        "row sweep": row_sweep,
        "attention": lambda: against_peers("attention", {"inductor": "Inductor"}),
        "step": lambda: steps("models"),
        "first call": first_calls,
        "steps": lambda: steps("steps"),
    }
    page = DOCS / "performance.md"
    marked = re.compile(r"<!-- (.+) -->\n(?:\|.*\n)*")
    page.write_text(marked.sub(lambda mark: f"<!-- {mark[1]} -->\n{tables[mark[1]]()}\n", page.read_text()))
    (DOCS / "speedup.svg").write_text(chart())


if __name__ == "__main__":
    main()

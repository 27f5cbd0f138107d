"""Writes docs/ops.md from the JUnit report of a full OpInfo run.

Usage: op_table.py REPORT.xml "WHERE IT RAN"
"""

import collections
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

PAGE = Path(__file__).parents[1] / "docs/ops.md"

HEAD = """# Which ops fuse

PyTorch's OpInfo samples of every op, through the back end and against eager, on {where}.
This page is generated:

```sh
NVFUSER_TEST_OPINFO=all make test-python PYTEST_ARGS="tests/python/programs/test_opinfo.py --junitxml ops.xml"
.venv/bin/python scripts/op_table.py ops.xml "{where}"
```

A case is one op in float32, bfloat16 or int64. It has up to eight samples, every other one not contiguous,
and for elementwise ops the special values too. Floating-point cases include the backward pass.

| Outcome | Cases |
|---|---:|
{outcomes}

Of the cases that pass here or under `aot_eager`, {rate:.2%} pass here.
"""


@dataclass
class Case:
    op: str
    dtype: str
    outcome: str
    reason: str
    properties: dict[str, str]


def read_case(element):
    op, _, dtype = element.get("name").partition("[")[2].removesuffix("]").rpartition("-")
    properties = {each.get("name"): each.get("value") for each in element.iter("property")}
    for problem in (*element.iter("failure"), *element.iter("error"), *element.iter("skipped")):
        reason = problem.get("message").splitlines()[0]
        outcome = f"Left out: {reason}" if problem.get("type") == "pytest.skip" else "Fails"
        return Case(op, dtype, outcome, reason, properties)
    return Case(op, dtype, "Passes", "", properties)


def how_it_runs(cases, phase):
    """Whether any sample has a generated kernel, and what ATen computes."""
    generated = any(int(case.properties[f"{phase}_kernels"]) for case in cases)
    return generated, sorted({op for case in cases for op in case.properties[f"{phase}_aten"].split()})


def in_words(generated, aten):
    names = ", ".join(f"`{op}`" for op in aten)
    return (f"Generated, but for {names}" if generated else "ATen") if aten else "Generated"


def section(title, text, names):
    listed = " ".join(f"`{name}`" for name in names)
    return f"## {title}\n\n{text}\n\n{textwrap.fill(listed, 112, break_on_hyphens=False)}\n"


def op_sections(cases):
    by_op = collections.defaultdict(list)
    for case in cases:
        # Random ops ran with fallback_random, which says nothing of the default.
        if case.outcome == "Passes" and case.properties["draws"] == "False":
            by_op[case.op].append(case)
    whole, views, native, partial = [], [], [], []
    for op, own in sorted(by_op.items()):
        (generated, aten), (generated_backward, aten_backward) = (
            how_it_runs(own, x) for x in ("forward", "backward")
        )
        if not aten and not aten_backward:
            (whole if generated else views).append(op)
        elif aten and not generated:
            native.append(op)
        else:
            forward = in_words(generated, aten) if generated or aten else "A view"
            has_backward = generated_backward or aten_backward
            backward = in_words(generated_backward, aten_backward) if has_backward else ""
            partial.append(f"| `{op}` | {forward} | {backward} |")
    table = "\n".join(["| Op | Forward | Backward |", "|---|---|---|", *partial])
    return [
        section(
            "Generated",
            "Forward and backward. So are dropout, `rand`, `randn` and `multinomial` of one sample.",
            whole,
        ),
        section("Free", "Views, and ops that compute nothing on the device.", views),
        f"## Partly generated\n\nWhat ATen runs in at least one sample.\n\n{table}\n",
        section("Run by ATen", "Their backward passes may still hold generated kernels.", native),
    ]


def main(report, where):
    cases = [read_case(element) for element in ElementTree.parse(report).iter("testcase")]
    counts = collections.Counter(case.outcome for case in cases)
    outcomes = "\n".join(f"| {outcome} | {count} |" for outcome, count in counts.most_common())
    rate = counts["Passes"] / (counts["Passes"] + counts["Fails"])
    failures = sorted(
        f"| `{case.op}` | {case.dtype} | {case.reason} |" for case in cases if case.outcome == "Fails"
    )
    exceptions = "\n".join(["## Exceptions\n", "| Op | Type | Reason |", "|---|---|---|", *failures, ""])
    head = HEAD.format(where=where, outcomes=outcomes, rate=rate)
    PAGE.write_text("\n".join([head, *[exceptions] * bool(failures), *op_sections(cases)]))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

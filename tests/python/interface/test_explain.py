"""explain, stats and NVFUSER_DUMP."""

import re
import runpy
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.checkpoint import checkpoint

import nvfuser_backend
from nvfuser_backend import explain, stats
from nvfuser_backend._explain import timing
from support import DEVICE, compiled, counting, kernels, randint, randn, reporting


def three_steps(x, scale=2):
    return (x * scale).sin().cummax(-1).values.softmax(-1)


def test_segments_are_in_execution_order():
    before, middle, after = explain(three_steps, randn(4, 8), scale=3).segments

    assert (before.scheduler, before.ops) == ("PointWise", ["mul", "sin"])
    assert (middle.scheduler, middle.ops, middle.source) == ("ExprEval", ["cummax"], None)
    assert middle.reason == "it has no generated kernel"
    assert after.scheduler == "InnerPersistent"
    assert {"amax", "exp", "sum"} <= set(after.ops)
    assert "sin(" in before.source
    assert "sin(" not in after.source


def test_a_report_prints_each_segment_and_its_reason():
    lines = [" ".join(line.split()) for line in str(explain(three_steps, randn(4, 8), scale=3)).splitlines()]
    number = three_steps.__code__.co_firstlineno + 1
    assert lines[:3] == [
        "3 segments: 2 generated, 1 ExprEval",
        "0 PointWise mul, sin",
        f"test_explain.py:{number}: return (x * scale).sin().cummax(-1).values.softmax(-1)",
    ]
    assert re.fullmatch(r"1 block of \d+ threads, (\d+ registers, )?.*0 B shared", lines[3])
    assert lines[4:6] == ["1 ExprEval cummax", "(it has no generated kernel)"]


def test_segments_of_both_passes_name_the_users_lines():
    def step(x, weight):
        hidden = F.layer_norm(x, [64])
        (hidden @ weight).sigmoid().backward(x)

    report = explain(step, randn(8, 64).requires_grad_(), randn(64, 64))
    working = [segment for segment in report.segments if segment.reason != "a view needs no kernel"]
    norm, product = ["hidden"], ["(hidden"]
    assert [(s.phase, [line.split()[1] for line in s.lines]) for s in working] == [
        *(("forward", lines) for lines in (norm, product, product)),
        *(("backward", lines) for lines in (product, product, norm)),
    ]
    assert report.segments[0].lines[0].startswith(f"{__file__}:{step.__code__.co_firstlineno + 1}: ")
    assert [report.segments[number] for s in working for number in s.producers] == [
        working[i] for i in (0, 1, 3, 4)
    ]
    # The norm's saved mean is a view of a kernel's result, and that view computes no variance.
    assert {op for segment in report.segments if not segment.source for op in segment.ops} <= {
        "mm",
        "t",
        "view",
    }
    assert f"Backward:\n{report.segments.index(working[3]):4}" in str(report)


def test_launches_follow_the_sizes_of_the_call():
    doubled = compiled(lambda x: x * 2, dynamic=True)
    launches = []
    for length in (40960, 81920):
        with reporting() as report:
            doubled(randn(length))
        launches += report.segments[0].launches
    short, long = launches
    assert (long.kernel, long.blocks, long.threads) == ("PointWise_mul", 2 * short.blocks, short.threads)
    assert long.kernel in report.segments[0].source


@pytest.mark.skipif(torch.version.cuda is None, reason="needs NVRTC")
def test_registers_are_known_even_on_the_emulator():
    (launch,) = explain(torch.neg, randn(64)).segments[0].launches
    assert (launch.registers in range(8, 33), launch.local_bytes) == (True, 0)


@pytest.mark.parametrize(
    ("program", "elements"),
    [
        (lambda x, rows: x * x + x, 2 * 6400),
        (lambda x, rows: x[:10].sum(1), 640 + 10),
        (lambda x, rows: x[rows] + 1, 2 * 4 * 64 + 2 * 4),
        (lambda x, rows: x @ x[0], 6400 + 64 + 100),
        (lambda x, rows: x[0].expand(50, 64).cummax(-1).values, 64 + 50 * 64 * 3),
    ],
    ids=["repeated", "sliced", "gathered", "aten", "expanded"],
)
def test_bytes_count_each_element_that_is_touched_once(program, elements):
    report = explain(program, randn(100, 64), randint(100, 4))
    assert sum(segment.bytes for segment in report.segments) == 4 * elements


@pytest.fixture
def clock(monkeypatch):
    """Without a GPU, the host's time stands in, so that all but the reading itself is tested."""
    if DEVICE != "cuda":
        monkeypatch.setattr(timing, "_device_microseconds", lambda event: event.cpu_time_total)


@pytest.mark.usefixtures("clock")
def test_a_profile_times_each_segment_and_prints_the_slowest_first():
    def step(small, large):
        small.sin().sum().backward()
        return small.t(), large.cummax(-1).values, (large * 2).t()

    report = explain(step, randn(8, 8).requires_grad_(), randn(512, 512), profile=True)
    timed = [segment for segment in report.segments if segment.reason != "a view needs no kernel"]
    assert {segment.phase for segment in timed} == {"forward", "backward"}
    assert all(segment.microseconds > 0 and 0 < segment.bandwidth_share < 5 for segment in timed)
    assert all(segment.microseconds is None for segment in report.segments if segment not in timed)
    rows = [line.split() for line in str(report).partition("Slowest first:\n")[2].splitlines()[1:]]
    assert [report.segments[int(row[5])] for row in rows] == sorted(timed, key=lambda s: -s.microseconds)


@pytest.mark.usefixtures("clock")
@pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0), reason="needs a Hopper GPU"
)
@pytest.mark.parametrize("generated", [False, True])
def test_a_product_shows_its_share_of_the_tensor_cores(generated):
    x, w = randn(128, 64, dtype=torch.bfloat16), randn(64, 256, dtype=torch.bfloat16)
    report = explain(lambda: (x @ w, w.sin()), options={"generate_products": generated}, profile=True)
    product, sine = report.segments
    multiprocessors = torch.cuda.get_device_properties().multi_processor_count if DEVICE == "cuda" else 132
    at_peak = 2 * 128 * 64 * 256 / (989e6 * multiprocessors / 132)
    assert product.tensor_core_share == pytest.approx(at_peak / product.microseconds, rel=1e-3)
    assert sine.tensor_core_share is None and "tensor cores" in str(report)


def test_a_boundary_names_the_neighbour():
    def program(x):
        y = x.amax(-1, keepdim=True)
        return (x - y - y.cummax(0).values).sum(-1)

    first, _, last = explain(program, randn(8, 64)).segments[-3:]
    assert first.reason == "not merged with the segment of sum: another segment must run between them"
    assert last.reason.startswith("not merged with the segment of amax")


def test_a_profile_without_a_gpu_has_no_times_and_says_so(caplog):
    report = explain(three_steps, randn(4, 8, device="cpu"), options={"target": "emulator"}, profile=True)
    assert [segment.microseconds for segment in report.segments] == [None] * 3
    assert "no times" in caplog.text


def test_a_kernel_that_the_profiler_lists_twice_counts_once():
    def event(number, durations, *children):
        return SimpleNamespace(
            id=number, kernels=[SimpleNamespace(duration=x) for x in durations], cpu_children=children
        )

    overhead = event(1, [2, 3])
    assert timing._device_microseconds(event(1, [2, 3], overhead, event(2, [], event(3, [10])))) == 15


def test_a_profile_leaves_the_users_own_running():
    with (
        torch.profiler.profile(acc_events=True),
        pytest.raises(RuntimeError, match="inside another profiler"),
    ):
        explain(three_steps, randn(4, 8), profile=True)


def test_torchs_profiler_shows_kernels_under_their_names():
    program, x = compiled(three_steps), randn(4, 8)
    program(x)
    with torch.profiler.profile(acc_events=True) as profiler:
        program(x)
    names = {event.name for event in profiler.events()}
    assert {"nvfuser::PointWise_mul_sin", "aten::cummax"} <= names
    assert DEVICE != "cuda" or "PointWise_mul_sin" in names


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_a_page_is_whole_and_escapes_the_users_text(tmp_path):
    hostile = """# "><script>alert(1)</script><img src=x> & ünï"""
    program = tmp_path / '"><u>.py'
    program.write_text(f"def f(x):\n    return x.sin().cummax(-1)[0] * 2  {hostile}\n", encoding="utf-8")
    report = explain(runpy.run_path(str(program), run_name=__name__)["f"], randn(4, 8))
    report.save_html(tmp_path / "report.html")

    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert {"svg", "path", "table"} <= page.tags
    assert not {"script", "img", "link", "u"} & page.tags
    assert f"{program.name}:2: return x.sin().cummax(-1)[0] * 2  {hostile}" in page.text
    assert all(segment.source in page.text for segment in report.segments if segment.source)
    links = {value for name, value in page.attributes if name in ("href", "src")}
    assert links == {f"#{value}" for name, value in page.attributes if name == "id"}


def test_the_function_runs_once_for_each_report():
    x = randn(8).zero_()
    reports = [explain(lambda x: x.add_(1), x) for _ in range(2)]
    assert x.tolist() == [2] * 8
    assert [kernels(report) for report in reports] == [["PointWise"]] * 2


def test_a_report_spans_graph_breaks_and_the_backward_pass():
    def step(x):
        y = x.sin()
        torch._dynamo.graph_break()
        y.sum().backward()

    x = randn(8).requires_grad_()
    report = explain(step, x)
    torch.testing.assert_close(x.grad, x.cos())
    ops = [op for segment in report.segments for op in segment.ops]
    assert ops.index("sin") < ops.index("sum") < ops.index("cos")


def test_a_checkpointed_step_whose_tensors_are_globals():
    """As in a script. Dynamo sees no tensor in such a frame."""
    script = {"checkpoint": checkpoint, "model": nn.Tanh(), "x": randn(8).requires_grad_()}
    exec("def step(): checkpoint(model, x, use_reentrant=False).sum().backward()", script)
    report = explain(script["step"])
    assert [(s.phase, "tanh" in s.ops) for s in report.segments] == [("forward", True), ("backward", True)]


def test_checkpointed_attention_shows_in_both_passes_with_its_line():
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x).sin()

    x = randn(1, 2, 128, 64, dtype=torch.bfloat16).requires_grad_()
    report = explain(lambda x: checkpoint(attend, x, use_reentrant=False).sum().backward(), x)
    attention = [s for s in report.segments if s.ops[-1].startswith("_scaled_dot_product")]
    assert [segment.phase for segment in attention] == ["forward", "backward", "backward"]
    assert all("F.scaled_dot_product_attention" in "".join(segment.lines) for segment in attention)


def test_checkpointed_attention_that_is_generated():
    def attend(x):
        return flex_attention(x, x, x).sin()

    x = randn(1, 1, 32, 16)
    report = explain(lambda x: checkpoint(attend, x, use_reentrant=False), x)
    assert kernels(report) == ["Attention"]


def compiled_in_place(module):
    module.compile(backend="nvfuser", options={"target": "aten"})
    return module


@pytest.mark.parametrize(
    "wrap", [lambda module: module, compiled, compiled_in_place], ids=["plain", "compiled", "in place"]
)
def test_a_module(wrap):
    assert kernels(explain(wrap(nn.Softmax(-1)), randn(4, 8))) == ["InnerPersistent"]


def negate_twice(x):
    y = x.neg()
    torch._dynamo.graph_break()
    return y.neg()


def test_reports_neither_hit_nor_use_up_the_recompile_limit():
    for rank in range(1, torch._dynamo.config.recompile_limit + 3):
        report = explain(negate_twice, randn(*[2] * rank), options={"target": "aten"})
        assert [segment.ops for segment in report.segments] == [["neg"]] * 2
    x, mine = randn(8), torch.compile(negate_twice, backend="nvfuser")
    with reporting() as report:
        assert torch.equal(mine(x), x)
    assert kernels(report) == ["PointWise"] * 2
    explain(negate_twice, randn(9))
    with counting() as grown:
        mine(x)
    assert (grown["runtimes_built"], grown["kernel_launches"]) == (0, 2)


def test_a_function_that_another_back_end_compiled():
    assert kernels(explain(torch.compile(negate_twice, backend="eager"), randn(8))) == ["PointWise"] * 2


def test_a_module_that_was_compiled_in_place_takes_the_reports_options():
    class Negating(nn.Module):
        def forward(self, x):
            return negate_twice(x)

    assert kernels(explain(compiled_in_place(Negating()), randn(8))) == ["PointWise"] * 2


def test_an_empty_report_says_why(caplog):
    assert explain(lambda x: x.shape, randn(8)).segments == []
    assert "no graph" in caplog.text


def test_an_empty_report_does_not_empty_the_next():
    assert explain(lambda: None).segments == []
    assert kernels(explain(nn.Softmax(-1), randn(4, 8))) == ["InnerPersistent"]


def test_stats_are_a_snapshot():
    promised = {
        "runtimes_built",
        "kernels_compiled",
        "disk_cache_hits",
        "kernel_launches",
        "compiler_failures",
    }
    before = stats()
    compiled(three_steps)(randn(4, 8), 3)
    assert promised <= set(before)
    assert stats()["kernel_launches"] == before["kernel_launches"] + 2


def test_dump_prints_the_stages_that_it_names(monkeypatch, capsys):
    monkeypatch.setenv("NVFUSER_DUMP", "fx, cuda")
    compiled(three_steps)(randn(4, 8), 3)
    text = capsys.readouterr().err
    assert [line.split()[2] for line in text.splitlines() if line.startswith("=====")] == ["fx", "cuda"]
    assert "aten.cummax" in text
    assert "NVF_KERNEL" in text


def test_dump_refuses_an_unknown_stage(monkeypatch):
    monkeypatch.setenv("NVFUSER_DUMP", "ptx")
    with pytest.raises(RuntimeError, match=r"NVFUSER_DUMP names 'ptx'; the valid stages are fx, ir"):
        compiled(three_steps)(randn(4, 8))


def test_the_public_surface():
    public = {name for name in vars(nvfuser_backend) if not name.startswith("_")}
    assert public == {
        "FusionDefinition",
        "Launch",
        "Report",
        "Segment",
        "compute_tensor_descriptor",
        "explain",
        "stats",
    }

"""`autotune`: every alternative gives the planned step's results, and tuning disturbs nothing."""

import logging

import pytest
import torch
import torch.nn.functional as F

import nvfuser_backend
from nvfuser_backend._diagnostics import tuning
from nvfuser_backend._extension import _C
from nvfuser_backend._running import session
from support import (
    DEVICE,
    TINY,
    assert_same,
    check,
    compiled,
    counting,
    deterministic,
    needs_gpu,
    quarters,
    randint,
    randn,
)

OPTIONS = {"autotune": True} | ({} if DEVICE == "cuda" else TINY)


def restart(monkeypatch):
    """What is left then is what a new process finds on disk."""
    monkeypatch.setattr(session, "SESSION", _C.Session())


@pytest.fixture(autouse=True)
def reports(monkeypatch, tmp_path):
    """Those of this test, which starts with nothing tuned."""
    monkeypatch.setenv("NVFUSER_CACHE_DIR", str(tmp_path))
    restart(monkeypatch)
    found = []
    monkeypatch.setattr(session, "report_tuning", found.append)
    yield found
    assert [(each.name, each.flaw) for report in found for each in report.timings if each.flaw] == []


def names(report):
    return [timing.name for timing in report.timings]


def test_a_choice_is_made_once_and_kept_on_disk(reports, monkeypatch):
    x = randn(64, 200)
    first = check(lambda x: x.softmax(-1), x, kernels_are=["InnerPersistent"], options=OPTIONS)
    (report,) = reports
    assert len(set(names(report))) == len(names(report)) > 3

    torch._dynamo.reset()
    restart(monkeypatch)
    with counting() as growth:
        second = check(lambda x: x.softmax(-1), x, options=OPTIONS)
    assert (growth["segments_tuned"], growth["kernels_compiled"], growth["runtimes_built"]) == (0, 0, 1)
    assert first.segments[0].source == second.segments[0].source


def test_the_first_call_gives_the_bits_of_later_ones():
    function, x = compiled(lambda x: x.sum(0), **OPTIONS), randn(700, 24)
    first = function(x)
    with counting() as growth:
        assert torch.equal(first, function(x))
    assert growth["runtimes_built"] == growth["segments_tuned"] == 0


def test_updates_happen_once_and_draws_are_those_of_an_untuned_call(reports):
    def program(total, position, table):
        total += torch.rand_like(total)
        table[position] = total[:1]
        position += 1
        return total * 2

    def run(**options):
        torch.manual_seed(1)
        state = [torch.ones(8, device=DEVICE), randint(3, 1, low=2), torch.zeros(3, 1, device=DEVICE)]
        torch.manual_seed(2)
        return compiled(program, **options)(*state), state, torch.rand(3, device=DEVICE)

    assert_same(run(**OPTIONS), run(**OPTIONS | {"autotune": False}), rtol=0, atol=0)
    assert reports


def test_equal_layers_are_tuned_once(reports):
    def program(x, weight):
        for _ in range(3):
            x = F.conv1d(x, weight).relu()
        return x

    check(program, quarters(2, 4, 16), quarters(4, 4, 1), aten=["convolution"], options=OPTIONS)
    assert [(report.done, report.total) for report in reports] == [(1, 1)]


@pytest.mark.parametrize("rows", [2, 2048 if DEVICE == "cuda" else None])
def test_the_library_is_timed_beside_a_generated_product(rows, reports):
    if rows is None:
        pytest.skip("a large product takes the emulator minutes")

    def program(x, weight):
        return F.linear(x * 2, weight).relu()

    width = 1024 if DEVICE == "cuda" else 256
    x, weight = (quarters(n, width, dtype=torch.bfloat16) for n in (rows, width))
    assert_same(compiled(program, autotune=True)(x, weight), program(x, weight))
    products = [names(report) for report in reports if "mm" in report.ops]
    assert len(products) == 1
    assert "the library" in products[0]
    assert any("tiles of" in name for name in products[0])


@pytest.mark.parametrize("generate", [False, True])
def test_a_given_generate_products_is_not_overruled(generate, reports):
    x, weight = quarters(2, 64), quarters(64, 64)
    function = compiled(lambda x, weight: x @ weight, autotune=True, generate_products=generate)
    assert_same(function(x, weight), x @ weight)
    assert all(("the library" in names(report)) != generate for report in reports)


def test_deterministic_algorithms_tune_nothing(reports):
    with deterministic():
        check(lambda x: x.sum(0), quarters(70, 24), kernels_are=["Reduction"], options=OPTIONS)
    assert not reports


@needs_gpu
def test_a_call_inside_a_users_graph_leaves_tuning_for_later(reports):
    function, x = compiled(lambda x: x.sum(0), dynamic=True, autotune=True), quarters(70, 24)
    function(x)
    wider = quarters(70_000, 24)
    del reports[:]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function(wider)
    graph.replay()
    assert not reports
    assert_same(result, wider.sum(0))


def test_a_call_without_alternatives_shows_no_time(monkeypatch, caplog):
    monkeypatch.setattr(session, "report_tuning", tuning.report_tuning)
    with caplog.at_level(logging.INFO, logger=nvfuser_backend.__name__):
        compiled(lambda x: x @ x, generate_products=False, **OPTIONS)(randn(72, 72).bfloat16())
    assert "* not timed: the library" in caplog.text


def test_long_work_shows_its_progress(monkeypatch, caplog):
    monkeypatch.setattr(session, "report_tuning", tuning.report_tuning)
    monkeypatch.setattr(tuning, "_QUIET_SECONDS", 0)
    with caplog.at_level(logging.INFO, logger=nvfuser_backend.__name__):
        compiled(lambda x: (x.cummax(0).values + 1).cummax(0).values * 2, **OPTIONS)(randn(8))
    assert "nvfuser has tuned 2 of a graph's 2 kernels" in caplog.text
    assert "Tuned mul:\n" in caplog.text

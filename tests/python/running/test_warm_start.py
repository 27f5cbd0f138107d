"""A graph that has been traced once is found in AOTAutograd's cache, and only where that trace holds."""

import contextlib
import functools
import gc
import json
import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch._functorch import config as aot_config
from torch._inductor import config as inductor_config
from torch.compiler._cache import CacheArtifactManager
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import nvfuser_backend
from nvfuser_backend import _aten_compiler
from nvfuser_backend._caching import settings, stored_graph
from nvfuser_backend._running.program import Program
from nvfuser_backend._tracing import trace
from nvfuser_backend._tracing.rewrites.editing import redirect
from support import DEVICE, assert_same, check, compiled, deterministic, leaf, quarters, randn


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "torch"))
    with inductor_config.patch(fx_graph_cache=True), CacheArtifactManager.with_fresh_cache():
        yield lambda: sorted(tmp_path.glob("torch/aotautograd/*/*"))


@contextlib.contextmanager
def start(*expected):
    """As in a new process. `expected` is what becomes of its graphs: "hit", "miss", "saved" or "bypass"."""
    torch._dynamo.reset()
    counters["aot_autograd"].clear()
    yield
    counts = counters["aot_autograd"]
    found = [x for x in ("hit", "miss", "saved", "bypass") for _ in range(counts[f"autograd_cache_{x}"])]
    assert sorted(found) == sorted(expected)


def cold():
    return start("miss", "saved")


def warm():
    return start("hit")


def in_aten(program, dynamic=False, **options):
    """For tests that need no kernel."""
    return compiled(program, dynamic, target="aten", **options)


def normalise(x, weight):
    return F.layer_norm(x, x.shape[-1:], weight)


def updates_and_views(x, total):
    total.add_(x[0])
    doubled = x * torch.tensor([2.0], device=DEVICE)
    return doubled, doubled.T, x[1:]


def recomputes(x, weight):
    return checkpoint(torch.mul, x, weight, use_reentrant=False)


@pytest.mark.parametrize(
    ("program", "make", "dynamic"),
    [(normalise, leaf, False), (updates_and_views, quarters, True), (recomputes, leaf, True)],
)
def test_a_hit_gives_the_values_and_the_report_of_a_miss(program, make, dynamic):
    with cold():
        first = check(program, make(4, 8), make(8), dynamic=dynamic)
    with warm():
        second = check(program, make(6 if dynamic else 4, 8), make(8), dynamic=dynamic)
    for field in ("scheduler", "ops", "reason", "phase", "lines", "source"):
        assert [getattr(x, field) for x in second.segments] == [getattr(x, field) for x in first.segments]


def test_sizes_that_are_not_plainly_positive():
    def program(x):
        return x.chunk(2, 1)[1].sin()[1:].cos()

    for run, sizes in ((cold, (4, 7)), (warm, (5, 9))):
        with run():
            x = quarters(*sizes)
            assert_same(in_aten(program, dynamic=True)(x), program(x))


def test_an_optimizer_steps_its_own_parameters():
    for run in (cold, warm):
        weights = [torch.nn.Parameter(x.clone()) for x in [quarters(8)] * 2]
        weights[0].grad = weights[1].grad = quarters(8)
        ours, eager = (torch.optim.Adam([weight]) for weight in weights)
        with run():
            torch.compile(ours.step, backend="nvfuser", options={"target": "aten"})()
        eager.step()
        assert_same(*weights)


def test_no_input_is_kept():
    for run in (cold, warm):
        with run():
            function, x = in_aten(lambda x: x.sin()), leaf(4)
            function(x).sum().backward()
        reference = weakref.ref(x)
        del x
        gc.collect()
        assert reference() is None


def test_a_size_that_depends_on_data():
    def program(x):
        return x[x > 0] * 2

    for run in (cold, warm):
        with run(), torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            x = quarters(9)
            assert_same(in_aten(program)(x), program(x))


def test_a_report_has_the_lines_of_the_program_that_runs():
    for run, file in ((cold, "old.py"), (warm, "moved.py")):
        scope = {}
        exec(compile("def negate(x):\n    return -x", file, "exec"), scope)
        with run():
            (segment,) = nvfuser_backend.explain(scope["negate"], randn(8)).segments
        assert segment.lines[0].startswith(f"{file}:2")


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_hit_is_called_without_wrappers(monkeypatch, dynamic):
    monkeypatch.setattr(Program, "__call__", None)
    for run in (cold, warm):
        with run():
            x = randn(8)
            result = compiled(torch.neg, dynamic)(x)
        assert_same(result, -x)
        assert getattr(result, "_dynamo_weak_dynamic_indices", None) == ({0} if dynamic else None)


@pytest.mark.parametrize("collects", [True, False])
def test_the_collector_pauses_only_while_a_graph_is_read(monkeypatch, collects):
    states, reader = [], stored_graph.ValueReader
    monkeypatch.setattr(stored_graph, "ValueReader", lambda x: states.append(gc.isenabled()) or reader(x))
    (gc.enable if collects else gc.disable)()
    try:
        for run in (cold, warm):
            with run():
                in_aten(torch.neg)(randn(8))
        assert (states, gc.isenabled()) == ([False], collects)
    finally:
        gc.enable()


def test_the_graph_can_be_retained():
    for run in (cold, warm):
        with run():
            x = leaf(8)
            total = in_aten(lambda x: (x @ x.outer(x)).sin().sum())(x)
            first = torch.autograd.grad(total, x, retain_graph=True)
            assert_same(torch.autograd.grad(total, x), first)


def test_inputs_that_overlap_are_told_from_those_that_do_not(caplog):
    def program(a, b):
        a.add_(1)
        return a + b

    def call(function, shift):
        pool = torch.arange(16.0, device=DEVICE)
        return function(pool[:8], pool[shift : shift + 8]), pool

    for run, shift in ((cold, 8), (cold, 2), (warm, 2), (warm, 8)):
        with run():
            function = in_aten(program)
            assert_same(call(function, shift), call(program, shift))
    assert_same(call(function, 3), call(program, 3))
    assert "an input that it updates overlaps others" in caplog.text


def test_a_guard_that_tracing_adds_is_installed_on_a_hit(monkeypatch):
    def negate_if_even(x):
        return -x if guard_or_false(x.shape[0] % 2 == 0) else x + 0

    def rewrite(module):
        (call,) = module.graph.find_nodes(op="call_function", target=torch.neg)
        redirect(call, negate_if_even, call.args, {})

    negate_if_even.__module__ = trace.__name__
    monkeypatch.setattr(trace, negate_if_even.__name__, negate_if_even, raising=False)
    monkeypatch.setattr(trace, "replace_bincounts", rewrite)
    even, odd = randn(6), randn(7)
    with cold():
        in_aten(lambda x: torch.neg(x), dynamic=True)(randn(4))
    with start("hit", "miss", "saved"):
        function = in_aten(lambda x: torch.neg(x), dynamic=True)
        assert_same((function(even), function(odd)), (-even, odd))


def test_the_trace_that_finds_a_float_must_be_constant_is_not_repeated():
    def program(x, slope, scale):
        return F.leaky_relu(x, slope) * scale

    x = quarters(4)
    with start("miss", "miss", "saved"):
        in_aten(program, dynamic=True)(x, 0.5, 2.0)
    with start("hit"):
        assert_same(in_aten(program, dynamic=True)(x, 0.5, 3.0), program(x, 0.5, 3.0))
    with start("miss", "saved"):
        assert_same(in_aten(program, dynamic=True)(x, 0.25, 3.0), program(x, 0.25, 3.0))


def attend(q):
    return F.scaled_dot_product_attention(q, q, q)


def test_a_hit_is_guarded_on_the_attention_kernels():
    q = randn(1, 2, 4, 8)
    with cold():
        in_aten(attend)(q)
    with start("hit", "miss", "saved"):
        function = in_aten(attend)
        function(q)
        with sdpa_kernel(SDPBackend.MATH):
            assert_same(function(q), attend(q))


@contextlib.contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


def test_each_setting_has_an_entry_of_its_own(monkeypatch):
    x = quarters(4, 4)
    changes = [
        contextlib.nullcontext,
        lambda: torch.autocast(DEVICE, torch.bfloat16),
        lambda: torch.autocast(DEVICE, torch.float16),
        deterministic,
        lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
        lambda: setting(lambda on: setattr(torch.backends.cudnn, "enabled", on), False, True),
        lambda: aot_config.patch(activation_memory_budget=0.5),
        lambda: torch.compiler.config.patch(cache_key_tag="other"),
        torch.inference_mode,
    ]

    def program(x):
        return x * 2, torch.ones(2, device=DEVICE)

    for run in (cold, warm):
        for change in changes:
            with run(), change():
                assert_same(in_aten(program)(x), program(x))
    with cold():
        in_aten(program, fallback_random=True)(x)
    monkeypatch.setattr(settings, "OWN_CODE", "edited")
    with cold():
        in_aten(program)(x)


def test_an_edit_changes_the_digest_of_the_code(tmp_path):
    package = shutil.copytree(Path(settings.__file__).parent, tmp_path / "copy")
    before = settings._digest_of_sources(package)
    assert before == settings._digest_of_sources(Path(settings.__file__).parent)
    (package / "key.py").write_text((package / "key.py").read_text().replace("sha256", "sha512"))
    assert settings._digest_of_sources(package) != before


def test_constants_that_compare_equal_are_told_apart():
    x = torch.ones(2, dtype=torch.int64, device=DEVICE)
    for constant in (0, False, 0.0, -0.0):
        with cold():
            result = in_aten(lambda x: x * constant)(x)  # noqa: B023
            assert_same((result, result.signbit()), (x * constant, (x * constant).signbit()))


@torch.library.custom_op("warm_start::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)


@torch.compiler.allow_in_graph
def opaque(x):
    return x * 3


saving_products = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mul.Tensor])


@pytest.mark.parametrize(
    ("program", "wrap"),
    [
        (lambda x: triple(x), torch.clone),
        (lambda x: opaque(x), torch.clone),
        (lambda x: checkpoint(opaque, x, use_reentrant=False), torch.clone),
        (lambda x: checkpoint(torch.mul, x, 3, use_reentrant=False, context_fn=saving_products), torch.clone),
        (lambda x: x * 3, lambda x: TwoTensor(x, x.clone())),
    ],
)
def test_code_that_no_key_holds_is_not_cached(program, wrap, entries):
    x = wrap(quarters(4))
    with start("bypass"):
        assert_same(in_aten(program)(x), x * 3)
    assert entries() == []


def test_ordered_side_effects_are_not_cached(entries):
    def program(x):
        torch.ops.aten._print("traced")
        return x * 3

    with start("miss", "bypass"):
        in_aten(program)(randn(4))
    assert entries() == []


@pytest.mark.parametrize(
    "switch",
    [
        lambda: torch.compiler.config.patch(force_disable_caches=True),
        lambda: aot_config.patch(enable_autograd_cache=False),
        lambda: inductor_config.patch(fx_graph_cache=False),
    ],
)
@pytest.mark.filterwarnings("ignore:dynamo_pgo force disabled")
def test_pytorchs_switches_turn_it_off(switch, entries):
    with cold():
        in_aten(torch.neg)(randn(4))
    counters["aot_autograd"].clear()
    with switch():
        for size in (4, 5):
            torch._dynamo.reset()
            in_aten(torch.neg)(randn(size))
    assert (counters["aot_autograd"]["autograd_cache_hit"], len(entries())) == (0, 1)


@pytest.mark.parametrize("harm", ["cut", "changed", "foreign"])
def test_a_bad_entry_is_replaced(harm, entries, caplog):
    x = randn(4)
    with cold():
        in_aten(lambda x: x.sin())(x)
    (own,) = entries()
    if harm == "foreign":
        with cold():
            in_aten(lambda x: x.cos())(x)
        own.unlink()
        shutil.copy(*entries(), own.parent)
    else:
        content = own.read_bytes()
        own.write_bytes(content[:100] if harm == "cut" else content.replace(b"aten.sin", b"aten.cos"))
    for run in (cold, warm):
        with run():
            assert_same(in_aten(lambda x: x.sin())(x), x.sin())
    assert caplog.text == ""


def test_a_failure_to_translate_is_told_on_a_hit_too(monkeypatch, caplog):
    def fail(*_args):
        raise KeyError("out of order")

    monkeypatch.setattr(_aten_compiler, "translate", fail)
    for run in (cold, warm):
        caplog.clear()
        with run():
            x = randn(4)
            assert_same(compiled(torch.neg, strict=False)(x), -x)
        assert caplog.text.count("out of order") == 1


SAVING = """
import sys, torch
torch.set_num_threads(1)
{program}
open(sys.argv[1], "wb").write(torch.compiler.save_cache_artifacts()[0])
"""
RANK = """
import json, sys, torch
torch.set_num_threads(1)
torch.compiler.load_cache_artifacts(open(sys.argv[1], "rb").read())
{program}
counts = torch._dynamo.utils.counters["aot_autograd"]
assert "torch._inductor.ir" not in sys.modules, "a hit imported Inductor's compiler"
print(json.dumps([counts["autograd_cache_hit"], sys.modules["nvfuser_backend"].stats()["kernels_compiled"]]))
"""
PROGRAM = f"""
def program(x):
    return (x * 1.28125).tanh()
x = torch.linspace(-1, 1, 24, device="{DEVICE}", requires_grad=True)
results = torch.compile(program, backend="nvfuser")(x), program(x)
torch.testing.assert_close(*((y, torch.autograd.grad(y, x, x)) for y in results))
"""


def start_process(script, folder, artifacts):
    """With empty caches, and none of the settings that other tests leave behind."""
    caches = {name: str(folder / name) for name in ("NVFUSER_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}
    environment = os.environ | caches | {"TORCHINDUCTOR_FX_GRAPH_CACHE": "1"}
    return subprocess.Popen(
        [sys.executable, "-c", script, artifacts], env=environment, stdout=subprocess.PIPE
    )


def test_artifacts_carry_traces_and_kernels_to_ranks_that_share_empty_folders(tmp_path):
    artifacts = tmp_path / "artifacts"
    assert start_process(SAVING.format(program=PROGRAM), tmp_path / "here", artifacts).wait() == 0
    ranks = [start_process(RANK.format(program=PROGRAM), tmp_path / "there", artifacts) for _ in range(2)]
    assert [json.loads(rank.communicate()[0]) for rank in ranks] == [[1, 0], [1, 0]]

"""`aot_compile`, and the files that it saves."""

import io
import pickle
import platform
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from attention_checks import assert_near, operands, run
from nvfuser_backend import _saved_function
from nvfuser_backend._caching import stored_graph
from support import DEVICE, assert_same, aten_ops, compiled, deterministic, kernels, leaf, quarters, reporting

# Never write it again: it stands for the files that users have. A new version gets a sample of its own.
SAMPLE = Path(__file__).parent / "samples/saved_function_1.bin"


@pytest.fixture(autouse=True)
def ahead_of_time(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "torch"))
    with torch._dynamo.config.patch(enable_aot_compile=True):
        yield


@pytest.fixture
def saved(tmp_path):
    def save(program, *args, **options):
        compiled(program, **options).aot_compile((args, {})).save_compiled_function(tmp_path / "saved")
        return (tmp_path / "saved").read_bytes()

    return save


def loaded(data):
    return torch.compiler.load_compiled_function(io.BytesIO(data))


def test_training_at_other_sizes(saved, tmp_path):
    def program(x, weight):
        return (x * weight).tanh()

    function = loaded(saved(program, leaf(4, 8), leaf(8), dynamic=True))
    args, gradient = (leaf(6, 16), leaf(16)), quarters(6, 16)
    with reporting() as report:
        results = [(y, torch.autograd.grad(y, args, gradient)) for y in (function(*args), program(*args))]
    assert_same(*results)
    assert {segment.phase for segment in report.segments if segment.source} == {"forward", "backward"}
    assert list(tmp_path.glob("torch/aotautograd/*/*")) == []


def test_generated_attention_at_other_sizes(saved):
    def program(q, k, v):
        return (q @ k.mT).softmax(-1) @ v

    function = loaded(saved(program, *operands(1, 2, 2, 130, 260, 16, trains=False), dynamic=True))
    args = operands(1, 2, 2, 140, 250, 16, trains=False)
    with reporting() as report:
        result = function(*args)
    assert_near([result], [program(*args)], run(program, args, torch.float64))
    assert "Attention" in kernels(report)


def test_dynamic_outputs_are_marked(saved):
    function = loaded(saved(lambda x: x.sum(0), quarters(4, 8), dynamic=True))
    assert function(quarters(5, 7))._dynamo_weak_dynamic_indices == {0}


def test_a_loaded_function_can_be_saved_again(saved, tmp_path):
    x = quarters(4)
    loaded(saved(lambda x: -x, x, target="aten")).save_compiled_function(tmp_path / "again")
    assert_same(loaded((tmp_path / "again").read_bytes())(x), -x)


def test_outputs_that_are_views(saved):
    def program(x):
        doubled = x * 2
        return doubled, doubled.T, x[1:].view(-1)

    function, x = loaded(saved(program, leaf(4, 8), dynamic=True, target="aten")), leaf(5, 6)
    results = function(x)
    assert_same(results, program(x))
    assert (results[1]._base is results[0], results[2]._base is x) == (True, True)


def test_it_is_compiled_under_the_modes_of_the_call_and_not_of_the_loading(saved):
    x = quarters(4)
    with deterministic():
        data = saved(lambda x: x.new_empty(4), x)
    function = loaded(data)
    with deterministic(), reporting() as report:
        assert function(x).isnan().all()
    assert [segment.reason for segment in report.segments] == ["deterministic mode defines what it holds"]


def test_updated_inputs_may_not_overlap(saved):
    def program(a, b):
        return a.add_(1) + b

    pool = torch.zeros(8, device=DEVICE)
    with pytest.raises(RuntimeError, match="overlaps others"):
        saved(program, pool[:4], pool[2:6], target="aten")
    function = loaded(saved(program, quarters(4), quarters(4), target="aten"))
    assert function(pool[:4], pool[4:]).tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="overlaps others"):
        function(pool[:4], pool[2:6])
    assert pool.tolist() == [1] * 4 + [0] * 4


def test_a_graph_that_cannot_be_stored_says_why(saved):
    def program(x):
        torch.ops.aten._print("traced")
        return -x

    with pytest.raises(RuntimeError, match="ahead of time, since it has an op with ordered side effects"):
        saved(program, quarters(4), target="aten")


def test_a_later_version_is_refused(saved, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(_saved_function, "_VERSION", 2)
        data = saved(lambda x: -x, quarters(4), target="aten")
    with pytest.raises(RuntimeError, match="saved in version 2"):
        loaded(data)


def sample(x, steps, query, cache):
    """With a gradient, a dynamic size, a constant, an update, and an op of our own."""
    steps.add_(1)
    return x * x + torch.tensor([1.0, 2.0]), F.scaled_dot_product_attention(query, cache, cache)


def sample_inputs(rows):
    halves = (quarters(1, 2, length, 8, dtype=torch.bfloat16, device="cpu") for length in (1, 32))
    return quarters(rows, 2, device="cpu").requires_grad_(), torch.zeros(1), *halves


def open_sample():
    state = pickle.loads(SAMPLE.read_bytes())
    made_with = state["system_info"]
    if made_with.torch_version.partition("+")[0] != torch.__version__.partition("+")[0]:
        pytest.skip("the sample is for another PyTorch")
    if (made_with.python_version, made_with.torch_version) == (platform.python_version(), torch.__version__):
        return loaded(SAMPLE.read_bytes())
    # PyTorch refuses its own part, which has bytecode. Ours takes the inputs of Dynamo's graph.
    load, data = state["compiled_fn"]
    return lambda x, steps, *rest: load(data)(steps, len(x), x, *rest)


@pytest.mark.parametrize("has_the_op", [True, False])
def test_the_sample_of_version_1(has_the_op, monkeypatch):
    if not has_the_op:
        monkeypatch.setattr(stored_graph, "is_still_defined", lambda *_: False)
    x, steps, *rest = sample_inputs(5)
    with reporting() as report:
        result, attended = open_sample()(x, steps, *rest)
    expected = sample(x, torch.zeros(1), *rest)
    assert_same((result, steps), (expected[0], torch.ones(1)))
    torch.testing.assert_close(attended, expected[1], atol=0.02, rtol=0.02)
    assert_same(torch.autograd.grad(result, x, torch.ones(5, 2)), (2 * x,))
    assert "PointWise" in kernels(report)
    assert has_the_op or any("scaled_dot_product" in op for op in aten_ops(report))

"""Calls that are bound by the host replay a CUDA graph, and nothing else about them changes."""

import gc
import os
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from support import DEVICE, counting, needs_gpu, randn

pytestmark = needs_gpu

CALLS = 8


def stack(layers=6):
    blocks = [layer for _ in range(layers) for layer in (nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU())]
    return nn.Sequential(*blocks).cuda()


def graphed(program, **options):
    return torch.compile(program, backend="nvfuser", options={"cuda_graphs": True, **options}, fullgraph=True)


def assert_agrees(compiled, program, calls=CALLS):
    """On new inputs at new addresses, with all outputs kept to the end. Returns how many calls replayed."""
    inputs = [randn(4, 32) for _ in range(calls)]
    with torch.no_grad(), counting() as grown:
        results = [(compiled(x), torch.cuda.current_stream().synchronize())[0] for x in inputs]
        torch.testing.assert_close(results, [program(x) for x in inputs], atol=1e-4, rtol=1e-4)
    return grown["graph_replays"]


def test_a_host_bound_model_replays_with_no_flag_and_keeps_earlier_outputs():
    model = stack(24)
    # The decision rests on timings, which other work on the GPU can spoil; each compilation decides anew.
    for _ in range(20):
        torch.compiler.reset()
        if assert_agrees(torch.compile(model, backend="nvfuser"), model, calls=12) > 0:
            return
    pytest.fail("no graph was replayed")


def test_the_option_turns_graphs_off():
    model = stack()
    assert assert_agrees(graphed(model, cuda_graphs=False), model) == 0


def test_updated_and_replaced_parameters_are_seen():
    model = stack()
    compiled = graphed(model)
    assert assert_agrees(compiled, model) > 0
    with torch.no_grad():
        model[0].weight.mul_(2)
    assert assert_agrees(compiled, model) == CALLS
    model[3].weight = nn.Parameter(randn(32, 32) / 8)
    assert assert_agrees(compiled, model) > 0


def test_caches_are_updated_in_place_also_when_they_are_replaced():
    def step(cache, position, x):
        cache.index_copy_(0, position, x @ x.t() @ x)
        return cache.sum(0), cache[2:]

    compiled = graphed(step)
    for _ in range(2):
        cache, expected = torch.zeros(2, CALLS, 32, device=DEVICE)
        cache = cache.clone()
        with counting() as grown:
            for row in range(CALLS):
                arguments = torch.tensor([row], device=DEVICE), randn(1, 32)
                results = compiled(cache, *arguments)
                torch.testing.assert_close(results, step(expected, *arguments), atol=1e-3, rtol=1e-4)
                assert results[1].data_ptr() == cache[2:].data_ptr()
        assert grown["graph_replays"] > 0


def test_views_of_a_moving_input_are_views_of_the_callers_tensor():
    compiled = graphed(lambda x: (x.t()[1:], (x @ x).sin()))
    inputs = [randn(65)[1:].view(8, 8) for _ in range(CALLS)]
    with counting() as grown:
        for x in inputs:
            view, result = compiled(x)
            assert view.data_ptr() == x.t()[1:].data_ptr()
            torch.testing.assert_close(result, (x @ x).sin())
    assert grown["graph_replays"] > 0


def test_replays_draw_what_plain_runs_draw():
    def draws(program):
        torch.manual_seed(3)
        return [program(x) for _ in range(CALLS)]

    def noisy(x):
        return torch.rand_like(x) @ x + torch.randn_like(x)

    x = randn(16, 16)
    with counting() as grown:
        replayed = draws(graphed(noisy))
    torch.testing.assert_close(replayed, draws(graphed(noisy, cuda_graphs=False)), atol=0, rtol=0)
    assert grown["graph_replays"] > 0
    assert not torch.equal(replayed[-1], replayed[-2])


def test_training_replays_and_keeps_the_activations_of_unfinished_steps():
    gc.collect()  # Recording waits five steps for the gradients of other tests' models to die.
    model = stack()
    compiled = graphed(model)
    with counting() as grown:
        for _ in range(CALLS):
            inputs = randn(2, 4, 32)
            found, expected = (
                torch.autograd.grad(sum(f(x).square().mean() for x in inputs), list(model.parameters()))
                for f in (compiled, model)
            )
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    assert grown["graph_replays"] > CALLS


def test_threads_on_streams_of_their_own_share_graphs():
    model = stack()
    compiled = graphed(model)
    assert assert_agrees(compiled, model) > 0
    replays = []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            replays.append(assert_agrees(compiled, model, calls=40))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(replays) == len(threads)
    assert min(replays) > 0


@pytest.mark.parametrize(
    "program",
    [
        lambda x: torch.linalg.eigvalsh(x @ x.t()) + 1,
        lambda x: (x + 1).cpu().sum().cuda() * x,
    ],
    ids=["synchronises", "uses the host"],
)
def test_what_a_graph_cannot_repeat_runs_plainly(program):
    assert assert_agrees(graphed(program), program) == 0
    model = stack()
    assert assert_agrees(graphed(model), model) > 0


def test_atens_own_random_ops_run_plainly():
    compiled = graphed(lambda x: torch.rand_like(x) + x, fallback_random=True)
    x = torch.zeros(8, device=DEVICE)
    torch.manual_seed(0)
    results = [compiled(x) for _ in range(CALLS)]
    torch.manual_seed(0)
    torch.testing.assert_close(results, [torch.rand_like(x) for _ in range(CALLS)])


def test_a_custom_op_runs_at_every_call():
    seen = []

    @torch.library.custom_op("nvfuser_tests::note_call", mutates_args=())
    def note_call(x: torch.Tensor) -> torch.Tensor:
        seen.append(1)
        return x.clone()

    note_call.register_fake(torch.empty_like)
    compiled, x = graphed(lambda x: note_call(x + 1) * 2), randn(8)
    for _ in range(CALLS):
        compiled(x)
    assert len(seen) == CALLS


def test_a_changing_float_is_seen():
    compiled, x = graphed(lambda x, scale: (x @ x) * scale), randn(8, 8)
    for scale in [0.5, 1.5] + [2.5] * CALLS + [3.5]:
        torch.testing.assert_close(compiled(x, scale), (x @ x) * scale)


def test_the_users_own_graph_can_capture_a_call():
    model = stack()
    compiled, x = graphed(model), randn(4, 32)
    assert assert_agrees(compiled, model) > 0
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.graph(graph):
            y = compiled(x)
        x.copy_(randn(4, 32))
        graph.replay()
        torch.testing.assert_close(y, model(x), atol=1e-4, rtol=1e-4)


def test_a_graph_serves_only_the_library_flags_that_it_was_recorded_with(monkeypatch):
    def program(x, filters):
        return F.conv2d(x * 2, filters, padding=1) + 1

    args = [
        randn(*shape).contiguous(memory_format=torch.channels_last)
        for shape in [(2, 64, 16, 16), (64, 64, 3, 3)]
    ]
    compiled, exact = graphed(program), program(*(x.double() for x in args))
    for tf32 in (True, False, True):
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", tf32)
        with counting() as grown:
            errors = [(compiled(*args) - exact).norm() / exact.norm() for _ in range(CALLS)]
        assert [error.item() > 2e-5 for error in errors] == [tf32] * CALLS
        assert grown["graph_replays"] > 0


def test_a_graph_outlives_the_thread_that_recorded_it():
    def program(q, filters):
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.conv2d(F.scaled_dot_product_attention(q, q, q), filters) @ q[0, 0].t()

    compiled, args = (
        graphed(program),
        [randn(*s, dtype=torch.float16) for s in [(2, 8, 32, 64), (8, 8, 1, 1)]],
    )
    with counting() as grown:
        thread = threading.Thread(target=lambda: [compiled(*args) for _ in range(CALLS)])
        thread.start()
        thread.join()
    assert grown["graphs_captured"] == 1
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    with counting() as grown:
        torch.testing.assert_close(compiled(*args), program(*args))
    assert grown["graph_replays"] == 1


def test_a_replay_does_not_write_to_a_lazy_clone():
    compiled, x = graphed(lambda x: x.add_(1)), torch.zeros(8, device=DEVICE)
    for _ in range(CALLS):
        compiled(x)
    earlier = x._lazy_clone()
    compiled(x)
    assert (earlier[0].item(), x[0].item()) == (CALLS, CALLS + 1)


def test_a_pool_of_the_users_never_holds_a_graphs_memory():
    model = stack()
    compiled = graphed(model)
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        assert_agrees(compiled, model)
        held = [torch.zeros(4, 32, device=DEVICE) for _ in range(64)]
        assert_agrees(compiled, model)
    assert not any(x.any() for x in held), pool


PLUGGED_IN = """
#include <dlfcn.h>
#include <stddef.h>
static void* runtime(const char* name) { return dlsym(dlopen(RUNTIME, RTLD_LAZY), name); }
void* take(size_t n) { void* p = 0; ((int (*)(void**, size_t))runtime("cudaMalloc"))(&p, n); return p; }
void give(void* p) { ((int (*)(void*))runtime("cudaFree"))(p); }
"""
UNDER_AN_ALLOCATOR = """
import sys, torch, nvfuser_backend
if sys.argv[1:]:
    torch.cuda.change_current_allocator(torch.cuda.CUDAPluggableAllocator(sys.argv[1], "take", "give"))
model = torch.nn.Sequential(*[m for _ in range(4) for m in (torch.nn.Linear(8, 8), torch.nn.GELU())]).cuda()
compiled = torch.compile(model, backend="nvfuser", mode="reduce-overhead")
for x in torch.randn(10, 4, 8, device="cuda"):
    torch.testing.assert_close(compiled(x), model(x))
print(*(nvfuser_backend.stats()[name] > 0 for name in ("kernel_launches", "graph_replays")))
"""


@pytest.mark.parametrize(
    ("setting", "replays"),
    [
        ({"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}, True),
        ({"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}, False),
        ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, False),
        ({}, False),
    ],
    ids=["expandable", "asynchronous", "uncached", "plugged in"],
)
def test_any_allocator_works(setting, replays, tmp_path):
    library = [] if setting else [tmp_path / "allocator.so"]
    if library:
        runtime = f'-DRUNTIME="libcudart.so.{torch.version.cuda.split(".")[0]}"'
        command = ["cc", "-shared", "-fPIC", "-xc", "-", runtime, "-o", *library]
        subprocess.run(command, input=PLUGGED_IN, text=True, check=True)
    done = subprocess.run(
        [sys.executable, "-c", UNDER_AN_ALLOCATOR, *library],
        env=os.environ | setting,
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == ["True", str(replays)], done.stderr

"""Threads, processes that share a cache, a damaged cache, a lack of memory, and hostile names."""

import json
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from nvfuser_backend import FusionDefinition, explain
from support import DEVICE, assert_same, compiled, counting, quarters, randn

WORKERS = 8


def in_threads(work):
    start = threading.Barrier(WORKERS)

    def together(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(together, range(WORKERS)))


def test_threads_share_a_compiled_function_while_signatures_change():
    def program(x, weight):
        return ((x * 2) @ weight).amax(1), x.sum(0)

    # Without fullgraph, whose process-wide state in Dynamo is not safe from threads.
    shared, weight = torch.compile(program, backend="nvfuser", dynamic=True), quarters(20, 6)
    # More signatures than are cached, and alignments that need runtimes of their own.
    inputs = [quarters(rows * 20 + 3)[rows % 4 :][: rows * 20].view(rows, 20) for rows in range(7, 107)]
    inputs = [x.detach() for x in inputs]
    with counting() as grown:
        shared(inputs[1], weight)  # While one thread traces, PyTorch refuses compiled calls in all others.
        results = in_threads(
            lambda first: [shared(x, weight) for x in inputs[first * 9 :] + inputs[: first * 9]]
        )
    expected = [program(x, weight) for x in inputs]
    for first, result in enumerate(results):
        assert_same(result, expected[first * 9 :] + expected[: first * 9])
    assert grown["runtimes_built"] >= 3
    assert grown["kernel_launches"] >= 2 * WORKERS * len(inputs)


def test_threads_that_need_one_runtime_build_it_once():
    fd, x = FusionDefinition(), quarters(33, 8)
    fd.add_output(fd.ops.sum(fd.define_tensor([-1, -1]), 1))
    fd.execute([x[:0]])
    with counting() as grown:
        assert_same(in_threads(lambda _: fd.execute([x])), [[x.sum(1)]] * WORKERS)
    assert grown["runtimes_built"] == 1


# Forked from one parent, so that the imports are paid for once. Each line of input starts so many processes.
PROCESSES = f"""
import json, os, sys, torch, nvfuser_backend

def work():
    fd, x = nvfuser_backend.FusionDefinition(), torch.arange(24.0, device="{DEVICE}").view(4, 6)
    rows = fd.define_tensor([4, 6], contiguity=True)
    fd.add_output(fd.ops.sum(rows, 1))
    fd.add_output(fd.ops.cumsum(rows, 0))
    torch.testing.assert_close(fd.execute([x]), [x.sum(1), x.cumsum(0)])
    return nvfuser_backend.stats()

for line in sys.stdin:
    with torch.multiprocessing.get_context("fork").Pool(int(line), maxtasksperchild=1) as pool:
        counts = [result.get() for result in [pool.apply_async(work) for _ in range(int(line))]]
    print(json.dumps([[each["kernels_compiled"], each["disk_cache_hits"]] for each in counts]), flush=True)
"""


def test_processes_share_a_cache_and_survive_its_damage(tmp_path):
    environment = os.environ | {"NVFUSER_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROCESSES], env=environment, **pipes) as parent:

        def compiled_and_loaded(processes):
            print(processes, file=parent.stdin, flush=True)
            return json.loads(parent.stdout.readline())

        assert [sum(counts) for counts in compiled_and_loaded(WORKERS)] == [2] * WORKERS
        first, second = (tmp_path / "kernels").iterdir()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (first.parent, first)] == [0o700, 0o600]
        assert compiled_and_loaded(WORKERS) == [[0, 2]] * WORKERS

        whole = first.read_bytes()
        flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
        for damaged in (whole[: len(whole) // 2], flipped, second.read_bytes()):
            first.write_bytes(damaged)
            assert compiled_and_loaded(1) == [[1, 1]]
        assert compiled_and_loaded(1) == [[0, 2]]

        first.parent.rename(tmp_path / "elsewhere")
        first.parent.touch()  # Unlike permissions, this stops root too.
        assert compiled_and_loaded(1) == [[2, 0]]


@pytest.mark.parametrize("product", [torch.mul, torch.mm], ids=["kernel", "aten"])
def test_a_lack_of_memory_is_torchs_own_error_and_the_next_call_works(product):
    def program(x):
        return product(x.view(-1, 1), (x + 1).view(1, -1))

    def error_of(function):
        with pytest.raises(RuntimeError, match=r"out of memory|allocate memory") as error:
            function(torch.zeros(2**24, device=DEVICE))  # The result would be a pebibyte.
        return error.type

    fused, x = compiled(program, dynamic=True, strict=False), quarters(8)
    with counting() as grown:
        assert_same(fused(x), program(x))
        assert error_of(fused) is error_of(program)
        assert_same(fused(x), program(x))
    assert grown["compiler_failures"] == 0


def test_no_name_of_the_users_reaches_a_kernel():
    @torch.library.custom_op("marker::marker_op", mutates_args=())
    def marker_op(marker_x: torch.Tensor) -> torch.Tensor:
        return marker_x + 1

    marker_op.register_fake(torch.empty_like)
    name = 'marker"); */ $(touch marker) `marker`\n#error marker'
    marker_layers = torch.nn.ModuleDict({name: torch.nn.LayerNorm(8)}).to(DEVICE)

    def marker_function(marker_inputs):
        return marker_op(marker_layers[name](marker_inputs[name])).sin()

    with torch.no_grad():
        report = explain(marker_function, {name: randn(4, 8)})
    assert [segment.source and "marker" in segment.source for segment in report.segments] == [
        False,
        None,
        False,
    ]

"""What is built once, and what is shared."""

import json
import os
import subprocess
import sys

import torch
from torch import nn

from dynamic_sizes import TransformerBlock
from support import DEVICE, assert_same, compiled, counting, kernels, randn, reporting


def loaded(grown):
    """Kernels that were new to this process, whether or not the disk had them."""
    return grown["kernels_compiled"] + grown["disk_cache_hits"]


def test_a_second_call_builds_and_compiles_nothing():
    program = compiled(lambda x: (x * 1.0625).softmax(-1), cuda_graphs=False)
    with counting() as first:
        program(randn(4, 24))
    with counting() as second:
        x = randn(4, 24)
        assert_same(program(x), (x * 1.0625).softmax(-1))

    assert (first["runtimes_built"], loaded(first), first["kernel_launches"]) == (1, 1, 1)
    assert {name: count for name, count in second.items() if count} == {"kernel_launches": 1}


@torch.no_grad()
def test_twelve_equal_layers_compile_as_many_kernels_as_two():
    def run(layers):
        torch._dynamo.reset()
        model = nn.Sequential(*(TransformerBlock(24, 3) for _ in range(layers))).to(DEVICE)
        x = randn(2, 5, 24)
        with counting() as grown, reporting() as report:
            assert_same(compiled(model)(x), model(x))
        return loaded(grown), len(kernels(report))

    (new_in_two, launched_by_two), (new_in_twelve, launched_by_twelve) = run(2), run(12)
    assert 0 < new_in_two <= launched_by_two < launched_by_twelve
    assert new_in_twelve == 0


def test_another_alignment_gets_a_runtime_of_its_own_and_the_first_is_kept():
    program, pool, built = compiled(lambda x: x + 1), randn(80), []
    for offset in (0, 1, 4, 5, 0):
        x = pool[offset : offset + 64]
        with counting() as grown:
            assert_same(program(x), x + 1)
        built.append(grown["runtimes_built"])
    assert built == [1, 1, 0, 0, 0]


def test_another_process_finds_the_kernel_on_disk(tmp_path):
    script = (
        "import json, sys, torch\n"
        f"result = torch.compile(torch.neg, backend='nvfuser')(torch.ones(8, device='{DEVICE}'))\n"
        "assert result.sum() == -8\n"
        "print(json.dumps(sys.modules['nvfuser_backend'].stats()))"
    )
    environment = os.environ | {"NVFUSER_CACHE_DIR": str(tmp_path)}
    cold, warm = (
        json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment)) for _ in "12"
    )
    assert (cold["kernels_compiled"], cold["disk_cache_hits"]) == (1, 0)
    assert (warm["kernels_compiled"], warm["disk_cache_hits"]) == (0, 1)

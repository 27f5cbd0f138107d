"""torch.distributed: two ranks over gloo on the emulator, and one over NCCL on a GPU."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import DEVICE, aten_ops, kernels, needs_gpu

ROOT = Path(__file__).parents[3]
COLLECTIVES = re.compile("all_reduce|all_gather|reduce_scatter|broadcast")


def run_python(device, *arguments):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    if device == "cpu":
        environment |= {"CUDA_VISIBLE_DEVICES": "", "NVFUSER_TARGET": "emulator"}
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    return process.stdout


def reports_of(ranks, scenario, graphs):
    """Each rank's report, once its values are known to be eager's."""
    reports = []
    for seen in ranks:
        result, expected, report, graphs_compiled, layout_mismatches = seen[scenario]
        torch.testing.assert_close(result, expected)
        assert graphs_compiled == graphs
        assert layout_mismatches == 0, "a copy of a collective's result may be made before it arrives"
        reports.append(report)
    return reports


def collectives(report):
    return [op for op in aten_ops(report) if COLLECTIVES.match(op)]


def assert_layers_train_in_kernels(ranks, scenario, graphs, collectives_are=()):
    for report in reports_of(ranks, scenario, graphs):
        # Two layers, two passes, three steps. A wide layer's product shares its kernel.
        assert len(kernels(report)) == 4 * 3, report
        assert set(kernels(report)) <= {"PointWise", "SkinnyProduct"}, report
        assert collectives(report) == list(collectives_are), report
        assert set(aten_ops(report)) <= {"mm", "wait_tensor", *collectives_are}, report
    for seen in ranks[1:]:
        torch.testing.assert_close(seen[scenario][0]["weights"], ranks[0][scenario][0]["weights"])


# One test, so that the processes start once however the tests are dealt to workers.
@pytest.mark.parametrize(
    ("device", "world_size"),
    [pytest.param("cpu", 2, id="gloo"), pytest.param("cuda", 1, id="nccl", marks=needs_gpu)],
)
def test_ranks_agree_with_eager_and_stay_in_step(device, world_size, tmp_path, subtests):
    run_python(device, ROOT / "tests/python/helpers/distributed_ranks.py", device, world_size, tmp_path)
    ranks = [torch.load(tmp_path / f"{rank}.pt", weights_only=False) for rank in range(world_size)]

    with subtests.test("DDP, with a graph for each bucket"):
        assert_layers_train_in_kernels(ranks, "ddp", graphs=2)

    with subtests.test("FSDP2, with a graph for each sharded layer"):
        assert_layers_train_in_kernels(ranks, "fsdp2", graphs=2)

    with subtests.test("tensor parallelism"):
        sums = ["all_reduce"] * 3 if world_size > 1 else []  # DTensor sends nothing in a mesh of one.
        assert_layers_train_in_kernels(ranks, "tensor_parallel", graphs=1, collectives_are=sums)

    with subtests.test("collectives keep the program's order"):
        order = ["all_reduce", "all_reduce", "all_gather_into_tensor", "reduce_scatter_tensor"]
        for report in reports_of(ranks, "independent_collectives", graphs=1):
            assert collectives(report) == order * 6, report
            assert set(aten_ops(report)) == {*order, "wait_tensor", "cummax"}, report

    with subtests.test("collectives are never merged or dropped"):
        for report in reports_of(ranks, "repeated_and_unused_collectives", graphs=2):
            assert collectives(report) == ["all_reduce"] * 4 * 2, report
            assert set(aten_ops(report)) == {"all_reduce", "wait_tensor"}, report

    with subtests.test("collectives of permuted tensors"):
        for report in reports_of(ranks, "collectives_of_permuted_tensors", graphs=1):
            assert collectives(report) == ["all_reduce", "broadcast", "all_reduce_coalesced"], report
            assert all(COLLECTIVES.match(op) or op.startswith("wait_") for op in aten_ops(report)), report


def test_the_torchrun_example():
    try:
        torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    except torch.distributed.DistStoreError as error:
        if "built without libuv" not in str(error):
            raise
        pytest.skip("torchrun does not start in a PyTorch built without libuv")
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    world_size = 1 if DEVICE == "cuda" else 2
    launcher = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", free_port]
    output = run_python(DEVICE, *launcher, "--nproc-per-node", world_size, ROOT / "examples/torchrun_ddp.py")

    first, _, last = map(float, re.findall(r"loss (\d+\.\d+)", output))
    assert last < first / 4
    assert len(re.findall(r"has the first rank's weights, after [1-9]\d* generated", output)) == world_size

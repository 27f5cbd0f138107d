"""The ranks that test_distributed.py starts: `distributed_ranks.py DEVICE WORLD_SIZE FOLDER`.

Each runs every scenario eagerly and compiled, and saves what it saw as FOLDER/RANK.pt.
"""

import datetime
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from support import counting, reporting


class Layer(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)

    def forward(self, x):
        return self.linear(x).tanh()


class Mlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = Layer(8, width), Layer(width, width)

    def forward(self, x):
        return self.down(self.up(x))


def mlp(mesh, width=8):
    torch.manual_seed(0)
    return Mlp(width).to(mesh.device_type)


def train(model, forward, mesh, data_seed):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    torch.manual_seed(data_seed)
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(torch.randn(4, 8, device=mesh.device_type)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    weights = [w.full_tensor() if isinstance(w, DTensor) else w for w in model.parameters()]
    return {"losses": losses, "weights": [w.detach() for w in weights]}


def ddp(mesh, prepare):
    # The second weight fills the smallest bucket that Dynamo allows, so the graph is split there.
    model = DistributedDataParallel(mlp(mesh, width=512), bucket_cap_mb=1)
    return train(model, prepare(model), mesh, data_seed=mesh.get_rank())


def fsdp2(mesh, prepare):
    model = mlp(mesh)
    for module in (model.up, model.down, model):
        fully_shard(module, mesh=mesh)
    return train(model, prepare(model), mesh, data_seed=mesh.get_rank())


def tensor_parallel(mesh, prepare):
    plan = {"up.linear": ColwiseParallel(), "down.linear": RowwiseParallel()}
    model = parallelize_module(mlp(mesh), mesh, plan)
    return train(model, prepare(model, fullgraph=True), mesh, data_seed=0)


def independent_collectives(mesh, prepare):
    """No data orders them, and the ranks feed and read them in opposite orders."""
    first = mesh.get_rank() == 0

    def program(x):
        a, b = ((x + 1).cummax(-1).values, x) if first else (x, (x + 1).cummax(-1).values)
        summed = collectives.all_reduce(a, "sum", mesh)
        largest = collectives.all_reduce(b, "max", mesh)
        gathered = collectives.all_gather_tensor(x, 0, mesh)
        scattered = collectives.reduce_scatter_tensor(x, "sum", 0, mesh)
        results = [summed, largest, gathered, scattered]
        return [y + 1 for y in (results if first else reversed(results))]

    function = prepare(program, fullgraph=True)
    return [function(numbers(mesh) * call) for call in range(6)]  # Enough for a CUDA graph.


def repeated_and_unused_collectives(mesh, prepare):
    """Each is redundant on the first rank only, whose peer would wait for it in vain."""
    first = mesh.get_rank() == 0

    def program(x):
        once = collectives.all_reduce(x, "sum", mesh)
        again = collectives.all_reduce(x if first else x + 1, "sum", mesh)
        unused = collectives.all_reduce(x + 2, "sum", mesh)
        total = x + 1
        dist.all_reduce(total)
        return once + again + total + (0 if first else unused)

    function = prepare(program, fullgraph=True)
    return [function(numbers(mesh).requires_grad_(trains)).detach() for trains in (False, True)]


def collectives_of_permuted_tensors(mesh, prepare):
    def program(x):
        columns = x.view(2, 4).t()
        results = [
            collectives.all_reduce(columns, "sum", mesh),
            collectives.broadcast(columns, mesh.size() - 1, mesh),
            *collectives.all_reduce_coalesced([columns], "sum", mesh),
        ]
        return [y + 1 for y in results]

    return prepare(program, fullgraph=True)(numbers(mesh))


def numbers(mesh):
    return torch.arange(8.0, device=mesh.device_type) * (-2) ** mesh.get_rank()


SCENARIOS = [
    ddp,
    fsdp2,
    tensor_parallel,
    independent_collectives,
    repeated_and_unused_collectives,
    collectives_of_permuted_tensors,
]


def run_rank(rank, device, world_size, folder):
    torch.set_num_threads(1)
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        store=dist.FileStore(str(folder / "store"), world_size),
        rank=rank,
        world_size=world_size,
        timeout=datetime.timedelta(minutes=3),
    )
    mesh, seen = init_device_mesh(device, (world_size,)), {}
    for scenario in SCENARIOS:
        torch._dynamo.reset()
        counters.clear()
        expected = scenario(mesh, lambda function, **_: function)
        with reporting() as report, counting() as grown:
            result = scenario(mesh, lambda function, **how: torch.compile(function, backend="nvfuser", **how))
        graphs = counters["aot_autograd"]["total"]
        seen[scenario.__name__] = result, expected, report, graphs, grown["layout_mismatches"]
    torch.save(seen, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    device, world_size, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    if world_size == 1:
        run_rank(0, device, 1, folder)
    else:  # Forked, so that the imports are paid for once.
        torch.multiprocessing.start_processes(
            run_rank, (device, world_size, folder), world_size, start_method="fork"
        )

"""GPU time of fused programs under each back end, beside a copy that moves as many bytes.

python kernels.py --backends inductor,nvfuser -k layer_norm --json out.json
"""

import argparse
import importlib
import json
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from common import as_accurate, cell, compile_with, same_layout, summarize

DEVICE = "cuda"
HOST_HEAD_START_CYCLES = 8_000_000  # About 4 ms: every launch is queued before the first runs.
LONGEST_HEAD_START_CYCLES = 4 * HOST_HEAD_START_CYCLES  # No head start suits a step that synchronises.


def gpu_microseconds(step: Callable[[], object], repeats: int = 15) -> float:
    """Median time between two events around `step`, with a cold L2 and no host time in it."""
    evict = torch.ones(32 << 20, device=DEVICE)
    times, head_start = [], HOST_HEAD_START_CYCLES
    while len(times) < repeats:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(head_start)
        evict.sum()
        start.record()
        step()
        end.record()
        gpu_caught_up = start.query()
        end.synchronize()
        if gpu_caught_up and head_start < LONGEST_HEAD_START_CYCLES:
            head_start *= 2
        else:
            times.append(start.elapsed_time(end) * 1e3)
    return statistics.median(times)


def copy_microseconds(traffic: int) -> float:
    source = torch.randint(255, (traffic // 512 * 256,), dtype=torch.uint8, device=DEVICE)
    target = torch.empty_like(source)
    return gpu_microseconds(lambda: target.copy_(source))


def make_step(program: Callable, inputs: list[Tensor], grads: list[Tensor]) -> Callable[[], list[Tensor]]:
    """One call of the program; with `grads`, its backward too. Returns all that it computed."""
    leaves = [x.detach().requires_grad_(bool(grads) and x.is_floating_point()) for x in inputs]
    wanted = [x for x in leaves if x.requires_grad]

    def step() -> list[Tensor]:
        outputs = tree_leaves(program(*leaves))
        if grads:
            found = torch.autograd.grad(outputs, wanted, grads, allow_unused=True)
            outputs += [g for g in found if g is not None]
        return outputs

    return step


def upcast(tensors: list[Tensor]) -> list[Tensor]:
    return [x.float() if x.is_floating_point() else x for x in tensors]


def poison_free_memory(size: int) -> None:
    """An element that a kernel forgets to write then reads as NaN, not as an earlier right answer."""
    torch.cuda.empty_cache()
    torch.full((size,), 255, dtype=torch.uint8, device=DEVICE)


def is_right(case, results: list[Tensor], eager: list[Tensor], exact: list[Tensor], outputs: int) -> bool:
    if [(x.shape, x.dtype) for x in results] != [(x.shape, x.dtype) for x in eager]:
        return False
    if not all(map(same_layout, results[:outputs], eager)):  # Gradients may have any layout.
        return False
    if case.random:
        return all(bool(x.isfinite().all()) for x in results)
    return all(map(as_accurate, results, eager, exact))


def measure(case, backends: list[str]) -> dict:
    with torch.device(DEVICE):
        inputs = case.inputs()
    program = case.wrap(case.program)
    grads = [torch.randn_like(y) for y in tree_leaves(program(*inputs))] if case.train else []
    eager = make_step(program, inputs, grads)()
    exact = make_step(program, upcast(inputs), upcast(grads))()
    read_again = inputs if case.train and not case.linear else []
    traffic = sum(x.nbytes for x in inputs + grads + read_again + eager)
    traffic -= case.train * case.spared * inputs[0].nbytes
    row = {"family": case.family, "bytes": traffic, "copy_us": copy_microseconds(traffic)}
    for backend in backends:
        torch._dynamo.reset()
        compiled = compile_with(case.program, backend, fullgraph=True, dynamic=False)
        step = make_step(case.wrap(compiled), inputs, grads)
        try:
            begin = time.perf_counter()
            step()
            first_call = time.perf_counter() - begin
            poison_free_memory(4 * traffic)
            correct = is_right(case, step(), eager, exact, outputs=len(grads) or len(eager))
            row[backend] = {"us": gpu_microseconds(step), "first_call_s": first_call, "correct": correct}
        except Exception as failure:  # One broken case must not cost the rest of a GPU run.
            row[backend] = {"failed": repr(failure)[:400]}
            print(f"{case.name} under {backend}: {row[backend]['failed']}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", default="eager,inductor,nvfuser", help="the one under test last")
    parser.add_argument("-k", default="", help="regular expression on 'family/name'")
    parser.add_argument("--cases", default="kernel_cases", help="module that holds CASES")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    backends = args.backends.split(",")

    rows = {}
    print(f"{'microseconds':30}{'copy':>9}", *(f"{b:>10}" for b in backends))
    for case in importlib.import_module(args.cases).CASES:
        if re.search(args.k, f"{case.family}/{case.name}"):
            row = rows[case.name] = measure(case, backends)
            print(
                f"{case.name:30}{row['copy_us']:9.1f}",
                *(f"{cell(row[b], 'us'):>10}" for b in backends),
                flush=True,
            )
            if args.json:
                machine = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
                args.json.write_text(json.dumps({**machine, "cases": rows}, indent=1))
    summarize(rows, backends, "us")
    for backend in backends:
        if shares := [r["copy_us"] / r[backend]["us"] for r in rows.values() if "us" in r[backend]]:
            print(f"{backend}: {statistics.geometric_mean(shares):.0%} of copy speed")


if __name__ == "__main__":
    main()

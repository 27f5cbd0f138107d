"""Wall time per step, cold first call and peak memory of whole models under each back end.

    python models.py --backends inductor,nvfuser -k llama --json out.json

Each (model, back end) pair gets a process and empty compiler caches. `--jobs` of them compile
side by side, then take turns on the GPU. State `--jobs` beside first-call times that you publish.
BENCHMARK_CACHES=DIR keeps the caches, so that a second run's first call is a warm start.
"""

import argparse
import importlib
import itertools
import json
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
import transformers
from torch import Tensor

from common import cell, compile_with, relative_error, summarize

DEVICE = "cuda"


def sample(tensors: Iterable[Tensor]) -> Tensor:
    """A few thousand elements of each tensor, as one."""
    return torch.cat([x.detach().flatten()[:: 1 + x.numel() // 4099].float() for x in tensors])


class Workload:
    """One case under one back end. Weights and inputs depend on seeds alone."""

    def __init__(self, case, backend: str, dtype: torch.dtype = torch.bfloat16) -> None:
        self.case, self.dtype, self.steps = case, dtype, 0
        torch.manual_seed(0)
        with torch.device(DEVICE):
            model = case.model().train(case.kind == "train")
        self.model = model.bfloat16().to(torch.float32 if case.kind == "optimizer" else dtype)
        begin = time.perf_counter()
        self.forward = compile_with(model, backend)
        self.wrapping_s = (
            time.perf_counter() - begin
        )  # Back ends import their modules here, or in the first call.
        self.state = {}
        if case.kind == "optimizer":
            optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
            self.forward = compile_with(lambda: optimizer.step(), backend)
        elif case.kind == "decode":
            cache = transformers.StaticCache(config=model.config, max_cache_len=2048)
            self.state = {"past_key_values": cache, "use_cache": True}
            with torch.no_grad():
                model(torch.randint(30000, (1, 512), device=DEVICE), **self.state)
        self.draw_inputs(seed=1)

    def draw_inputs(self, seed: int) -> None:
        torch.manual_seed(seed)
        with torch.device(DEVICE):
            drawn = self.case.inputs()
        self.inputs = {
            k: v.bfloat16().to(self.dtype) if v.is_floating_point() else v for k, v in drawn.items()
        }
        if self.case.kind == "optimizer":
            for parameter in self.model.parameters():
                parameter.grad = torch.randn_like(parameter)

    def step(self) -> Tensor | None:
        self.steps += 1
        torch.compiler.cudagraph_mark_step_begin()
        if self.case.kind == "optimizer":
            return self.forward()
        if self.case.kind != "train":
            with torch.no_grad():
                return self.forward(**self.inputs, **self.state).logits
        self.model.zero_grad()
        loss = self.forward(**self.inputs).loss
        loss.backward()
        return loss

    def results_after(self, steps: int) -> list[Tensor]:
        """What one more step computes, on new inputs at new addresses."""
        while self.case.kind in ("decode", "optimizer") and self.steps < steps:
            self.step()
        self.draw_inputs(seed=2)
        output = self.step()
        parameters = list(self.model.parameters())
        if self.case.kind == "optimizer":
            return [sample(parameters), sample(parameters[-1:])]
        if self.case.kind == "train":
            return [sample([output]), sample(p.grad for p in parameters), sample([parameters[-2].grad])]
        return [sample([output])]

    def is_right(self) -> bool:
        steps = self.steps
        results = self.results_after(steps)
        exact, eager = (
            Workload(self.case, "eager", d).results_after(steps) for d in (torch.float32, self.dtype)
        )
        slack = 1e-4 if self.case.kind == "optimizer" else 1e-2  # Many layers of bfloat16 rounding.
        triples = zip(results, eager, exact, strict=True)
        return all(relative_error(x, z) <= 2 * relative_error(y, z) + slack for x, y, z in triples)


def wall_milliseconds(step: Callable[[], object], rounds: int = 7, steps: int = 10) -> float:
    times = []
    for _ in range(rounds):
        torch.accelerator.synchronize()
        begin = time.perf_counter()
        for _ in range(steps):
            step()
        torch.accelerator.synchronize()
        times.append((time.perf_counter() - begin) / steps * 1e3)
    return statistics.median(times)


def worker(workload_type: type, module: str, name: str, backend: str, compiled, gpu, results) -> None:
    case = next(c for c in importlib.import_module(module).CASES if c.name == name)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as fresh:
        kept = os.path.expanduser(os.environ.get("BENCHMARK_CACHES") or fresh)
        caches = f"{kept}/{name}/{backend.replace(':', '_')}"
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NVFUSER_CACHE_DIR"):
            os.environ[variable] = f"{caches}/{variable}"
        try:
            try:
                workload = workload_type(case, backend)
                first_call = workload.wrapping_s + wall_milliseconds(workload.step, rounds=1, steps=1) / 1e3
                wall_milliseconds(workload.step, rounds=1, steps=5)
                torch.accelerator.empty_cache()
            finally:
                compiled.wait()
            with gpu:
                torch.accelerator.reset_peak_memory_stats()
                result = {
                    "ms": wall_milliseconds(workload.step),
                    "first_call_s": first_call,
                    "peak_mib": torch.accelerator.max_memory_reserved() >> 20,
                }  # Graph pools count.
                result["correct"] = workload.is_right()
                del workload
                torch.accelerator.empty_cache()
        except Exception as failure:  # One broken case must not cost the rest of a GPU run.
            result = {"failed": repr(failure)[:400]}
        results[name, backend] = result


def run_batch(workload_type: type, module: str, pairs: tuple[tuple[str, str], ...], limit_s: float) -> dict:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        shared = (context.Barrier(len(pairs), timeout=limit_s), context.Lock(), manager.dict())
        workers = [
            context.Process(target=worker, args=(workload_type, module, *pair, *shared)) for pair in pairs
        ]
        for process in workers:
            process.start()
        deadline = time.monotonic() + limit_s
        while any(p.is_alive() for p in workers):
            if time.monotonic() > deadline or any(p.exitcode for p in workers):
                for process in workers:  # A crashed worker would leave the others waiting for it.
                    process.kill()
            time.sleep(0.2)
        return {
            pair: shared[2].get(pair, {"failed": f"exit code {process.exitcode}"})
            for pair, process in zip(pairs, workers, strict=True)
        }


def main(workload_type: type, cases: str, description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--backends", default="eager,inductor,nvfuser", help="the one under test last")
    parser.add_argument("-k", default="", help="regular expression on the case's name")
    parser.add_argument("--cases", default=cases, help="module that holds CASES")
    parser.add_argument("--jobs", type=int, default=5)
    parser.add_argument("--limit", type=float, default=300, help="seconds for one batch of jobs")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    backends = args.backends.split(",")

    rows: dict[str, dict] = {
        c.name: {} for c in importlib.import_module(args.cases).CASES if re.search(args.k, c.name)
    }
    print(f"{'':25}{'':26}{'ms/step':>9}{'first call s':>14}{'peak MiB':>10}")
    pairs = tuple(itertools.product(rows, backends))
    for start in range(0, len(pairs), args.jobs):
        for (name, backend), result in run_batch(
            workload_type, args.cases, pairs[start : start + args.jobs], args.limit
        ).items():
            rows[name][backend] = result
            rest = result.get("failed") or f"{result['first_call_s']:13.1f}{result['peak_mib']:10}"
            print(f"{name:25}{backend:26}{cell(result, 'ms'):>9}", rest, flush=True)
        if args.json:
            machine = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "jobs": args.jobs}
            args.json.write_text(json.dumps({**machine, "cases": rows}, indent=1))
    summarize(rows, backends, "ms")


if __name__ == "__main__":
    main(Workload, "model_cases", __doc__)

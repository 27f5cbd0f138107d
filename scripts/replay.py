"""Prints the kernels of the benchmark cases and of random programs, or compares those of two versions.

    replay.py                  this tree's kernels
    replay.py main HEAD        builds both commits, and prints what differs
    replay.py ../built-tree .  the same for folders that are built already

The cases always come from this tree. They are planned for the emulator's H100, but no kernel is compiled
or run, so it needs no GPU and their sizes cost nothing.
"""

import argparse
import contextlib
import difflib
import functools
import importlib
import mmap
import os
import re
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

ROOT = Path(__file__).resolve().parents[1]
CASE_MODULES = [
    ROOT / "benchmarks" / f"{name}_cases.py"
    for name in ("kernel", "hard_kernel", "layer", "ragged", "row_sweep")
]
NUMBERED_NAME = re.compile(r"\b([a-z]+)\d+\b")
PARAMETER = re.compile(r"    [\w *]+ [a-z]+\d+,")


class PlannedError(Exception):
    """Stops an executor between its planning and its first launch."""


def describe(plan):
    for segment in plan.segments():
        yield f"// {segment.scheduler}: {', '.join(segment.ops)}"
        for launch in segment.launches:
            fields = ("blocks", "threads", "blocks_per_cluster", "shared_bytes")
            yield "// " + ", ".join(f"{name} {getattr(launch.shape, name)}" for name in fields)
            yield from launch.text.splitlines()


def without_order(lines):
    """Names each constant after its definition and drops that, so that their order no longer shows."""
    names = {}
    for line in lines:
        renamed = NUMBERED_NAME.sub(lambda name: names.get(name[0], name[1]), line)
        if definition := re.fullmatch(r" *const (\w+) (\w+) = .*", line):
            value = f"{definition[1]} {renamed.partition(' = ')[2]}"
            names[definition[2]] = f"c{zlib.crc32(value.encode()):08x}"
        elif not PARAMETER.fullmatch(line):
            yield renamed


def stand_in(traced):
    """A value as it was traced. A tensor holds zeros, which take no memory until they are written."""
    if isinstance(traced, torch.SymInt | torch.SymFloat):
        return traced.node.hint
    if not isinstance(traced, torch.Tensor):
        return traced
    pages = mmap.mmap(-1, max(stand_in(traced.untyped_storage().nbytes()), 1), flags=mmap.MAP_PRIVATE)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    layout = [[stand_in(number) for number in numbers] for numbers in (traced.shape, traced.stride())]
    return torch.empty(0, dtype=traced.dtype).set_(storage, stand_in(traced.storage_offset()), *layout)


def internal(name):
    """From whichever of the package's modules has it in this version."""
    importlib.import_module("nvfuser_backend")
    modules = [module for path, module in sys.modules.items() if path.startswith("nvfuser_backend")]
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def plan_instead_of_running(lines):
    """From now on a fusion adds its plan to `lines`, and returns stand-ins so that backward passes follow."""
    extension, builder = internal("_C"), internal("FusionBuilder")
    make_executor, finish = extension.Executor, builder.finish

    def on_build(plan):
        lines.extend(describe(plan))
        raise PlannedError

    def finish_with_planner(self, outputs, *rest):
        executor, inputs = finish(self, outputs, *rest)

        def run(arguments):
            with contextlib.suppress(PlannedError):
                executor.run(arguments)
            return [stand_in(node.meta["val"]) for node in outputs]

        return mock.Mock(run=run), inputs

    extension.Executor = lambda fusion, session, _, *rest, **options: make_executor(
        fusion, session, on_build, *rest, **options
    )
    builder.finish = finish_with_planner


def compiled(function, dynamic=False, options=None):
    backend = internal("compile_graph")
    return torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic, options=options)


def call_benchmark(case):
    with mock.patch("torch.randn", torch.empty):
        inputs = [x.requires_grad_(case.train and x.is_floating_point()) for x in case.inputs()]
    outputs = tree_leaves(case.wrap(compiled(case.program))(*inputs))
    if case.train:
        leaves = [x for x in inputs if x.requires_grad]
        torch.autograd.grad(outputs, leaves, [torch.empty_like(y) for y in outputs], allow_unused=True)


def call_random_program(seed):
    program = importlib.import_module("program_generator").generate(seed)
    function = compiled(program.function(), program.dynamic, program.options)
    # Stand-ins have the sizes of the trace, which are those of the first call.
    importlib.import_module("generated_program").run(program, function, program.calls[0])


def replay(tree, arguments):
    """The lines of each case, under the back end that is built in `tree`. It needs a process of its own."""
    sys.path[:0] = map(str, [tree / "backend", ROOT / "benchmarks", ROOT / "tests/python/helpers"])
    calls, lines, results = {}, [], {}
    for path in CASE_MODULES + arguments.cases:
        sys.path.append(str(path.parent))
        for case in importlib.import_module(path.stem).CASES:
            calls[f"{path.stem}/{case.name}"] = functools.partial(call_benchmark, case)
    for seed in range(*map(int, arguments.seeds.split(":"))):
        calls[f"random/{seed}"] = functools.partial(call_random_program, seed)
    plan_instead_of_running(lines)
    for name in filter(re.compile(arguments.k).search, calls):
        torch._dynamo.reset()
        torch.manual_seed(0)
        try:
            calls[name]()
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            lines.append(f"// Failed: {type(error).__name__}: {first_line}")
            print(f"{name} in {tree}: {lines[-1]}", file=sys.stderr)
        results[name], lines[:] = list(without_order(lines) if arguments.ignore_order else lines), []
    return results


def compiler_of_empty_kernels(scratch):
    """A plan reports only kernels that have loaded, so each gets the same library, which is never called."""
    library, script = scratch / "empty.so", scratch / "compiler"
    source = "char nvf_exported_kernel[256];"
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=source.encode(), check=True
    )
    script.write_text(
        f'#!/bin/sh\nfor word; do [ "$last" != -o ] || cp {library} "$word"; last=$word; done\n'
    )
    script.chmod(0o700)
    return script


@contextlib.contextmanager
def built(version, scratch):
    if Path(version, "backend").is_dir():
        if not list(Path(version).glob("backend/nvfuser_backend/_C*.so")):
            sys.exit(f"{version} is not built: run `make build` there")
        yield Path(version).resolve()
        return
    run = functools.partial(subprocess.run, cwd=ROOT, stdout=sys.stderr, check=True)
    tree = scratch / "tree"
    run(["git", "worktree", "add", "--detach", tree, version])
    try:
        settings = [f"-DPython_EXECUTABLE={sys.executable}", "-DNVF_BUILD_TESTS=OFF", "-DNVF_WITH_CUDA=OFF"]
        run(["cmake", "-S", tree, "-B", tree / "build", *settings])
        run(["cmake", "--build", tree / "build", "--target", "_C", "--parallel", str(os.cpu_count())])
        yield tree
    finally:
        run(["git", "worktree", "remove", "--force", tree])


def kernels_of(version, arguments):
    with tempfile.TemporaryDirectory() as folder, built(version, scratch := Path(folder)) as tree:
        environment = {name: text for name, text in os.environ.items() if not name.startswith("NVFUSER_")} | {
            "CUDA_VISIBLE_DEVICES": "",
            "CXX": str(compiler_of_empty_kernels(scratch)),
            "NVFUSER_CACHE_DIR": str(scratch / "cache"),
            "NVFUSER_STRICT": "1",
            "NVFUSER_TARGET": "emulator",
            "PYTHONHASHSEED": "0",
        }
        with (
            mock.patch.dict(os.environ, environment, clear=True),
            ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh_process,
        ):
            return fresh_process.submit(replay, tree, arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("version", nargs="?", default=ROOT, help="a commit, or a folder that is built")
    parser.add_argument("other", nargs="?", help="another, to compare it with")
    parser.add_argument("--cases", type=Path, action="append", default=[], help="one more file with CASES")
    parser.add_argument("--seeds", default="0:300", help="of the random programs")
    parser.add_argument("--ignore-order", action="store_true", help="of definitions and parameters")
    parser.add_argument("-k", default="", help="regular expression on 'module/name' or 'random/seed'")
    arguments = parser.parse_args()

    old = kernels_of(arguments.version, arguments)
    if not old:
        sys.exit(f"no case matches {arguments.k}")
    if arguments.other is None:
        for name, lines in old.items():
            print(f"===== {name} =====", *lines, sep="\n")
        return
    new = kernels_of(arguments.other, arguments)
    changed = [name for name in old if old[name] != new[name]]
    for name in changed:
        labels = (f"{name} in {version}" for version in (arguments.version, arguments.other))
        print(*difflib.unified_diff(old[name], new[name], *labels, lineterm=""), sep="\n")
    print(f"{len(changed)} of {len(old)} cases differ")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()

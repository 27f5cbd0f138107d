"""Includes and imports point one way, and the compiler knows neither torch nor Python."""

import ast
import collections
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each may include those before it.
COMPILER = ["symbolic", "ir", "ops", "passes", "scheduler", "segmenter", "codegen", "jit"]
LAYERS = ["csrc", *(f"csrc/{name}" for name in COMPILER), "torch_integration", "torch_integration/python"]
# The folders that may include each kind of outside header.
OUTSIDE = {
    r"(ATen|c10)/cuda/|cuda": "torch_integration/cuda/",
    r"pybind11/|Python\.h|torch/(?!library|version)": "torch_integration/python/",
    r"ATen/|c10/|torch/": "torch_integration/",
}
SOURCES = [path for top in ("csrc", "torch_integration") for path in (ROOT / top).rglob("*.*")]
# A fusion owns its nodes, and they make more through it, so these count as one module.
IR_NODES = ["ir/fusion", "ir/nodes", "ir/tensor_domain", "ir/iter_domain", "ir/ragged_iter_domain"]


def layer_of(path):
    return max(number for number, folder in enumerate(LAYERS) if path.startswith(f"{folder}/"))


def complaint(path, line):
    if (match := re.match(r'\s*#\s*include\s*([<"])(.*)[>"]', line)) is None:
        return None
    bracket, header = match.groups()
    if path.startswith("csrc/device/"):
        is_own = bracket == '"' and (ROOT / "csrc/device" / header).exists()
        return None if is_own else "the device library depends on nothing"
    if "/elements/" in path and re.match(r"(scheduler|codegen)/(?!elements/)\w+/", header):
        return "element graphs know no kind of kernel"
    if path.startswith("csrc/segmenter/") and re.match(r"scheduler/(?!elements/)\w+/", header):
        return "the segmenter knows no kind of kernel"
    if bracket == "<":
        folder = next((folder for kind, folder in OUTSIDE.items() if re.match(kind, header)), "")
        return None if path.startswith(folder) else f"only {folder} may include it"
    included = header if header.startswith("torch_integration/") else f"csrc/{header}"
    return "it is in a later layer" if layer_of(included) > layer_of(path) else None


def test_includes_point_one_way():
    folders = {path.name for path in (ROOT / "csrc").iterdir() if path.is_dir()}
    assert folders == {"device", *COMPILER}
    complaints = [
        f"{path}: {line}: {why}"
        for path in SOURCES
        for line in path.read_text().splitlines()
        if (why := complaint(str(path.relative_to(ROOT)), line))
    ]
    assert complaints == []


def module_of(path):
    name = str(Path(path).with_suffix("")).removeprefix("csrc/")
    return IR_NODES[0] if name in IR_NODES else name


def test_no_modules_include_each_other():
    included = collections.defaultdict(set)
    for path in SOURCES:
        module = module_of(path.relative_to(ROOT))
        included[module] |= set(map(module_of, re.findall(r'#include "(.*\.h)"', path.read_text()))) - {
            module
        }
    order = list(graphlib.TopologicalSorter(included).static_order())  # A cycle raises.
    assert order.index("ir/fusion") < order.index("ops/broadcast") < order.index("ops/alias")


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("csrc/ir/nodes.h", '"ops/alias.h"'),
        ("csrc/jit/launch.h", "<ATen/ATen.h>"),
        ("csrc/jit/launch.h", '"torch_integration/session.h"'),
        ("csrc/device/core/types.cuh", "<cstdint>"),
        ("csrc/codegen/elements/indexer.h", '"scheduler/rows/tiling.h"'),
        ("csrc/segmenter/partition.h", '"scheduler/rows/tiling.h"'),
        ("torch_integration/runtime.h", "<pybind11/stl.h>"),
        ("torch_integration/runtime.h", "<c10/cuda/CUDAStream.h>"),
    ],
)
def test_a_wrong_include_would_be_found(path, header):
    assert complaint(path, f"#include {header}")


PACKAGE = ROOT / "backend/nvfuser_backend"
# Each may import those before it.
PYTHON_LAYERS = [
    *("_built_for", "_C", "_extension", "_options", "_interop", "_diagnostics", "_running", "_caching"),
    *("_tracing", "_translation", "_aten_compiler", "_saved_function"),
    *("_backend", "_explain", "_definition", "__init__", "__main__"),
]


def imported_layers(path, source):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = alias.name
                if isinstance(node, ast.ImportFrom):
                    origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    name = f"{origin}.{name}"
                top, layer, *_ = *name.split("."), "__init__"
                if top == PACKAGE.name:
                    yield layer if layer in PYTHON_LAYERS else "__init__"


def later_imports(path, source):
    own = PYTHON_LAYERS.index(Path(path.relative_to(PACKAGE).parts[0]).stem)
    return [layer for layer in imported_layers(path, source) if PYTHON_LAYERS.index(layer) > own]


def test_imports_point_one_way():
    complaints = {path: later_imports(path, path.read_text()) for path in PACKAGE.rglob("*.py")}
    assert {path: layers for path, layers in complaints.items() if layers} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from .._translation.translator import translate",
        "from .. import _backend",
        "from nvfuser_backend import explain",
        "import nvfuser_backend._explain.text",
    ],
)
def test_a_wrong_import_would_be_found(line):
    assert later_imports(PACKAGE / "_tracing/trace.py", line)

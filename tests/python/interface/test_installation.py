"""`python -m nvfuser_backend`, and what is said when the extension does not suit PyTorch."""

import importlib
import re
import runpy
import sys
from importlib.resources import files

import pytest
import torch

from nvfuser_backend import _extension
from nvfuser_backend._extension import _C
from support import DEVICE, compiled, randn


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nvfuser_backend", *arguments])
        with pytest.raises(SystemExit) as ended:
            runpy.run_module("nvfuser_backend", run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        return ended.value.code, {line[:17].strip(): line[17:] for line in lines}

    return run


def test_it_describes_the_installation_and_checks_it(command):
    status, said = command()
    assert status == 0
    assert said["PyTorch"] == torch.__version__
    assert re.fullmatch(r"\d+\.\d+\.\d+", said["nvfuser-backend"])
    assert re.search(r"^CUDA 1\d\.\d+$|pip install", said["NVRTC"])
    assert re.search(r"sm_\d+" if DEVICE == "cuda" else "^none$", said["GPU"])
    assert said["Self-check"] == f"passed on the {'GPU' if DEVICE == 'cuda' else 'emulator'}"


def test_a_wrong_result_fails_the_self_check(command, monkeypatch):
    pointwise = _C.pointwise
    monkeypatch.setattr(_C, "pointwise", lambda name, *rest: pointwise(name.replace("erf", "tanh"), *rest))
    status, said = command()
    assert status == 1
    assert said["Self-check"].startswith("FAILED")


def test_a_gpu_that_does_not_start_is_named_and_fails_the_self_check(command, monkeypatch):
    def refuse(*args, **kwargs):
        raise RuntimeError("the driver is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", refuse)
    monkeypatch.setattr(torch, "randn", refuse)
    status, said = command()
    assert (status, said["GPU"]) == (1, "not usable: the driver is too old")
    assert "NVRTC" in said


def test_clearing_the_cache_removes_only_kernels(command, monkeypatch, tmp_path):
    monkeypatch.setenv("NVFUSER_CACHE_DIR", str(tmp_path))
    compiled(lambda x: x * 0.201)(randn(8))
    (tmp_path / "kernels/notes.txt").write_text("mine")
    assert _C.cache_usage()[0] == 1
    assert command("--clear-cache") == (0, {"Kernel cache": f"{tmp_path}: 0 kernels, 0 B"})
    assert [path.name for path in (tmp_path / "kernels").iterdir()] == ["notes.txt"]


def test_an_unusable_cache_is_named(command, monkeypatch):
    monkeypatch.setenv("NVFUSER_CACHE_DIR", "/proc/none")
    assert command("--clear-cache")[1]["Kernel cache"].startswith("/proc/none: not usable")


def test_another_pytorch_is_told_the_command_that_rebuilds(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "9.9.0")
    with pytest.raises(
        ImportError, match=r"built for PyTorch 2\..*, not 9\.9\.0.*\n +pip install --no-build-isolation"
    ):
        importlib.reload(_extension)


def test_the_package_is_typed():
    assert {"py.typed", "_C.pyi"} <= {path.name for path in files("nvfuser_backend").iterdir()}

"""Builds the extension with CMake. The package's fixed metadata is in pyproject.toml."""

import importlib.metadata
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

OLDEST_TORCH = (2, 11)
# CMake writes it beside the extension, and the package does not load without it.
BUILT_FOR = "_built_for.py"
PACKAGE = Path("backend/nvfuser_backend")


def torch_requirement() -> str:
    """The extension loads only under the PyTorch that it is built against."""
    if importlib.util.find_spec("torch") is None:
        sys.exit(
            "nvfuser-backend must be built against the PyTorch that will load it, and this build sees none.\n"
            "Install torch, setuptools and wheel, then run pip install again with --no-build-isolation."
        )
    try:
        # What pip compares with. On PyPI it lacks the "+cu130" of torch.__version__.
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        version = importlib.import_module("torch").__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        sys.exit("nvfuser-backend needs PyTorch {}.{} or newer, not {}.".format(*OLDEST_TORCH, version))
    return f"torch=={version}"


class CMakeBuild(build_ext):
    """Honours CMAKE_ARGS and CMAKE_BUILD_PARALLEL_LEVEL."""

    def build_extension(self, extension: Extension) -> None:
        if shutil.which("cmake") is None:
            sys.exit("Building nvfuser-backend needs CMake 3.22 or newer: pip install cmake")
        folder = Path(self.get_ext_fullpath(extension.name)).parent.resolve()
        configure = [
            f"-S{Path(__file__).parent.resolve()}",
            f"-B{self.build_temp}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-DNVF_EXTENSION_DIR={folder}",
            "-DNVF_BUILD_TESTS=OFF",
            # A wheel must not point into the environment that built it.
            "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
            "-DCMAKE_INSTALL_RPATH=$ORIGIN/../torch/lib",
            *(["-GNinja"] if shutil.which("ninja") else []),
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        subprocess.run(["cmake", *configure], check=True)
        subprocess.run(["cmake", "--build", self.build_temp, "--parallel", jobs], check=True)
        # If nothing was linked, the one that `make build` left among the sources may have taken its place.
        shutil.copy(Path(self.build_temp, BUILT_FOR), folder)

    # These two serve editable installs, where setuptools would bring only the extension to the sources.
    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        shutil.copy(Path(self.build_temp, BUILT_FOR), PACKAGE)

    def get_output_mapping(self) -> dict[str, str]:
        own = {str(Path(self.build_lib, PACKAGE.name, BUILT_FOR)): str(PACKAGE / BUILT_FOR)}
        return super().get_output_mapping() | (own if self.inplace else {})


setup(
    install_requires=[torch_requirement()],
    ext_modules=[Extension("nvfuser_backend._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)

"""Each way of installing with pip, on a copy of the project whose CMake hands over the built extension."""

import email
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import time
import venv
import zipfile
from pathlib import Path

import pytest
import torch

from nvfuser_backend._extension import _C
from support import DEVICE

# Once pip is imported or even looked for, setuptools cannot be, and PyTorch's test utilities need it.
pytestmark = pytest.mark.skipif(
    not all(any(importlib.metadata.distributions(name=name)) for name in ("pip", "wheel")),
    reason="needs pip and wheel",
)

ROOT = Path(__file__).parents[3]
BUILT_FOR = "backend/nvfuser_backend/_built_for.py"
# As the real one, it writes beside the extension only when it links.
CMAKE_LISTS = f"""
cmake_minimum_required(VERSION 3.22)
project(stub LANGUAGES NONE)
file(CONFIGURE OUTPUT _built_for.py CONTENT "TORCH_VERSION = '{torch.__version__}'")
add_custom_command(OUTPUT linked
  COMMAND ${{CMAKE_COMMAND}} -E make_directory ${{NVF_EXTENSION_DIR}}
  COMMAND ${{CMAKE_COMMAND}} -E copy "{_C.__file__}" _built_for.py ${{NVF_EXTENSION_DIR}}
  COMMAND ${{CMAKE_COMMAND}} -E touch linked)
add_custom_target(extension ALL DEPENDS linked)
"""


@pytest.fixture
def project(tmp_path):
    copy = tmp_path / "the project"
    built = shutil.ignore_patterns("*.so", "_built_for.py", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "backend", copy / "backend", ignore=built)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, copy)
    (copy / "CMakeLists.txt").write_text(CMAKE_LISTS)
    return copy


@pytest.fixture
def python(tmp_path):
    """Runs the Python of a new environment that has this one's packages, but not the back end."""
    venv.create(tmp_path / "env", symlinks=True)
    folders = [x for x in sys.path if os.path.isdir(x) and not Path(x, "nvfuser_backend").exists()]
    site = sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"})
    Path(site, "others.pth").write_text("\n".join(folders))

    def run(*arguments, cwd=tmp_path, status=0):
        done = subprocess.run(
            [tmp_path / "env/bin/python", *arguments],
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


def pip(python, command, *arguments):
    python("-m", "pip", command, "--no-build-isolation", "--no-index", "--no-cache-dir", *arguments)


def wheel_of(python, project):
    pip(python, "wheel", "--no-deps", "--wheel-dir", project.parent, project)
    (wheel,) = project.parent.glob("*.whl")
    return wheel


def run_readme(python):
    """Returns the folder that the back end came from."""
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    if DEVICE != "cuda":
        example = example.replace(".cuda()", "").replace('"cuda"', '"cpu"').replace("8, 512", "1, 2")
    check = "import nvfuser_backend as b; assert b.stats()['kernel_launches']; print(*b.__path__)"
    return Path(python("-c", example + check).splitlines()[-1])


def test_a_wheel_runs_the_readme_and_requires_the_pytorch_that_it_loads_under(python, project, tmp_path):
    wheel = wheel_of(python, project)
    (metadata,) = (x for x in zipfile.Path(wheel).iterdir() if x.name.endswith(".dist-info"))
    required = email.message_from_string((metadata / "METADATA").read_text()).get_all("Requires-Dist")
    assert [re.sub("[ ()]", "", x) for x in required] == [f"torch=={importlib.metadata.version('torch')}"]
    pip(python, "install", wheel)
    assert run_readme(python).is_relative_to(tmp_path / "env")


@pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
def test_a_git_url_runs_the_readme(python, project, tmp_path):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    shutil.copy(ROOT / ".gitignore", project)
    for command in (["init"], ["add", "."], ["commit", "--message", "All"]):
        subprocess.run([*git, *command], cwd=project, check=True, capture_output=True)
    pip(python, "install", f"git+{project.as_uri()}")
    assert run_readme(python).is_relative_to(tmp_path / "env")


def test_an_editable_install_runs_the_readme_and_is_rebuilt_as_one(python, project):
    pip(python, "install", "--editable", project)
    assert run_readme(python) == project / "backend/nvfuser_backend"
    (project / BUILT_FOR).write_text("TORCH_VERSION = '2.0.0'")
    assert f"--no-deps -e {project.as_uri()}\n" in python("-c", "import nvfuser_backend", status=1)


def test_a_strict_editable_install_has_all_that_was_built(python, project):
    pip(python, "install", "--config-settings", "editable_mode=strict", "--editable", project)
    (links,) = project.glob("build/__editable__*/nvfuser_backend")
    assert {"_built_for.py", Path(_C.__file__).name} <= {path.name for path in links.iterdir()}


def test_what_another_build_left_in_the_sources_is_not_packaged(python, project):
    wheel_of(python, project)
    (project / BUILT_FOR).write_text("TORCH_VERSION = '2.0.0'")
    os.utime(project / BUILT_FOR, (time.time() + 10,) * 2)  # setuptools copies only what is newer.
    built_for = zipfile.Path(wheel_of(python, project), "nvfuser_backend/_built_for.py")
    assert torch.__version__ in built_for.read_text()
    python("setup.py", "sdist", cwd=project)
    with tarfile.open(*project.glob("dist/*.tar.gz")) as sources:
        assert not [name for name in sources.getnames() if name.endswith(("_built_for.py", ".so"))]


def test_an_old_pytorch_is_refused_before_anything_is_compiled(python, project):
    (project / "torch-2.9.1.dist-info").mkdir()
    (project / "torch-2.9.1.dist-info/METADATA").write_text("Name: torch\nVersion: 2.9.1\n")
    assert "needs PyTorch 2.11 or newer, not 2.9.1" in python("setup.py", "build", cwd=project, status=1)

"""Loads the C++ extension, which works only with the PyTorch that it was built against."""

import importlib.metadata
import json
import shlex

import torch


def _rebuild_command() -> str:
    """From where pip got the package, if that was its source."""
    try:
        origin = json.loads(
            importlib.metadata.distribution("nvfuser-backend").read_text("direct_url.json") or "{}"
        )
    except importlib.metadata.PackageNotFoundError:
        origin = {}
    source = "<its source folder>"
    if "vcs_info" in origin:
        source = shlex.quote(f"git+{origin['url']}@{origin['vcs_info']['commit_id']}")
    elif "dir_info" in origin:
        source = "-e " * origin["dir_info"].get("editable", False) + shlex.quote(origin["url"])
    return f"pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps {source}"


# Before the extension, which under another PyTorch may not load or may crash.
try:
    from ._built_for import TORCH_VERSION
except ModuleNotFoundError:
    raise ImportError(
        f"nvfuser_backend has not been built. Run `make build`, or:\n  {_rebuild_command()}"
    ) from None

if torch.__version__ != TORCH_VERSION:
    raise ImportError(
        f"nvfuser_backend was built for PyTorch {TORCH_VERSION}, not {torch.__version__}. Rebuild it with:\n"
        f"  {_rebuild_command()}"
    )

try:
    import nvfuser_backend._C as _C
except ImportError as error:
    raise ImportError(
        f"nvfuser_backend's extension does not load ({error}). Rebuild it with:\n  {_rebuild_command()}"
    ) from None

__all__ = ["_C"]

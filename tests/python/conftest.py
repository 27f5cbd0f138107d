import logging
import os

import pytest
import torch
import torch._inductor.config
from torch._C._dynamo.eval_frame import _EvalFrameOverride, set_eval_frame_override

from support import DEVICE

os.environ["NVFUSER_STRICT"] = "1"
os.environ["NVFUSER_TARGET"] = "cuda" if DEVICE == "cuda" else "emulator"
# No test meets another's traces, here or in the processes that tests start.
torch._inductor.config.fx_graph_cache = (
    os.environ.setdefault("TORCHINDUCTOR_FX_GRAPH_CACHE_DEFAULT", "0") == "1"
)
torch.set_num_threads(1)  # The workers already fill the cores.
# pytest listens to every logger that does not propagate, and torch prints each graph to this one's listeners.
logging.getLogger("torch.__trace").handlers.clear()
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory, worker_id):
    """One for all workers, and never the user's own unless NVFUSER_CACHE_DIR asks for it."""
    base = tmp_path_factory.getbasetemp()
    os.environ.setdefault(
        "NVFUSER_CACHE_DIR", str((base if worker_id == "master" else base.parent) / "cache")
    )


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    torch.manual_seed(0)
    # Dynamo sets this override and the last two options around each call, for the whole process, so racing
    # threads leave them changed. Whatever follows a graph break would then run eagerly.
    set_eval_frame_override(_EvalFrameOverride.NONE)
    with torch._dynamo.config.patch(
        fail_on_recompile_limit_hit=True, assume_static_by_default=True, automatic_dynamic_shapes=True
    ):
        yield


@pytest.fixture(autouse=True)
def global_state():
    # Importing PyTorch's own test utilities forbids setting the libraries' flags.
    with torch.backends.__allow_nonbracketed_mutation():
        yield
    left_on = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    for device in left_on:
        torch.set_autocast_enabled(device, False)
    assert not left_on, "autocast was left on"


@pytest.fixture(autouse=True)
def device_survives():
    """After a fault on the GPU every call fails, which a test could take for PyTorch's failure and skip."""
    yield
    if DEVICE == "cuda":
        torch.cuda.synchronize()

"""Our part of the file that `aot_compile` saves. Users keep those, so all versions must stay readable.

A file names `load` in this module, and nothing else of ours.
"""

import copy
import dataclasses
import io
import pickle
from collections.abc import Callable
from typing import Any

from torch._dynamo.aot_compile_types import SerializableCallable
from torch._dynamo.convert_frame import compile_lock
from torch._functorch._aot_autograd.aot_autograd_result import deserialize_bundled_cache_entry

from ._aten_compiler import AtenCompiler
from ._caching.entries import Findings, GraphCode, Loader
from ._options import options_still_valid
from ._running.program import Compiled
from ._running.targets import resolve_target
from ._tracing.aliasing import Aliasing
from ._tracing.direct_call import without_wrappers
from ._tracing.trace import Traced

_VERSION = 1


class _EntryPickler(pickle.Pickler):
    def persistent_id(self, x: Any) -> Any:
        if not isinstance(x, GraphCode):
            return None
        return x.phase, x.stored, x.findings and dataclasses.astuple(x.findings)


class _EntryUnpickler(pickle.Unpickler):
    def persistent_load(self, stored: Any) -> GraphCode:
        phase, graph, findings = stored
        return GraphCode(phase, graph, findings and Findings(*findings))


def _refuse_overlap(*_args: Any) -> Any:
    raise RuntimeError(
        "this function was compiled ahead of time, and an input that it updates overlaps others"
    )


def _compile(contents: dict[str, Any]) -> Compiled:
    device, settings = contents["device"], options_still_valid(contents["options"])
    settings = dataclasses.replace(settings, target=resolve_target(settings.target, device))
    loader = Loader(AtenCompiler(device, settings), contents["stack_traces"])
    with loader.loading():
        wrapped = deserialize_bundled_cache_entry(_EntryUnpickler(io.BytesIO(contents["entry"])).load())
    forward = loader.forward
    assert forward is not None and forward.findings is not None
    direct = without_wrappers(forward.program, forward.findings)
    aliasing = Aliasing(forward.findings.updated_inputs, contents["has_subclasses"], [], contents["related"])
    return aliasing.around(direct or wrapped, _refuse_overlap)


def load(data: bytes) -> "_SavedFunction":
    contents = pickle.loads(data)
    if contents["version"] != _VERSION:
        raise RuntimeError(
            f"this function was saved in version {contents['version']} of nvfuser_backend's format, "
            f"and this release reads version {_VERSION}. Upgrade nvfuser-backend"
        )
    return _SavedFunction(contents)


class _SavedFunction(SerializableCallable):
    def __init__(self, contents: dict[str, Any], compiled: Compiled | None = None) -> None:
        self._contents, self._compiled = contents, compiled

    def __call__(self, *args: Any) -> Any:
        # Not on loading: only a call is sure to have the autocast and deterministic modes of the trace.
        if self._compiled is None:
            with compile_lock:
                self._compiled = self._compiled or _compile(self._contents)
        return self._compiled(*args)

    @classmethod
    def serialize_compile_artifacts(cls, fn: "_SavedFunction") -> bytes:
        return pickle.dumps(fn._contents)

    deserialize_compile_artifacts: Callable[[bytes], Any] = staticmethod(load)  # type: ignore[assignment]


def _pickled_entry(wrapped: Any) -> bytes:
    entry = copy.copy(wrapped.serialize())
    entry.aot_joint_graph_str = entry.aot_forward_graph_str = entry.aot_backward_graph_str = None  # For logs.
    pickled = io.BytesIO()
    _EntryPickler(pickled).dump(entry)
    return pickled.getvalue()


def saveable(traced: Traced, compiler: AtenCompiler) -> SerializableCallable:
    aliasing = traced.aliasing
    if traced.refusal or aliasing is None or aliasing.overlap:
        reason = traced.refusal or "an input that it updates overlaps others"
        raise RuntimeError(f"nvfuser cannot compile this function ahead of time, since {reason}")
    contents = {
        "version": _VERSION,
        "entry": _pickled_entry(traced.wrapped),
        "stack_traces": traced.stack_traces,
        "device": compiler.device,
        "options": dataclasses.asdict(compiler.settings),
        "has_subclasses": aliasing.has_subclasses,
        "related": aliasing.related_outputs,
    }
    return _SavedFunction(contents, traced.call)

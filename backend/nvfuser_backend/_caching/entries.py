"""Puts our ATen graphs in AOTAutograd's cache, and translates those that it finds there."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol
from unittest import mock

import torch
from torch._dynamo.convert_frame import compile_lock
from torch._functorch import config as aot_config
from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache, BypassAOTAutogradCache
from torch._guards import TracingContext
from torch._inductor import config as inductor_config
from torch._inductor.output_code import OutputCode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .._options import Options
from .._running.program import Compiled
from .files import remove_bad_entries
from .guards import AddedGuards
from .key import cache_key
from .restarts import noting_restarts, restart_if_known
from .stored_graph import load_graph, stack_traces, store_graph
from .stored_values import UnstorableError


class Compiler(Protocol):
    def compile(
        self, graph: GraphModule, phase: str, keep: Callable[[GraphModule], None] | None = None
    ) -> Compiled:
        """Rewrites the graph, shows it to `keep` unless that failed, and translates it."""

    def compile_kept(self, graph: GraphModule, phase: str, shape_env: ShapeEnv) -> Compiled:
        """Only translates. `shape_env` has the graph's symbols."""


@dataclasses.dataclass(frozen=True)
class Findings:
    """What we need of AOTAutograd's analysis, which a hit skips."""

    updated_inputs: list[bool]
    needs_wrappers: bool
    dynamic_dims: Sequence[tuple[int, set[int]]] = ()  # Of the outputs that have some, by position.


class GraphCode(OutputCode):
    """A forward or backward graph in an entry. A backward graph has no findings."""

    def __init__(self, phase: str, stored: bytes, findings: Findings | None, key: str = "") -> None:
        super().__init__()
        self.phase, self.stored, self.findings, self.key = phase, stored, findings, key
        self.program: Any = None
        self.check_storable: Callable[[], None] | None = None
        self._boxed_call = True

    def __call__(self, inputs: Any) -> Any:
        return self.program(inputs)

    def prepare_for_serialization(self) -> None:
        if self.check_storable is not None:
            self.check_storable()
        self.program = self.check_storable = None

    def post_compile(self, example_inputs: Any, constants: Any, graph_kwargs: Any) -> None:
        _LOADER.get().load(self)


class Loader:
    """Takes the graphs of an entry as AOTAutograd unpacks it."""

    def __init__(self, compiler: Compiler, traces: Sequence[str]) -> None:
        self._compiler, self._traces = compiler, traces
        self._loaded: list[tuple[GraphCode, GraphModule, ShapeEnv]] = []
        self.forward: GraphCode | None = None

    def load(self, code: GraphCode) -> None:
        self._loaded.append((code, *load_graph(code.stored, self._traces)))
        if code.phase == "forward":
            self.forward = code

    def forget(self) -> None:
        self._loaded.clear()

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Translates at the end, since AOTAutograd would take a failure of that for a bad entry."""
        token = _LOADER.set(self)
        try:
            yield
        finally:
            _LOADER.reset(token)
        with torch.no_grad(), torch._C._DisableAutocast():
            for code, graph, shape_env in self._loaded:
                code.program = self._compiler.compile_kept(graph, code.phase, shape_env)
        self.forget()


_LOADER: ContextVar[Loader] = ContextVar("loader")


def is_compiling_ahead() -> bool:
    """Whether `aot_compile` is the caller."""
    return bool(aot_config.force_autograd_cache and aot_config.bypass_autograd_cache_key)


def is_cache_on() -> bool:
    """By PyTorch's switches."""
    return bool(autograd_cache.should_use_local_autograd_cache() and inductor_config.fx_graph_cache)


class CacheUse:
    """The use of the cache by one Dynamo graph. `aot_compile` gets an entry, but none is written."""

    def __init__(self, module: GraphModule, options: Options, compiler: Compiler) -> None:
        self._module, self._options, self._compiler = module, options, compiler
        self._is_ahead = is_compiling_ahead()
        self._key: str | None = None
        self._guards: AddedGuards | None = None
        self.traces = stack_traces(module)
        self._loader = Loader(compiler, [*self.traces.values()])
        self._forward: tuple[Compiled, Findings] | None = None
        self.refusal: str | None = None
        """Why the traced graphs were not stored."""

    @contextlib.contextmanager
    def around_tracing(self) -> Iterator[None]:
        others_key = autograd_cache.autograd_cache_key

        def key_for(module: Any, *args: Any) -> tuple[str, list[str]]:
            is_ours = _LOADER.get(None) is self._loader
            return (self._look_up(module, *args), []) if is_ours else others_key(module, *args)

        settings = {"bundled_autograd_cache": True, "autograd_cache_normalize_inputs": False}
        if self._is_ahead:
            settings |= {"enable_autograd_cache": True, "strict_autograd_cache": False}
        with (
            compile_lock,
            noting_restarts(lambda: None if self._is_ahead else self._key),
            self._loader.loading(),
            aot_config.patch(settings),
            mock.patch.object(autograd_cache, "autograd_cache_key", key_for),
        ):
            yield

    def _look_up(self, module: Any, fake_inputs: Sequence[Any], config: Any, _fx_config: Any) -> str:
        config.precompile_backend_id = None  # Dynamo's packages would keep the entry without our wrappers.
        if self._is_ahead:
            if config.num_params_buffers:  # PyTorch would call the loaded graph without them.
                self.refusal = "Dynamo's graph holds tensors of its own, as an optimizer's does"
            self._key = "nvfuser_ahead"
            return self._key
        shape_env = AOTAutogradCache._get_shape_env()
        if module is not self._module or shape_env is None:
            raise BypassAOTAutogradCache("the graph is not Dynamo's")
        self._guards = AddedGuards(shape_env, fake_inputs)
        if not self._guards.can_be_written():
            raise BypassAOTAutogradCache("an input's size follows from one that the graph does not take")
        key = cache_key(
            module, fake_inputs, config.static_input_indices, shape_env, [*self.traces], self._options
        )
        restart_if_known(key)
        remove_bad_entries(key)
        config.force_non_lazy_backward_lowering = True  # An entry is written once it has both graphs.
        self._key = key
        return key

    def compile(self, graph: GraphModule, phase: str, findings: Findings | None = None) -> Compiled:
        self._loader.forget()
        if self._key is None:
            compiled, self.refusal = self._compiler.compile(graph, phase), "AOTAutograd's cache is not in use"
        else:
            compiled = self._compile_and_store(graph, phase, findings, self._key)
        if findings is not None:
            self._forward = compiled, findings
        return compiled

    def _compile_and_store(
        self, graph: GraphModule, phase: str, findings: Findings | None, key: str
    ) -> GraphCode:
        code = GraphCode(phase, b"", findings, key)
        shape_env, kept_guards = AOTAutogradCache._get_shape_env(), 0
        assert shape_env is not None

        def keep(rewritten: GraphModule) -> None:
            nonlocal kept_guards
            try:
                code.stored = store_graph(rewritten, [*self.traces], with_bodies=self._is_ahead)
            except UnstorableError as error:
                self.refusal = str(error)
            kept_guards = len(shape_env.guards)

        code.program, code.check_storable = self._compiler.compile(graph, phase, keep), self._check_storable
        analysis: Any = TracingContext.get().fw_metadata
        if analysis.tokens:  # PyTorch forgets their wrapper on a hit.
            self.refusal = "it has an op with ordered side effects"
        if not code.stored:
            self.refusal = self.refusal or "the compiler failed"
        elif len(shape_env.guards) > kept_guards:
            self.refusal = "translating it added a guard"
        return code

    def _check_storable(self) -> None:
        if self._is_ahead or self.refusal:
            raise BypassAOTAutogradCache(self.refusal or "the caller keeps the entry")
        if self._guards is None or not self._guards.are_all_kept():
            raise BypassAOTAutogradCache("an entry cannot hold its guards")

    def forward(self) -> tuple[Compiled, Findings]:
        """The forward graph's program, without AOTAutograd's wrappers. Ask after tracing."""
        code, findings = self._forward or (self._loader.forward, None)
        if isinstance(code, GraphCode):
            code, findings = code.program, code.findings
        assert code is not None and findings is not None
        return code, findings

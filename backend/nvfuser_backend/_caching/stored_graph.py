"""An ATen graph as bytes that name nothing of ours but own ops, each of which can bring its ATen form.

Saved functions hold these bytes, so every later release must read them as they are written here.
"""

import contextlib
import functools
import gc
import importlib
import operator
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .._interop.own_ops import NAMESPACE
from .._interop.source_lines import source_line
from .own_op_bodies import inline_body, is_still_defined, traced_body
from .stored_values import Symbolic, UnstorableError, ValueReader, ValueWriter

PLAIN_TYPES = (
    *(type(None), type(...), bool, int, float, complex, str),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_FUNCTION_MODULES = ("_operator", "math", "builtins", "torch")


def stack_traces(module: GraphModule) -> dict[str, str]:
    """One for each of the user's lines in the graph and its subgraphs."""
    parts = (part for part in module.modules() if isinstance(part, GraphModule))
    return {source_line(node): node.stack_trace or "" for part in parts for node in part.graph.nodes}


def _function_named(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name, None)


class _Writer:
    """A tuple in what it writes is a kind, and then the parts of a value of that kind."""

    def __init__(self, lines: Sequence[str], with_bodies: bool) -> None:
        self.values = ValueWriter()
        self._lines = {line: position for position, line in enumerate(lines)}
        self._with_bodies = with_bodies
        self._positions: dict[Node, int] = {}

    def graph(self, module: GraphModule) -> list[dict[str, Any]]:
        self._positions |= {node: position for position, node in enumerate(module.graph.nodes)}
        return [self._node(module, node) for node in module.graph.nodes]

    def _node(self, module: GraphModule, node: Node) -> dict[str, Any]:
        meta = {name: x for name, x in node.meta.items() if name in ("val", "custom") or "nvfuser" in name}
        stored = {
            "name": node.name,
            "op": node.op,
            "target": self._value(node.target),
            "args": self._value(node.args),
            "kwargs": self._value(node.kwargs),
            "meta": self._value(meta),
            "line": self._lines.get(source_line(node)),
        }
        if node.op == "get_attr":
            stored["constant"] = self._value(operator.attrgetter(str(node.target))(module))
        if self._with_bodies and isinstance(node.target, OpOverload) and node.target.namespace == NAMESPACE:
            stored["schema"], stored["body"] = str(node.target._schema), self._value(traced_body(node))
        return stored

    def _value(self, x: Any) -> Any:
        if type(x) in PLAIN_TYPES or type(x) is torch.Tensor:
            return x
        if isinstance(x, Node):
            return "node", self._positions[x]
        if isinstance(x, FakeTensor):
            return "tensor", self.values.tensor(x)
        if isinstance(x, Symbolic):
            return "number", self.values.number(x)
        if isinstance(x, list | tuple):
            return "list" if isinstance(x, list) else "tuple", [*map(self._value, x)]
        if isinstance(x, dict):
            return "dict", [(self._value(name), self._value(item)) for name, item in x.items()]
        if isinstance(x, GraphModule):
            return "graph", self.graph(x)
        return self._callable(x)

    def _callable(self, x: Any) -> tuple[str, Any]:
        if isinstance(x, OpOverload):
            return "op", str(x)
        # A Triton kernel is a position in a table of this process.
        if isinstance(x, HigherOrderOperator) and not x.name().startswith("triton"):
            return "op", f"higher_order.{x.name()}"
        module, name = getattr(x, "__module__", None) or "", getattr(x, "__name__", "")
        if module.partition(".")[0] in _FUNCTION_MODULES and _function_named(module, name) is x:
            return "function", (module, name)
        raise UnstorableError(f"it refers to {x!r}")


class _Reader:
    def __init__(self, values: ValueReader, traces: Sequence[str]) -> None:
        self._values, self._traces = values, traces
        self._is_at_input = False

    def graph(self, stored_nodes: list[dict[str, Any]]) -> GraphModule:
        graph, constants = Graph(), {}
        nodes: list[Node] = []
        for stored in stored_nodes:
            self._is_at_input = stored["op"] in ("placeholder", "get_attr")
            args, kwargs, meta = (self._value(stored[part], nodes) for part in ("args", "kwargs", "meta"))
            if stored["line"] is not None:
                meta["stack_trace"] = self._traces[stored["line"]]
            if "body" in stored and not is_still_defined(stored["target"][1], stored["schema"]):
                nodes.append(inline_body(graph, self._value(stored["body"], nodes), args, kwargs, meta))
                continue
            target = self._value(stored["target"], nodes)
            nodes.append(graph.create_node(stored["op"], target, args, kwargs, stored["name"]))
            nodes[-1].meta = meta
            if "constant" in stored:
                constants[target] = self._value(stored["constant"], nodes)
        return _LazyGraphModule(constants, graph)  # Its Python code is needed only if translation fails.

    def _value(self, stored: Any, nodes: list[Node]) -> Any:
        if not isinstance(stored, tuple):
            return stored
        kind, parts = stored
        match kind:
            case "node":
                return nodes[parts]
            case "tensor":
                return self._values.tensor(parts, self._is_at_input)
            case "number":
                return self._values.number(parts)
            case "list" | "tuple":
                items = [self._value(item, nodes) for item in parts]
                return items if kind == "list" else tuple(items)
            case "dict":
                return {self._value(name, nodes): self._value(item, nodes) for name, item in parts}
            case "graph":
                return self.graph(parts)
            case "op":
                return functools.reduce(getattr, parts.split("."), torch.ops)
            case "function":
                return _function_named(*parts)
        raise ValueError(f"a stored graph has a value of the unknown kind {kind!r}")


def store_graph(module: GraphModule, lines: Sequence[str], with_bodies: bool = False) -> bytes:
    """Nodes refer to `lines` by position, since the user's files may lie elsewhere when it is loaded."""
    writer = _Writer(lines, with_bodies)
    nodes = writer.graph(module)
    with unset_fake_temporarily():
        return pickle.dumps({"nodes": nodes, **writer.values.shared()})


@contextlib.contextmanager
def _pausing_garbage_collections() -> Iterator[None]:
    """Unpickled data would survive the young ones, and so bring on a pass over all of Python's objects."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_pausing_garbage_collections()
def load_graph(data: bytes, traces: Sequence[str]) -> tuple[GraphModule, ShapeEnv]:
    """`traces` has a stack trace for each of the lines that it was stored with."""
    with unset_fake_temporarily():
        stored = pickle.loads(data)
        values = ValueReader(stored)
        with values.shape_env.suppress_guards():  # The trace has checked that the sizes make tensors.
            return _Reader(values, traces).graph(stored["nodes"]), values.shape_env

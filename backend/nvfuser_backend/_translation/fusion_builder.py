"""Builds one fusion from consecutive nodes of an ATen graph."""

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves, tree_map_only

from .._diagnostics.messages import dump_runtime, report_failure
from .._diagnostics.reproducer import script_for_nodes
from .._extension import _C
from .._interop.aten_ops import add_aten_op, flatten_results, is_collective, is_on_lists, is_view
from .._interop.data_types import data_type, is_float8, kernels_take
from .._interop.source_lines import source_line
from .._interop.symbols import Symbols, UnknownSizeError
from .._options import Options
from .._running.fallback import run_nodes
from .._running.session import SESSION, make_executor
from .._tracing.decompositions.refusals import eager_refuses
from .._tracing.half_ops import is_in_half_op
from .._tracing.partition import is_only_saved
from .converters.registry import Call, NotGeneratedError, converter_for
from .flex.expansion import check_fused, expansion_of, is_flex_attention
from .mutating_calls import (
    Changed,
    UnreadableCallError,
    is_mutating_call,
    only_places_views,
    read_mutating_call,
)

aten = torch.ops.aten
_SIZE_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)


class NeedsPythonError(Exception):
    """The node cannot be part of a fusion. The message says why."""


def _fills_its_storage(value: torch.Tensor) -> bool:
    return statically_known_true(value.untyped_storage().nbytes() == value.numel() * value.element_size())


def _asks_for_size(node: Node) -> bool:
    if node.target is aten.sym_storage_offset.default:
        return only_places_views(node)
    return node.target in _SIZE_QUERIES or not isinstance(node.target, OpOverload)


def _is_contiguous(value: object) -> bool:
    return not isinstance(value, torch.Tensor) or is_contiguous_or_false(value)


class FusionBuilder:
    def __init__(
        self, device: torch.device, options: Options, size_sources: dict[sympy.Expr, Node], sees_storage: bool
    ) -> None:
        """Kernels are generated for `device`. `sees_storage`: an op may reach past a tensor's elements."""
        self._device, self._options, self._sees_storage = device, options, sees_storage
        self._fusion = _C.Fusion()
        self._symbols = Symbols(self._fusion, self._input_that_binds)
        self._size_sources = size_sources
        self._values: dict[Node, Any] = {}
        self._inputs: dict[Node, _C.Val] = {}
        self._input_storages: collections.Counter[StorageWeakRef] = collections.Counter()
        self._importing: set[Node] = set()
        self._updated: set[Node] = set()
        self.nodes: list[Node] = []
        self.has_effects = False

    def add(self, node: Node) -> Node | None:
        """Returns the input that the node updates, if it does."""
        try:
            updated = self._add_update(node) if node.target is aten.copy_.default else None
            if updated is None:
                self._values[node] = self._translate(node)
        except UnknownSizeError:
            raise NeedsPythonError("a size or a number in it depends on data") from None
        self.nodes.append(node)
        return updated

    def computes(self, node: Node) -> bool:
        """Otherwise the node's value is a constant of the trace."""
        return isinstance(self._values[node], _C.Val)

    def finish(self, outputs: list[Node], of_pass: _C.Pass) -> tuple[_C.Executor, list[Node]]:
        """Returns the executor, and the nodes that it takes."""
        for node in outputs:
            self._fusion.add_output(self._values[node])
        for value in self._inputs.values():
            self._fusion.add_input(value)
        nodes, inputs, options = self.nodes, list(self._inputs), self._options

        def reproducer(values: Sequence[Any]) -> str:
            return script_for_nodes(nodes, outputs, dict(zip(inputs, values, strict=True)), options)

        stand_in = functools.partial(run_nodes, nodes, inputs, outputs)
        on_build = check_fused if any(map(is_flex_attention, nodes)) else dump_runtime
        saved = [*map(is_only_saved, outputs)]
        executor = make_executor(
            self._fusion, self._device, options, reproducer, stand_in, on_build, of_pass, saved
        )
        return executor, inputs

    def _input_that_binds(self, expr: sympy.Expr) -> Callable[[], object] | None:
        source = self._size_sources.get(expr)
        return None if source is None else lambda: self._import(source)

    def _import(self, node: Node) -> None:
        if node in self._inputs or node in self._importing:
            return
        self._importing.add(node)
        try:
            value = node.meta.get("val")
            if isinstance(value, torch.Tensor):
                self._inputs[node] = self._make_tensor(value)
                self._input_storages[StorageWeakRef(value.untyped_storage())] += 1
            elif isinstance(value, torch.SymInt):
                self._inputs[node] = self._fusion.integer(self._symbols.convert(value))
            elif isinstance(value, torch.SymFloat):
                self._inputs[node] = self._fusion.runtime_real()
            else:
                raise NeedsPythonError(f"it takes a {type(value).__name__}")
        finally:
            self._importing.remove(node)

    def _value_of(self, node: Node) -> Any:
        if node in self._values:
            return self._values[node]
        traced = node.meta.get("val")
        if isinstance(traced, torch.SymInt):
            return self._fusion.integer(self._symbols.convert(traced))
        if isinstance(traced, int | float):
            return traced
        self._import(node)
        return self._inputs[node]

    def _is_host_scalar(self, value: torch.Tensor) -> bool:
        return self._device.type != "cpu" and value.is_cpu and value.ndim == 0

    def _data_type(self, value: torch.Tensor) -> _C.DataType:
        usable = self._options.target != "aten" and (
            value.device == self._device or (self._is_host_scalar(value) and not is_float8(value.dtype))
        )
        return data_type(value.dtype) if usable else _C.DataType.opaque

    def _make_tensor(self, value: torch.Tensor) -> _C.TensorView:
        if value.layout != torch.strided or value.is_nested:
            raise NeedsPythonError(f"it involves a {value.layout} tensor")
        tensor = self._fusion.make_tensor(self._data_type(value), self._symbols.convert_all(value.shape))
        tensor.on_host = self._is_host_scalar(value)
        self._declare_strides(tensor, value)
        return tensor

    def _declare_strides(self, tensor: _C.TensorView, value: torch.Tensor) -> None:
        # A strided input's pitch can be a symbol of its own, which planning reads off the real tensor.
        with contextlib.suppress(UnknownSizeError):
            tensor.strides = self._symbols.convert_all(value.stride())

    def _translate(self, node: Node) -> Any:
        traced = node.meta.get("val")
        if node.target is operator.getitem:
            whole, position = node.args
            assert isinstance(whole, Node) and isinstance(position, int)
            return self._values[whole][position]
        op = node.target
        if isinstance(traced, torch.SymInt | int) and _asks_for_size(node):
            return self._fusion.integer(self._symbols.convert(traced))
        if is_mutating_call(node):
            return self._add_mutating_call(node)
        if is_flex_attention(node):
            return self._add_flex_attention(node)
        if not isinstance(op, OpOverload):
            raise NeedsPythonError("it is not a dispatcher op")
        if op._schema.is_mutable:
            raise NeedsPythonError("it changes its arguments")
        if "val" not in node.meta and op._schema.returns:
            raise NeedsPythonError("its result was not traced")
        if is_collective(op) and not all(map(_is_contiguous, flatten_results(traced))):
            # The real result is contiguous, and a fusion would restride it before it has arrived.
            raise NeedsPythonError("its traced strides cannot be trusted")

        args, kwargs = map_arg((node.args, node.kwargs), self._value_of)
        self._fusion.set_origin(op._opname, source_line(node), is_in_half_op(node), is_on_lists(op))
        try:
            return self._generate(node, op, args, kwargs)
        except NotGeneratedError as refusal:
            reason = str(refusal)
        except (_C.UserError, _C.InternalError) as error:
            # Tracing has accepted this op, so the fault is ours.
            SESSION.count_failure()
            script = script_for_nodes([node], [node], {}, self._options)
            report_failure(f"{op}: {error}", script, self._options.strict)
            reason = f"the compiler failed: {error}"
        return self._add_aten_op(node, op, args, kwargs, reason)

    def _generate(self, node: Node, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if self._options.target == "aten":
            raise NotGeneratedError("the target is aten")
        convert = converter_for(op, self._options)
        traced = node.meta.get("val")
        results = flatten_results(traced)
        if any(self._is_host_scalar(value) for value in results):
            raise NotGeneratedError("it computes a scalar on the host")
        for value in (*results, *(x.meta.get("val") for x in node.all_input_nodes)):
            if isinstance(value, torch.Tensor) and self._data_type(value) == _C.DataType.opaque:
                kind = value.dtype if value.device == self._device else value.device
                raise NotGeneratedError(f"kernels do not handle tensors of {kind}")
            if isinstance(value, torch.Tensor) and not kernels_take(op, value.dtype):
                raise NotGeneratedError(f"kernels only move and convert {value.dtype}")
        if self._sees_storage and not is_view(op) and not all(map(_fills_its_storage, results)):
            raise NotGeneratedError("as_strided may read its storage beyond its elements")
        if eager_refuses(op, *map_arg((node.args, node.kwargs), lambda x: x.meta.get("val"))):
            raise NotGeneratedError("eager's CPU kernel refuses its arguments")

        calls = [
            Call(self._fusion, data_type(x.dtype), self._symbols.convert_all(x.shape), x.is_cpu)
            for x in results
        ]
        built = flatten_results(convert(calls, *args, **kwargs))
        finished = [self._as_traced(op, *each) for each in zip(built, calls, results, strict=True)]
        return finished if isinstance(traced, list | tuple) else finished[0]

    def _as_traced(
        self, op: OpOverload, tensor: _C.TensorView, call: Call, traced: torch.Tensor
    ) -> _C.TensorView:
        if tensor.dtype != call.dtype:
            raise _C.InternalError(f"{op} was traced to give {traced.dtype}, but its IR gives {tensor.dtype}")
        if tensor.strides is not None and not is_view(op):
            tensor = _C.copy(tensor, None)  # It changed nothing, but its result is a tensor of its own.
        if tensor.strides is None:
            self._declare_strides(tensor, traced)
        if tensor.shape != call.shape:  # Equal, but the trace knows a simpler form.
            tensor = _C.reshape(tensor, call.shape)
            self._declare_strides(tensor, traced)
        return tensor

    def _add_flex_attention(self, node: Node) -> Any:
        """All of its formula is generated, or none."""
        traced = node.meta["val"]
        try:
            graph, operands = expansion_of(node)
        except NotGeneratedError as refusal:
            raise NeedsPythonError(str(refusal)) from None
        self._values |= zip(graph.find_nodes(op="placeholder"), map(self._value_of, operands), strict=True)
        in_half_op = traced[0].dtype != torch.float32
        self._fusion.set_origin(str(node.target), source_line(node), in_half_op, between_products=True)
        for step in graph.nodes:
            if step.op == "call_function":
                self._values[step] = self._generate_step(step)
        results = map(self._value_of, tree_leaves(graph.output_node().args))

        def as_traced(value: torch.Tensor) -> _C.TensorView:
            tensor: _C.TensorView = next(results)
            self._declare_strides(tensor, value)
            return tensor

        return tree_map_only(torch.Tensor, as_traced, traced)

    def _generate_step(self, step: Node) -> Any:
        if not isinstance(step.target, OpOverload) or isinstance(step.meta.get("val"), torch.SymInt):
            return self._translate(step)
        try:
            return self._generate(step, step.target, *map_arg((step.args, step.kwargs), self._value_of))
        except NotGeneratedError as refusal:
            raise NeedsPythonError(f"it needs {step.target}, and {refusal}") from None

    def _result_for(self, op: OpOverload, traced: Any) -> Any:
        if isinstance(traced, list | tuple):
            return [self._result_for(op, item) for item in traced]
        if isinstance(traced, torch.Tensor):
            return self._make_tensor(traced)
        if isinstance(traced, torch.SymInt):
            return self._fusion.integer(self._symbols.convert(traced))
        if traced is not None and op.namespace != "aten":
            raise NeedsPythonError("it returns something other than tensors")
        if isinstance(traced, torch.SymFloat | torch.SymBool):
            raise UnknownSizeError
        return traced

    def _add_aten_op(self, node: Node, op: OpOverload, args: Any, kwargs: Any, reason: str) -> Any:
        results = self._result_for(op, node.meta.get("val"))
        if results is not None and not any(isinstance(x, _C.TensorView) for x in flatten_results(results)):
            raise NeedsPythonError("it returns no tensor")
        self.has_effects |= add_aten_op(self._fusion, op, args, kwargs, results, reason, node.is_impure())
        return results

    def _add_mutating_call(self, node: Node) -> Any:
        """The op changes copies, which the segmenter leaves out where nothing needs the old values."""
        try:
            call = read_mutating_call(node)
        except UnreadableCallError as refusal:
            raise NeedsPythonError(str(refusal)) from None
        if self._sees_storage:
            raise NeedsPythonError("as_strided may read the storage that it changes")
        self._fusion.set_origin(call.op._opname, source_line(node))
        changes = [self._copy_to_change(base) for base in call.bases]

        def argument(changed: Changed) -> Any:
            table = changes[changed.base][0]
            geometry = [self._fusion.integer(x) for x in self._symbols.convert_all(changed.geometry)]
            return _C.StridedView(table, geometry) if geometry else table

        kwargs = tree_map_only(Changed, argument, map_arg(call.kwargs, self._value_of))
        traced = node.meta["val"]
        results = self._result_for(call.op, traced[: len(traced) - len(call.new_values)])
        # Such ops often keep state of their own, or talk to other ranks, so they stay in order.
        self.has_effects |= add_aten_op(
            self._fusion,
            call.op,
            (),
            kwargs,
            results,
            "it has no generated kernel",
            impure=True,
            changes=changes,
        )
        return [*results, *tree_map_only(Changed, lambda changed: changes[changed.base][1], call.new_values)]

    def _copy_to_change(self, base: Node) -> tuple[_C.TensorView, _C.TensorView]:
        """Returns the copy, and the tensor that it becomes."""
        new = self._make_tensor(base.meta["val"])
        if new.dtype == _C.DataType.opaque or new.on_host or new.strides is None:
            raise NeedsPythonError("it changes a tensor that kernels cannot copy")
        table = _C.copy(self._value_of(base), None)
        table.strides = new.strides
        return table, new

    def _add_update(self, node: Node) -> Node:
        target, source = node.args[:2]
        if not isinstance(target, Node) or not isinstance(source, Node) or target.op != "placeholder":
            raise NeedsPythonError("it changes a tensor that is not an input")
        value, tensor = self._value_of(source), self._value_of(target)
        old, new = target.meta["val"], source.meta["val"]
        if (old.device, old.dtype, tensor.shape) != (new.device, new.dtype, value.shape):
            raise NeedsPythonError("it converts while it copies")
        if target in self._updated or self._input_storages[StorageWeakRef(old.untyped_storage())] > 1:
            raise NeedsPythonError("another input shares the memory that it changes")
        self._fusion.set_origin("copy_", source_line(node))
        self._fusion.add_update(tensor, value)
        self._values[node] = self._values[target] = value
        self._updated.add(target)
        self.has_effects = True
        return target

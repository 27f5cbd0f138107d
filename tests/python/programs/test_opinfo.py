"""PyTorch's OpInfo samples against eager, forward and backward.

By default a few ops that must be generated, and a seeded sample of the rest. NVFUSER_TEST_OPINFO=all runs
every op. scripts/op_table.py turns that run's --junitxml into docs/ops.md.
"""

import contextlib
import os
import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from nvfuser_backend import Report
from opinfo_database import EXCEPTIONS, ROUNDED_DIFFERENTLY, core, op_db
from rounding import RoundingError, assert_as_good_as_eager, positions_that_vary
from support import DEVICE, aten_ops, compiled, kernels, reporting

_GENERATED_OPS = """
    add argmax cat constant_pad_nd cumsum div.floor_rounding gather index_put log_softmax
    nn.functional.layer_norm pow remainder roll scatter_reduce.amax sort var_mean where
"""
_REWRITTEN_IN_DYNAMOS_GRAPH = ("nn.functional.embedding_bag", "nn.functional.interpolate")
_SAMPLED_CASES = 10
_DTYPES = (torch.float32, torch.bfloat16, torch.int64)
_SAMPLES_PER_GRAPH = 8
_MOST_ELEMENTS = 10_000
_OPINFOS_SEED = 42  # Its random ops set this themselves, which a trace does not repeat.

# Their values are not a function of their arguments.
_UNINITIALIZED = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
# Which of equal values they pick is unspecified. test_sorting.py checks that kernels pick the earliest.
_ANY_OF_EQUALS = "argsort kthvalue median msort sort topk"


class _Watcher(TorchDispatchMode):
    draws = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.draws |= torch.Tag.nondeterministic_seeded in op.tags
        return op(*args, **(kwargs or {}))


def _tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _is_small_and_strided(sample):
    tensors = _tensors((sample.input, sample.args, sample.kwargs))
    return all(x.layout == torch.strided and x.numel() <= _MOST_ELEMENTS for x in tensors)


def _edge_samples(op, dtype):
    """Zeros, infinities, NaN and values near the seams of functions."""
    generators = []
    for kind, arity in ((core.UnaryUfuncInfo, "unary"), (core.BinaryUfuncInfo, "binary")):
        if isinstance(op, kind):
            values = ("small", "extremal") if dtype.is_floating_point else ("small",)
            generators += [getattr(core, f"generate_elementwise_{arity}_{x}_value_tensors") for x in values]
    return [sample for generate in generators for sample in generate(op, device=DEVICE, dtype=dtype)]


def _break_ties(x):
    """Neighbouring codes of a float are distinct too, where its values would round to the same."""
    codes = torch.randperm(x.numel(), device=x.device).view(x.shape) - x.numel() // 2
    values = (codes.abs() + 0x3000).short().view(torch.bfloat16) * codes.sign()
    x.detach().copy_(values if x.is_floating_point() else codes)


def _calls(op, dtype, requires_grad):
    """(args, kwargs) of samples from all over the op's list, every other one not contiguous, and whether
    they draw random numbers. Then there is only one, since each expects a fresh generator."""
    samples = op.sample_inputs(DEVICE, dtype, requires_grad=requires_grad)
    samples = list(filter(_is_small_and_strided, samples))
    positions = torch.randperm(len(samples))[:_SAMPLES_PER_GRAPH].tolist()
    chosen = [samples[i] if n % 2 else samples[i].noncontiguous() for n, i in enumerate(positions)]
    calls = []
    for sample in chosen + _edge_samples(op, dtype):
        if op.name in _ANY_OF_EQUALS.split() and not sample.kwargs.get("stable"):
            _break_ties(sample.input)
        call = (sample.input, *sample.args), sample.kwargs
        program, tensors = _program(op, [call]), _tensors(call)
        try:
            with _Watcher() as watcher:
                program(*_copies(tensors))
            _results(program, _copies(tensors), dtype)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
            continue
        if watcher.draws:
            return [call], True
        calls.append(call)
    return calls, False


def _copies(tree, widen=False):
    def copy(x):
        dtype = torch.float64 if widen and x.is_floating_point() else x.dtype
        if 0 in x.stride():
            return x.detach().to(dtype).requires_grad_(x.requires_grad)
        fresh = torch.empty_strided(x.shape, x.stride(), dtype=dtype, device=x.device)
        fresh.untyped_storage().fill_(0)  # as_strided sees the gaps.
        return fresh.copy_(x.detach()).requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, copy, tree)


def _program(op, calls):
    """All the calls as one function of their tensors."""
    leaves, structure = tree_flatten(calls)

    def apply_all(*tensors):
        given = iter(tensors)
        filled = [next(given) if isinstance(x, torch.Tensor) else x for x in leaves]
        results = _tensors([op(*args, **kwargs) for args, kwargs in tree_unflatten(filled, structure)])
        return [x.zero_() for x in results] if op.name in _UNINITIALIZED.split() else results

    # Dynamo need not follow OpInfo's Python, since AOTAutograd traces through it.
    if op.name not in _REWRITTEN_IN_DYNAMOS_GRAPH:
        torch.compiler.allow_in_graph(apply_all)
    return lambda *tensors: apply_all(*tensors)


def _results(program, tensors, dtype):
    """Incoming gradients are rounded to `dtype`, so that a run in float64 gets the same ones."""
    torch.manual_seed(_OPINFOS_SEED)
    outputs = program(*tensors)
    roots = [y for y in outputs if y.requires_grad]
    leaves = [x for x in tensors if x.requires_grad]
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(y.shape, generator=generator).to(dtype).to(y) for y in roots]
    gradients = torch.autograd.grad(roots, leaves, seeds, materialize_grads=True) if roots and leaves else ()
    return [*outputs, *gradients, *tensors]


def _results_in_float64(op, calls, dtype):
    widened = tree_map_only(torch.dtype, lambda x: torch.float64 if x.is_floating_point else x, calls)
    with torch.backends.cudnn.flags(enabled=False):  # It takes float64, but refuses some samples.
        return _results(_program(op, widened), _copies(_tensors(calls), widen=True), dtype)


def _cases():
    cases = [
        pytest.param(op, dtype, id=f"{op.full_name}-{str(dtype).removeprefix('torch.')}")
        for op in op_db
        for dtype in _DTYPES
        if op.supports_dtype(dtype, DEVICE)
    ]
    if os.environ.get("NVFUSER_TEST_OPINFO") == "all":
        return cases
    sampled = {case.id for case in random.Random(0).sample(cases, _SAMPLED_CASES)}
    return [
        case for case in cases if case.id in sampled or case.values[0].full_name in _GENERATED_OPS.split()
    ]


@pytest.mark.parametrize(("op", "dtype"), _cases())
def test_samples_match_eager(op, dtype, request, record_property):
    must_be_generated = op.full_name in _GENERATED_OPS.split()
    requires_grad = (
        op.supports_autograd and dtype in op.supported_backward_dtypes(DEVICE) and dtype.is_floating_point
    )
    calls, draws = _calls(op, dtype, requires_grad)
    if not calls and not must_be_generated:
        pytest.skip("eager takes none of its samples")
    program, tensors = _program(op, calls), _tensors(calls)
    eager = precise = _results(program, _copies(tensors), dtype)
    with contextlib.suppress(RuntimeError):  # Some arguments do not go with float64.
        precise = eager if draws else _results_in_float64(op, calls, dtype)

    def compare(function):
        assert_as_good_as_eager(_results(function, _copies(tensors), dtype), eager, precise)

    if reason := EXCEPTIONS.get(request.node.callspec.id):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=False))
    try:
        with reporting() as report:
            compare(compiled(program, fallback_random=draws))
    except Exception as error:
        if not must_be_generated:
            torch._dynamo.reset()
            try:
                compare(torch.compile(program, backend="aot_eager", fullgraph=True))
            except Exception:
                pytest.skip("it fails under aot_eager too")
        if isinstance(error, RoundingError):
            if request.node.callspec.id in ROUNDED_DIFFERENTLY:
                pytest.xfail(str(error))
            if error.positions <= positions_that_vary(lambda: _results(program, _copies(tensors), dtype)):
                pytest.xfail(f"Eager's own result changes from run to run. {error}")
        raise
    assert kernels(report) or not must_be_generated
    record_property("draws", draws)
    for phase in ("forward", "backward"):
        part = Report([segment for segment in report.segments if segment.phase == phase])
        record_property(f"{phase}_kernels", len(kernels(part)))
        record_property(f"{phase}_aten", " ".join(sorted(set(aten_ops(part)))))

"""Jagged nested tensors, through torch.compile and FusionDefinition."""

import math

import pytest
import torch
import torch.nn.functional as F

import nvfuser_backend
import ragged_cases
from kernels import make_step
from nvfuser_backend import FusionDefinition
from support import DEVICE, aten_ops, compiled, counting, kernels, quarters, randn, reporting

# Empty components at both ends and inside, and one that holds nearly everything.
SKEWED = [0, 3, 0, 0, 700, 1, 5, 0]


def offsets_of(lengths, device=DEVICE):
    return F.pad(torch.tensor(lengths, device=device), (1, 0)).cumsum(0)


def jagged(values, offsets, longest=None):
    longest = longest or int(offsets.diff().max())
    return torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=0, max_seqlen=longest)


@pytest.mark.parametrize("case", ragged_cases.CASES, ids=lambda case: case.name)
def test_the_benchmarks_programs_never_pad(case, monkeypatch):
    """No memory could hold these padded, so only the back end is told so large a bound."""
    lengths = [3, 1, 290, 17, 1, 130]
    inputs = [randn(sum(lengths), 256), offsets_of(lengths)]
    inputs += [randn(256), randn(256)] if "norm" in case.name else []
    grads = [torch.randn_like(inputs[0])] if case.train else []
    expected = make_step(case.wrap(case.program), inputs, grads)()
    monkeypatch.setattr(ragged_cases, "LONGEST", 2**40)
    with reporting() as report:
        results = make_step(case.wrap(compiled(case.program)), inputs, grads)()
    torch.testing.assert_close(results, expected, atol=1e-4, rtol=1e-4)
    assert aten_ops(report) == []
    assert "Ragged" in kernels(report)


def test_a_norm_shares_the_ragged_reductions_read():
    x = jagged(randn(sum(SKEWED), 64), offsets_of(SKEWED))
    with reporting() as report:
        compiled(lambda x: F.layer_norm(x, (64,)).sum(1))(x)
    assert [s.scheduler for s in report.segments if "var_mean" in s.ops] == ["Ragged"]


PROGRAMS = {
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.mean(1, keepdim=True),
    "amax": lambda x: x.amax(1),
    "amin": lambda x: x.amin(1),
    "softmax": lambda x: x.softmax(1).values(),
    "centre": lambda x: (x - x.sum(1, keepdim=True)).values(),
    "padded": lambda x: x.sin().to_padded_tensor(0.5) * 2,
    "argmax": lambda x: x.argmax(1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_skewed_lengths(name):
    values = quarters(sum(SKEWED), 6)
    values[3:600, 0] = -math.inf  # Whole chunks that softmax must pass over.
    x = jagged(values, offsets_of(SKEWED))
    with reporting() as report:
        result = compiled(PROGRAMS[name])(x)
    torch.testing.assert_close(result, PROGRAMS[name](x), equal_nan=True)
    assert aten_ops(report) == []


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.bool])
def test_extremes_of_integers_ignore_the_padding(dtype):
    def program(x):
        return x.amax(1), x.amin(1)

    x = jagged(
        torch.tensor([[-2], [-1], [-3], [0], [-2], [-2], [-1]], device=DEVICE).to(dtype), offsets_of([2, 5])
    )
    torch.testing.assert_close(compiled(program)(x), program(x))


def test_the_backward_of_padding():
    values, offsets = quarters(9, 4).requires_grad_(), offsets_of([2, 0, 7])

    def loss(x):
        return x.to_padded_tensor(1.0).flip(1).cumsum(1).square().sum()

    found, expected = (
        torch.autograd.grad(f(jagged(values, offsets)), values) for f in (compiled(loss), loss)
    )
    torch.testing.assert_close(found, expected)


def test_a_bound_below_the_longest_component_cuts_it_as_in_eager():
    values, offsets = quarters(12, 4), offsets_of([2, 10])

    def program(values, offsets):
        return torch.ops.aten._jagged_to_padded_dense_forward(values, [offsets], [5], 0.0).sum(1)

    torch.testing.assert_close(
        compiled(program)(values, offsets), torch.stack([values[:2].sum(0), values[2:7].sum(0)])
    )


def test_new_lengths_and_totals_compile_nothing():
    program = compiled(lambda x: x - x.mean(1, keepdim=True))
    for number, lengths in enumerate([[4, 9, 2], [1, 1, 13], [300, 2, 41], [7, 700, 8]]):
        x = jagged(randn(sum(lengths), 8), offsets_of(lengths), longest=1000)
        with counting() as grown:
            torch.testing.assert_close(program(x).values(), (x - x.mean(1, keepdim=True)).values())
        assert number == 0 or grown["kernels_compiled"] == 0


def definition(shape, dim, build, **options):
    fd = FusionDefinition(options=options)
    data, extents = fd.define_tensor(shape), fd.define_tensor([-1], dtype=torch.int64)
    for output in build(fd.ops, fd.ops.as_nested(data, extents, dim)):
        fd.add_output(output)
    return fd


@pytest.mark.parametrize("options", [{}, {"target": "aten"}], ids=["generated", "aten"])
@pytest.mark.parametrize(("shape", "dim"), [([-1], 0), ([-1, 4], 0), ([3, -1], -1), ([2, -1, 5], 1)])
def test_as_nested_on_any_dimension(shape, dim, options):
    axis = dim % len(shape)

    def build(ops, x):
        largest = ops.amax(x, axis + 1, keepdim=True)
        flat = [ops.as_flat(y) for y in (ops.sub(x, largest), ops.softmax(x, axis + 1))]
        return ops.sum(x, axis + 1), ops.mean(ops.abs(x), axis + 1), *flat, ops.to_padded(x, 4, -1.0)

    data = quarters(*(sum(SKEWED) if extent == -1 else extent for extent in shape))
    pieces = data.split(SKEWED, dim)
    filled = [piece for piece in pieces if piece.numel() > 0]
    after = [0, 0] * (len(shape) - 1 - axis)
    expected = [
        torch.stack([piece.sum(dim) for piece in pieces], axis),
        torch.stack([piece.abs().mean(dim) for piece in pieces], axis),
        torch.cat([piece - piece.amax(dim, keepdim=True) for piece in filled], dim),
        torch.cat([piece.softmax(dim) for piece in filled], dim),
        torch.stack([F.pad(piece, [*after, 0, 4 - piece.shape[dim]], value=-1.0) for piece in pieces], axis),
    ]
    results = definition(shape, dim, build, **options).execute([data, torch.tensor(SKEWED, device=DEVICE)])
    torch.testing.assert_close(results, expected, equal_nan=True)


def test_components_of_no_data_at_all():
    fd = definition(
        [-1, 4], 0, lambda ops, x: [ops.sum(x, 1), ops.to_padded(x, 2, 7.0), ops.as_flat(ops.neg(x))]
    )
    sums, padded, flat = fd.execute([randn(0, 4), torch.zeros(3, dtype=torch.int64, device=DEVICE)])
    assert (sums.tolist(), padded.unique().tolist(), flat.shape) == ([[0] * 4] * 3, [7], (0, 4))


@pytest.mark.parametrize("extents", [[3, -1, 8], [3, 5, 1], [3, 5, 3], [2**63 - 1, 2**63 - 1, 12]])
@pytest.mark.parametrize("target", ["emulator", "aten"])
def test_wrong_extents_are_an_error(extents, target):
    # Not on a GPU, where the assertion would end the whole process's CUDA context.
    fd = definition([-1, 4], 0, lambda ops, x: [ops.as_flat(ops.neg(x))], target=target)
    with pytest.raises(RuntimeError, match="ragged extents are negative, or do not add up"):
        fd.execute([torch.ones(10, 4), torch.tensor(extents)])


def test_a_definition_takes_and_returns_nested_tensors():
    fd = FusionDefinition()
    x = fd.define_nested_tensor([-1, -1, 8])
    gate = fd.define_nested_tensor([-1, -1, 1], like=x)
    padded = fd.define_tensor([-1, 700, 8])
    centred = fd.ops.sub(x, fd.ops.mean(x, -1, keepdim=True))
    fd.add_output(fd.ops.add(fd.ops.mul(centred, gate), fd.ops.from_padded(padded, x)))
    rebuilt = {}
    exec(repr(fd), rebuilt)

    offsets = offsets_of(SKEWED)
    a, b = (jagged(quarters(sum(SKEWED), width), offsets) for width in (8, 1))
    dense = quarters(len(SKEWED), 700, 8)
    (result,) = rebuilt["fd"].execute([a, b, dense])
    rows = torch.cat([dense[i, :length] for i, length in enumerate(SKEWED)])
    assert result.shape == a.shape
    torch.testing.assert_close(result.values(), (a.values() - a.values().mean(-1, True)) * b.values() + rows)
    assert aten_ops(nvfuser_backend.explain(fd.execute, [a, b, dense])) == []
    with pytest.raises(RuntimeError, match="does not share the offsets of T0"):
        fd.execute([a, jagged(b.values(), offsets.clone()), dense])


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda ops, x: [ops.flip(x, 1)], "flip is not defined in this way for a ragged tensor"),
        (lambda ops, x: [ops.sum(x, 0)], "sum is not defined in this way for a ragged tensor"),
        (lambda ops, x: [ops.argmax(x, 1)], "not defined along a ragged dimension"),
        (lambda ops, x: [ops.add(x, ops.as_flat(x))], "a ragged dimension broadcasts only with"),
        (lambda ops, x: [ops.as_flat(ops.as_flat(x))], "has no ragged dimension"),
    ],
)
def test_what_has_no_meaning_for_a_ragged_tensor_is_refused(build, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        definition([-1, 4], 0, build)

"""Decompositions and converters against eager: precision, bounds, special values, layouts, refusals.

Tensors of special values are short, since eager's vectorized CPU loops treat NaN unlike their own tails.
"""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from support import (
    DEVICE,
    assert_same,
    aten_ops,
    check,
    compiled,
    needs_gpu,
    quarters,
    randint,
    randn,
    reporting,
)

aten = torch.ops.aten


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def copies(x, count):
    """Each op gets a leaf of its own, so that its gradient is not summed with others."""
    return [x.clone().requires_grad_() for _ in range(count)]


def check_each(functions, x, **expectations):
    def program(xs):
        return [f(x) for f, x in zip(functions, xs, strict=True)]

    return check(program, copies(x, len(functions)), **expectations)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mean_losses_of_more_rows_than_half_types_count(dtype):
    def program(x, target, weight):
        image, pixels = x.t().contiguous().view(1, 2, 350, 200), target.view(1, 350, 200)
        return torch.stack([F.cross_entropy(x, target), F.nll_loss(image, pixels, weight)])

    x, target, weight = tensor([0, 10], dtype).repeat(70000, 1), randint(2, 70000), tensor([1, 2], dtype)
    x, precise = x.requires_grad_(), x.detach().double().requires_grad_()
    with reporting() as report:
        loss = compiled(program)(x, target, weight)
        loss.backward(tensor([1024, 0], dtype))
    expected = program(precise, target, weight.double())
    expected.backward(tensor([1024, 0], torch.float64))
    assert_same(loss, expected.to(dtype))
    assert_same(x.grad, precise.grad.to(dtype))
    assert aten_ops(report) == []


def test_float16_cross_entropy_counts_once():
    x = randn(256, 1000, dtype=torch.float16).requires_grad_()
    with reporting() as report:
        compiled(lambda x, y: F.cross_entropy(x, y))(x, randint(1000, 256)).backward()
    assert [segment.scheduler for segment in report.segments if segment.phase == "backward"] == ["PointWise"]


def test_weight_norm():
    def program(half, half_length, vector, length):
        weight_norm = aten._weight_norm_interface
        return weight_norm(half, half_length, 0)[0], weight_norm(vector, length, 0)[0]

    half, half_length = torch.full((4, 4), 60000).half(), torch.full((4, 1), 2).half()  # Its norm overflows.
    inputs = (x.to(DEVICE).requires_grad_() for x in (half, half_length, randn(5), randn(5)))
    check(program, *inputs, aten=["_weight_norm_interface_backward"])


def test_dropout_scales_gradients_as_it_scales_values():
    x = (randn(4096).abs() + 1).bfloat16().requires_grad_()
    y = compiled(lambda x: F.dropout(x, 0.1))(x)
    assert torch.equal(torch.autograd.grad(y, x, x.detach())[0], y)


def test_running_averages_round_once():
    def program(x, mean, variance):
        F.batch_norm(x, mean, variance, training=True)

    x, (mean, variance) = randn(8, 256, dtype=torch.bfloat16), randn(2, 256, dtype=torch.bfloat16).abs()
    expected = mean.float(), variance.float()
    program(x.float(), *expected)
    compiled(program)(x, mean := mean.clone(), variance := variance.clone())
    assert_same((mean, variance), [each.bfloat16() for each in expected], atol=0, rtol=0)


def test_statistics_stay_wide_beside_float32_parameters():
    def program(x, weight):
        statistics = aten.native_batch_norm(x, weight, weight, None, None, True, 0.1, 1e-5)[1:]
        if not x.is_cpu:
            return statistics
        return (
            statistics,
            aten.native_layer_norm(x, [4], weight, weight, 1e-5)[1:],
            aten.native_group_norm(x, weight, weight, 3, 4, 4, 2, 1e-5)[1:],
        )

    check(program, randn(3, 4, 4, dtype=torch.bfloat16), randn(4))


def test_result_types_and_sizes_that_pytorch_mistraces():
    def program(half, single, column):
        return (
            F.binary_cross_entropy_with_logits(half, half.detach() * 0, single, reduction="none"),
            F.huber_loss(half.detach(), single),
            F.soft_margin_loss(half.detach() * 0, single),
            column.norm(dim=-1),
        )

    half, column = torch.zeros(4, dtype=torch.float16, device=DEVICE), randn(3, 1)
    check(program, half.requires_grad_(), tensor([1, 2, 0.5, 4]), column.requires_grad_())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_bounds_round_as_in_eager(dtype):
    """0.3 rounds up in both types, and 0.9 down."""
    functions = [
        lambda x: F.hardtanh(x, -0.9, 0.9),
        lambda x: F.hardtanh(x, -0.3, 0.3),
        lambda x: F.threshold(x, 0.3, 5),
        lambda x: F.hardshrink(x, 0.3),
        lambda x: F.softshrink(x, 0.3),
        lambda x: x.clamp(-0.3, 0.9),
    ]
    check_each(functions, tensor([-1, -0.9, -0.3, 0, 0.3, 0.9, 1], dtype))


def test_bounds_of_logit():
    check(lambda x: x.logit(1e-6), tensor([0.25, 1, 2], torch.bfloat16))
    x = tensor([0.1, 0.9], torch.float16)
    check(lambda x: aten.logit_backward(torch.ones_like(x), x, 0.1) == 0, x, kernels_are=["PointWise"])


def test_nan_values_and_arguments():
    functions = [
        lambda x: F.smooth_l1_loss(x, torch.zeros_like(x), reduction="none"),
        lambda x: F.softshrink(x, 0.3),
        lambda x: F.hardshrink(x, nan),
        lambda x: F.threshold(x, nan, 1),
        lambda x: F.hardtanh(x, -0.3, 0.3),
        lambda x: x.clamp(nan, 1),
        lambda x: x.clamp_max(nan),
        lambda x: x.logit(0.1),
        lambda x: x.logit(-0.1),
        torch.relu,
    ]
    check_each(functions, tensor([nan, -inf, -2, 0.25, 0.5, inf]))


def assert_same_signs(program, *args):
    with reporting() as report:
        results = compiled(program)(*args)
    assert_same([y.signbit() for y in results], [y.signbit() for y in program(*args)])
    assert aten_ops(report) == []


def test_signs_of_zero():
    def program(x):
        return (
            x.relu(),
            x.clamp(0, 1),
            x.clamp(max=0),
            F.relu6(x),
            x.frac(),
            F.hardshrink(x),
            F.threshold(x, -1, 0),
        )

    assert_same_signs(program, tensor([-0.0, 0.0, -2, 2]))
    assert_same_signs(lambda x: [F.softshrink(x)], tensor([-0.0, -0.25]).repeat(32))


@needs_gpu
def test_a_gpu_puts_negative_zero_below_zero():
    def program(x, y):
        return (
            torch.maximum(x, y),
            torch.minimum(x, y),
            x.clamp(min=-0.0),
            x.clamp(max=-0.0),
            x.clamp(y, y + 1),
        )

    assert_same_signs(program, tensor([-0.0, 0.0]), tensor([0.0, -0.0]))


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 2, 0, 1)], ids=["channels_last", "permuted"])
def test_layouts(order):
    def program(x, plain, target):
        return (
            F.pixel_shuffle(x, 2),
            F.pixel_unshuffle(x, 2),
            F.channel_shuffle(x.contiguous(memory_format=torch.channels_last), 2),
            F.channel_shuffle(x.contiguous(memory_format=torch.channels_last), 1),
            F.pad(x, (1, 1, 1, 1), "reflect"),
            F.pad(x, (1, 1, 1, 1), "replicate"),
            F.pad(x[:, :, None], (1, 1, 1, 1, 0, 0), "replicate"),
            x.roll(1, 2),
            x.roll(1),
            x.tril(),
            torch.stack([x, x]),
            F.logsigmoid(x),
            torch.xlogy(x, plain),
            F.batch_norm(x, plain[0, :, 0, 0], plain[1, :, 0, 0]),
            F.nll_loss(x, target, reduction="none"),
        )

    x = torch.empty_permuted((2, 8, 4, 6), order, device=DEVICE).copy_(quarters(2, 8, 4, 6))
    check(program, x, quarters(2, 8, 4, 6).abs() + 1, randint(8, 6, 4, 2).permute(2, 1, 0))


REFUSED = {
    "negative beta": lambda x, index: F.smooth_l1_loss(x, x, beta=-1.0),
    "zero alpha": lambda x, index: F.celu(x, 0.0),
    "integer gelu": lambda x, index: F.gelu(x.long()),
    "integer glu": lambda x, index: F.glu(x.long()),
    "integer softmax": lambda x, index: x.long().softmax(0),
    "integer hardshrink": lambda x, index: F.hardshrink(x.long()),
    "boolean subtraction": lambda x, index: 1 - x.bool(),
    "negative integer power": lambda x, index: x.long() ** -1,
    "bound past int8": lambda x, index: x.char().clamp(-300, 300),
    "fill past float16": lambda x, index: x.half().masked_fill(x > 0, -1e9),
    "pad past int8": lambda x, index: F.pad(x.char(), (1, 1), value=300),
    "negative padding": lambda x, index: F.unfold(x[None], 2, padding=-1),
    "weight of another type": lambda x, index: F.cross_entropy(x.half(), index, x[0]),
    "norm of mixed types": lambda x, index: F.layer_norm(x, (6,), x[0].half()),
    "too few targets": lambda x, index: F.nll_loss(x.view(1, 1, 5, 6), index.view(1, 5, 1)),
    "too few rows to copy": lambda x, index: x.index_copy(0, index, x[:1]),
    "too narrow rows to reduce": lambda x, index: x.index_reduce(0, index, x[:, :1], "amax"),
    "source of another type": lambda x, index: x.scatter_add(0, index[:, None], x.half()),
    "sum as a reduction of slices": lambda x, index: x.index_reduce(0, index, x, "sum"),
    "factor past int8": lambda x, index: x.char().index_add(0, index, x.char(), alpha=300),
    "rank of zero": lambda x, index: x.kthvalue(0),
    "too short a slice": lambda x, index: x.slice_scatter(x[:1], 0, 0, 2),
    "mask of one row": lambda x, index: x.index_put((x[:1] > 0,), x[0, 0]),
    "values of another type": lambda x, index: x.index_put((index,), x[0].half()),
}


@pytest.mark.parametrize("program", REFUSED.values(), ids=REFUSED)
def test_eagers_errors_are_raised(program):
    inputs = randn(5, 6), randint(1, 5)
    with pytest.raises((RuntimeError, IndexError)) as eagers:
        program(*inputs)
    with pytest.raises((RuntimeError, IndexError)) as ours:
        compiled(program)(*inputs)
    assert str(eagers.value).splitlines()[0] in str(ours.value)


def test_dropout_needs_a_probability():
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        compiled(lambda x: torch.dropout(x, 1.5, True))(randn(4))


def test_asking_eager_adds_no_guard():
    program = compiled(lambda x, y: F.cross_entropy(F.layer_norm(x, (8,)).relu(), y), dynamic=True)
    program(randn(5, 8), randint(8, 5))
    with torch.compiler.set_stance("fail_on_recompile"):
        program(randn(20, 8), randint(8, 20))


@needs_gpu
def test_aten_runs_what_only_the_cpu_refuses():
    check(lambda x: x.clamp(max=1e6), randn(8, dtype=torch.float16), aten=["clamp"])


def test_the_tracer_is_left_as_it_was():
    ops = (aten.softshrink.default, aten.linalg_vector_norm.default)
    before = [dict(op.py_kernels) for op in ops]
    check(lambda x: F.softshrink(x), randn(4), kernels_are=["PointWise"])
    assert [op.py_kernels for op in ops] == before

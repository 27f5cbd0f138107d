"""Reductions, and the normalisations that are made of them."""

import pytest
import torch
import torch.nn.functional as F

from kernel_cases import rms_norm
from support import (
    FLOATS,
    INTEGERS,
    assert_same,
    aten_ops,
    check,
    compiled,
    kernels,
    quarters,
    randint,
    randn,
    reporting,
)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floating_reductions_of_one_tensor_share_a_kernel(dtype):
    def program(x):
        return x.sum(1), x.mean(1), x.amax(1), x.amin(1), x.var(1), x.argmax(1), x.min(1)

    check(program, quarters(5, 72, dtype=dtype), kernels_are=["Reduction"])


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.bool], ids=str)
def test_integer_and_bool_reductions(dtype):
    def program(x):
        return x.sum(1), x.amax(1), x.amin(1), x.any(1), x.all(1)

    x = randint(120, 5, 70, low=-120).to(dtype)
    x[0], x[1] = 0, 1
    check(program, x, kernels_are=["Reduction"])


@pytest.mark.parametrize("dims", [(2,), (0,), (1,), (0, 2), (0, 1, 2)], ids=str)
def test_any_dimensions_with_a_prologue_and_an_epilogue(dims):
    def program(x, y):
        return (x * y).sum(dims, keepdim=True).relu() + 1

    check(program, quarters(6, 7, 20), quarters(7, 1), kernels_are=["Reduction"])


def test_half_types_accumulate_in_float32():
    check(torch.sum, randn(3000, dtype=torch.bfloat16).abs(), kernels_are=["Reduction"])


def test_a_long_sum_repeats_bit_for_bit(monkeypatch):
    total, x = compiled(lambda x: x.sum()), randn(200_000)
    results = []
    for order_of_blocks in "012":
        monkeypatch.setenv("NVFUSER_EMULATOR_SEED", order_of_blocks)
        results.append(total(x).item())
    assert results[0] == pytest.approx(x.double().sum().item(), abs=1e-2)
    assert len(set(results)) == 1


NORMS = {
    "softmax": lambda x, weight: (x + weight).softmax(-1),
    "log_softmax": lambda x, weight: (x + weight).log_softmax(-1),
    "layer_norm": lambda x, weight: F.layer_norm(x, x.shape[-1:], weight, weight),
    "rms_norm": lambda x, weight: F.rms_norm(x, x.shape[-1:], weight, 1e-6),
    "written_out_rms_norm": rms_norm,
    "group_norm": lambda x, weight: F.group_norm(x, 2, weight[:4], weight[4:8]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", NORMS)
def test_a_normalisation_is_one_persistent_kernel(name, dtype):
    # Eager rounds its intermediate values to 16 bits on some devices, so float64 is the reference.
    x, weight = quarters(3, 4, 40, dtype=dtype), quarters(40, dtype=dtype)
    with reporting() as report:
        result = compiled(NORMS[name])(x, weight)
    assert_same(result, NORMS[name](x.double(), weight.double()).to(dtype))
    assert (kernels(report), aten_ops(report)) == (["InnerPersistent"], []), report


def test_reductions_along_different_dimensions_are_separate_kernels():
    def program(x):
        return (x - x.amax(1, keepdim=True)).amin(0).softmax(0)

    report = check(program, quarters(6, 20))
    assert len(report.segments) > 1
    assert any(segment.reason for segment in report.segments), report


def test_pairwise_distance_is_one_reduction():
    check(torch.pairwise_distance, randn(6, 70), randn(6, 70), kernels_are=["Reduction"])


def test_a_weights_gradient_is_summed_for_each_sample_beside_a_scales():
    def program(x, weight, scale):
        return F.rms_norm(x, (256,), weight) * (1 + scale)

    args = [x.requires_grad_() for x in (randn(8, 512, 256), randn(256), randn(8, 1, 256))]
    check(program, *args, kernels_are=["InnerPersistent", "InnerOuter", "Reduction"], atol=2e-3, rtol=1e-4)


def test_a_total_takes_the_rows_of_a_norm_first():
    def program(x):
        y = x * x.square().mean(-1, keepdim=True).rsqrt()
        return y, y.abs().amax(), y.flatten().amin()

    report = check(program, randn(4096, 256), atol=1e-5, rtol=1e-5)
    assert kernels(report)[0] == "InnerPersistent"
    assert sum(segment.bytes for segment in report.segments[1:]) < 2**17


def test_sums_that_go_back_to_the_elements_are_not_staged():
    def program(x):
        y = x * x.mean((2, 3), keepdim=True).sigmoid()
        return y - y.mean((0, 2, 3), keepdim=True)

    report = check(program, randn(16, 64, 32, 32), atol=1e-5, rtol=1e-5)
    assert kernels(report) == ["Reduction", "OuterPersistent"]


def test_logsumexp_shares_the_one_pass_of_a_softmax():
    x = randn(6, 300)
    x[0], x[1, 5], x[2, 7], x[3, :299] = -torch.inf, torch.inf, torch.nan, -torch.inf
    report = check(lambda x: (x.logsumexp(1), x.log_softmax(1)[:, 0] * 2), x)
    assert kernels(report)[0] == "Reduction"
    assert sum((each.source or "").count("SoftmaxSums<float> reducer") for each in report.segments) == 1


def test_a_mean_of_one_hot_rows_has_lanes_that_share_their_index():
    def program(indices):
        return (indices[..., None] == torch.arange(12, device=indices.device)).float().mean(0)

    report = check(program, randint(12, 500, 3), kernels_are=["Reduction"])
    assert "lane < 4" in report.segments[0].source


def test_reductions_along_two_equal_axes_whose_rows_are_split():
    def nearest_both_ways(a, b):
        distances = (a[:, :, None] - b[:, None]).abs()
        return distances.amin(1) + distances.amin(2)

    check(nearest_both_ways, randn(2, 2048), randn(2, 2048), kernels_are=["Reduction"])

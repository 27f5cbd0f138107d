"""Where approximate functions are used, and that nobody can tell."""

import pytest
import torch
import torch.nn.functional as F

from nvfuser_backend import explain
from support import DEVICE, check, compiled, randn, reporting

HALVES = [torch.float16, torch.bfloat16]


def every_value(dtype):
    return torch.arange(-(2**15), 2**15, dtype=torch.int16, device=DEVICE).view(dtype)


def is_approximate(report):
    return any("quick" in (s.source or "") or "approximate" in (s.source or "") for s in report.segments)


@pytest.mark.parametrize("dtype", HALVES)
def test_sine_and_cosine_round_as_eager_does_on_every_value(dtype):
    x = every_value(dtype)
    check(lambda x: (x.sin(), x.cos()), x, kernels_are=["PointWise"], atol=6e-8, rtol=torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", HALVES)
def test_the_smallest_results_and_the_sign_of_zero_survive(dtype):
    def program(x):
        signs = x.sin().signbit(), x.abs().neg().clamp(min=-1).log1p().signbit()
        logarithms = x.log(), x.log1p()
        return x.exp(), x.sigmoid(), x.tanh(), x.erf(), x.reciprocal(), x.sqrt(), x / 3, *logarithms, *signs

    x, info = every_value(dtype), torch.finfo(dtype)
    x = x[x.isfinite()]
    with reporting() as report:
        found = compiled(program)(x)
    # On the CPU, eager's own erf loses small results. Its sigmoid is 0 once exp(-x) overflows float32.
    expected = [y.to(z.dtype) for y, z in zip(program(x.double()), found, strict=True)]
    expected[1] = x.sigmoid()
    torch.testing.assert_close(
        found, expected, atol=info.smallest_normal * info.eps, rtol=info.eps, equal_nan=True
    )
    assert is_approximate(report)


@pytest.mark.parametrize("dtype", HALVES)
def test_gelu_and_its_gradient_on_every_value(dtype):
    def program(x):
        return F.gelu(x), torch.ops.aten.gelu_backward(torch.ones_like(x), x)

    x = every_value(dtype)
    with reporting() as report:
        found = compiled(program)(x)
    wide = x.double()
    share = torch.special.log_ndtr(wide).exp()
    expected = wide * share, share + wide * (-wide * wide / 2).exp() / (2 * torch.pi) ** 0.5
    # The gradient is a difference of terms near 0.2 where it passes zero.
    for got, wanted, atol in zip(found, expected, (6e-8, 3e-6), strict=True):
        torch.testing.assert_close(
            got, wanted.to(dtype), atol=atol, rtol=torch.finfo(dtype).eps, equal_nan=True
        )
    assert is_approximate(report)


USERS_FLOAT32 = {
    "a cast": lambda x: ((1 - x.float().cos()) / x.float() ** 2).to(x.dtype),
    "promotion": lambda x: (x * torch.ones(8, device=DEVICE)).exp().to(x.dtype),
    "a decomposed op": lambda x: F.gelu(x.float()).to(x.dtype),
    "the result of a half op": lambda x: (x.relu().float().tanh() - x).to(x.dtype),
}


@pytest.mark.parametrize("name", USERS_FLOAT32)
def test_float32_arithmetic_of_the_users_is_precise(name):
    x = randn(4, 8, dtype=torch.bfloat16).requires_grad_()
    report = explain(lambda x: USERS_FLOAT32[name](x).sum().backward(), x)
    assert {segment.phase for segment in report.segments if segment.source} == {"forward", "backward"}
    assert not is_approximate(report)


@pytest.mark.parametrize("op", [F.gelu, F.silu, lambda x: x.log_softmax(-1).exp()])
def test_the_steps_of_a_half_op_are_quick_in_both_directions(op):
    report = explain(lambda x: op(x).sum().backward(), randn(4, 8, dtype=torch.bfloat16).requires_grad_())
    assert {s.phase for s in report.segments if "quick" in (s.source or "")} == {"forward", "backward"}

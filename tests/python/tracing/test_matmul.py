"""Matrix products and convolutions stay with ATen, in the form in which it is fastest."""

import pytest
import torch
import torch.nn.functional as F

import nvfuser_backend
from support import DEVICE, check, randint, randn, reporting


@pytest.fixture
def small_products_are_padded(monkeypatch):
    monkeypatch.setattr(nvfuser_backend._tracing.rewrites.matmul_padding, "_FEWEST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(nvfuser_backend._tracing.rewrites.matmul_padding, "_LOSS_PER_MULTIPLICATION", 1)


def exact(*shape, dtype=torch.bfloat16):
    """Products of these have no rounding to differ in."""
    return randint(2, *shape, low=-1).to(dtype)


def pads(report):
    return sum(segment.ops.count("constant_pad_nd") for segment in report.segments)


@pytest.mark.usefixtures("small_products_are_padded")
@pytest.mark.parametrize(("features", "classes"), [(64, 61), (61, 64), (59, 61)])
def test_a_misaligned_linear_layer_is_padded_in_both_directions(features, classes):
    args = [x.requires_grad_() for x in (exact(48, features), exact(classes, features), exact(classes))]
    grad = exact(48, classes)
    leaves = [x.detach().requires_grad_() for x in args]
    with reporting() as report:
        y = torch.compile(F.linear, backend="nvfuser")(*leaves)
        found = torch.autograd.grad(y, leaves, grad)
    expected = F.linear(*args)
    torch.testing.assert_close(
        (y, *found), (expected, *torch.autograd.grad(expected, args, grad)), atol=0, rtol=0
    )
    assert y.is_contiguous()
    assert pads(report) >= 2


@pytest.mark.usefixtures("small_products_are_padded")
@pytest.mark.parametrize(("rows", "columns", "dtype"), [(45, 64, torch.bfloat16), (48, 61, torch.float32)])
def test_products_that_lose_nothing_are_not_padded(rows, columns, dtype):
    assert (
        pads(check(torch.mm, exact(rows, 64, dtype=dtype), exact(64, columns, dtype=dtype), aten=["mm"])) == 0
    )


@pytest.mark.usefixtures("small_products_are_padded")
def test_padding_keeps_infinities_and_the_type_where_autocast_is_switched_off():
    def program(a, b):
        with torch.autocast(DEVICE, enabled=False):
            return a @ b

    a, b = exact(48, 59, dtype=torch.float16), exact(59, 61, dtype=torch.float16)
    a[3, -1], b[-1, 5] = torch.inf, torch.nan
    with torch.autocast(DEVICE, torch.bfloat16):
        assert pads(check(program, a, b, aten=["mm"])) == 2


def test_small_products_are_not_padded():
    assert pads(check(torch.mm, exact(48, 64), exact(64, 61), aten=["mm"])) == 0


def test_a_convolutions_bias_joins_the_next_kernel():
    x = exact(2, 8, 6, 6, dtype=torch.float32).contiguous(memory_format=torch.channels_last)
    args = x, exact(4, 8, 3, 3, dtype=torch.float32), randn(4)
    report = check(
        lambda *args: F.conv2d(*args).relu(), *args, kernels_are=["PointWise"], aten=["convolution"]
    )
    assert {"add", "relu"} <= set(report.segments[-1].ops)

"""A convolution that only mixes each pixel's channels is a matrix product, where that is no slower."""

import pytest
import torch
import torch.nn.functional as F

from product_operands import ALWAYS, EXACT, ternary
from support import DEVICE, assert_same, aten_ops, check, compiled, kernels, reporting

pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0), reason="needs a Hopper GPU"
)


def channels_last(*shape, dtype=torch.bfloat16):
    batch, channels, *pixels = shape
    return ternary(batch, *pixels, channels, dtype=dtype).movedim(-1, 1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_its_bias_residual_and_activation_share_its_kernel(dtype, dynamic):
    weight = torch.nn.Parameter(ternary(72, 32, 1, 1, dtype=dtype), requires_grad=False)

    def program(x, bias, residual):
        return (F.conv2d(x, weight, bias) + residual).relu()

    x, residual = channels_last(3, 32, 9, 7, dtype=dtype), channels_last(3, 72, 9, 7, dtype=dtype)
    report = check(program, x, ternary(72, dtype=dtype), residual, options=ALWAYS, dynamic=dynamic, **EXACT)
    assert kernels(report) == ["TiledProduct"]


def test_the_library_keeps_the_weights_gradient():
    args = channels_last(3, 32, 9, 7).requires_grad_(), ternary(72, 32, 1, 1).requires_grad_()
    grad = channels_last(3, 72, 9, 7)
    with reporting() as report:
        gradients = torch.autograd.grad(compiled(lambda *args: F.conv2d(*args), **ALWAYS)(*args), args, grad)
    torch.testing.assert_close(gradients, torch.autograd.grad(F.conv2d(*args), args, grad), **EXACT)
    assert (kernels(report), aten_ops(report)) == (["TiledProduct"] * 2, ["convolution_backward"])


@pytest.mark.parametrize("shape", [(2, 16, 5, 3), (4, 16, 1, 1), (1, 16, 1, 6), (0, 16, 5, 3)])
@pytest.mark.parametrize("x_is_last", [False, True])
def test_the_result_has_eagers_layout(shape, x_is_last):
    x, weight = (channels_last if x_is_last else ternary)(*shape), channels_last(8, 16, 1, 1)
    assert_same(compiled(lambda *args: F.conv2d(*args))(x, weight), F.conv2d(x, weight), **EXACT)


def test_the_result_may_be_updated_in_place():
    x, weight = channels_last(2, 16, 5, 3).requires_grad_(), ternary(8, 16, 1, 1)
    gradients = [
        torch.autograd.grad(convolve(x, weight).relu_().sum(), x)
        for convolve in (compiled(lambda *args: F.conv2d(*args)), F.conv2d)
    ]
    torch.testing.assert_close(*gradients, **EXACT)


@pytest.mark.parametrize(
    ("x", "weight", "settings"),
    [
        (lambda: channels_last(2, 16, 6, 6), (8, 16, 1, 1), {"stride": 2}),
        (lambda: channels_last(2, 16, 6, 6), (8, 16, 1, 1), {"padding": 1}),
        (lambda: channels_last(2, 16, 6, 6), (8, 8, 1, 1), {"groups": 2}),
        (lambda: channels_last(2, 16, 6, 6), (8, 16, 1, 3), {}),
        (lambda: channels_last(2, 12, 6, 6), (8, 12, 1, 1), {}),
        (lambda: channels_last(2, 16, 6, 6, dtype=torch.float32), (8, 16, 1, 1), {}),
        (lambda: ternary(2, 16, 6, 6), (8, 16, 1, 1), {}),
    ],
)
def test_others_stay_convolutions(x, weight, settings):
    x = x()
    report = check(
        lambda *args: F.conv2d(*args, **settings),
        *(x, ternary(*weight, dtype=x.dtype)),
        aten=["convolution"],
        options=ALWAYS,
    )
    assert aten_ops(report) == ["convolution"]


@pytest.mark.skipif(DEVICE == "cuda", reason="cuDNN makes its own checks")
def test_a_dilation_of_zero_is_refused_as_in_eager():
    def program(x, weight):
        return F.conv2d(x, weight, dilation=0)

    for convolve in (program, compiled(program)):
        with pytest.raises(RuntimeError, match="dilation"):
            convolve(channels_last(2, 16, 5, 3), ternary(8, 16, 1, 1))

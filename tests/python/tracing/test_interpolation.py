"""F.interpolate: generated gathers forward, and no accumulating scatter backward."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from support import DEVICE, check, needs_gpu, randint, randn

# PyTorch works a dynamic scale out in CPU scalars. Only the emulator's kernels can take those ops in.
SCALE_ON_HOST = ["scalar_tensor", "convert_element_type", "mul", "true_divide"] if DEVICE == "cuda" else []


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 3, 5, 7), {"scale_factor": 2.0}),
        ((2, 3, 5), {"scale_factor": 4.0, "mode": "nearest-exact"}),
        ((2, 3, 4, 5, 6), {"scale_factor": (1.0, 2.0, 4.0)}),
    ],
)
def test_the_gradient_of_repeating_is_a_generated_sum(shape, settings, dynamic):
    x = randn(*shape).requires_grad_()
    aten = SCALE_ON_HOST if dynamic else []
    check(lambda x: F.interpolate(x, **settings).relu_(), x, dynamic=dynamic, aten=aten)


def test_a_size_that_is_a_multiple_repeats_too():
    x = randn(2, 8, 5, 7).contiguous(memory_format=torch.channels_last).requires_grad_()
    check(lambda x: F.interpolate(x, (x.shape[2] * 2, x.shape[3] * 4)), x)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 3, 5), {"scale_factor": 1.7, "mode": "linear"}),
        ((2, 3, 5), {"scale_factor": 1.7, "mode": "linear", "recompute_scale_factor": True}),
        ((2, 3, 23), {"size": 4, "mode": "linear"}),
        ((2, 3, 5, 7), {"scale_factor": (2, 1.5), "mode": "bilinear"}),
        ((2, 3, 5, 7), {"scale_factor": (1.0, 8.0), "mode": "bilinear"}),
        ((2, 3, 4, 5, 6), {"size": 7, "mode": "trilinear"}),
    ],
)
def test_the_gradient_of_a_linear_resize_is_gathered(shape, settings, align_corners):
    x = randn(*shape).requires_grad_()
    assert not scatters(check(lambda x: F.interpolate(x, align_corners=align_corners, **settings), x))


def test_an_infinite_gradient_reaches_only_the_inputs_that_eagers_does():
    # On a GPU, PyTorch traces a result with fewer channels as contiguous, unlike eager.
    x = randn(1, 16, 6, 6).contiguous(memory_format=torch.channels_last).requires_grad_()
    factors = torch.ones(12, 12, device=DEVICE)
    factors[5, 6] = torch.inf
    check(lambda x, factors: bilinear(x) * factors, x, factors)


@pytest.mark.parametrize(
    ("shape", "settings", "op"),
    [
        ((2, 3, 5, 7), {"scale_factor": 2.3}, "upsample_nearest2d"),
        ((2, 3, 9), {"size": 4, "mode": "nearest-exact"}, "_upsample_nearest_exact1d"),
        ((2, 3, 5, 7), {"size": (1, 9), "mode": "bilinear"}, "upsample_bilinear2d"),
        ((2, 3, 5, 7), {"size": (8, 4), "mode": "bicubic", "align_corners": True}, "upsample_bicubic2d"),
    ],
)
def test_other_gradients_are_eagers_op(shape, settings, op):
    x = randn(*shape).requires_grad_()
    check(lambda x: F.interpolate(x, **settings), x, aten=[f"{op}_backward"])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "settings", "op"),
    [
        ((1, 2, 24, 24), {"scale_factor": 2.02}, "upsample_nearest2d"),
        ((2, 3, 7), {"scale_factor": 2.1}, "upsample_nearest1d"),
        ((2, 3, 7, 9), {"scale_factor": (1.05, 2.0), "mode": "bilinear"}, "upsample_bilinear2d"),
    ],
)
def test_scales_that_a_kernel_may_ignore_get_eagers_ops(shape, settings, op, dynamic):
    aten = ["interpolate"] if dynamic else ["interpolate", f"{op}_backward"]
    check(lambda x: F.interpolate(x, **settings), randn(*shape).requires_grad_(), dynamic=dynamic, aten=aten)


def test_positions_that_round_either_way_get_eagers_op():
    check(lambda x: F.interpolate(x, 82), randn(1, 3, 2, dtype=torch.float64), aten=["interpolate"])


def test_eagers_op_keeps_channels_last():
    x = randn(2, 8, 5, 7).contiguous(memory_format=torch.channels_last)
    check(lambda x: F.interpolate(x, scale_factor=2.1), x, aten=["interpolate"])


@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_older_spellings():
    def program(x):
        return F.upsample(x, scale_factor=2.1), F.upsample_nearest(x, None, 2.1), F.upsample_bilinear(x, 9)

    check(program, randn(1, 2, 5, 7), aten=["interpolate"])


@pytest.mark.skipif(DEVICE == "cuda", reason="only the CPU blends bytes")
def test_bytes_are_blended_by_eagers_op():
    check(bilinear, randint(256, 1, 3, 5, 7, dtype=torch.uint8), aten=["interpolate"])


@needs_gpu
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_autocast_resizes_in_float32(mode):
    def program(x):
        with torch.autocast("cuda"):
            return F.interpolate(x, scale_factor=2.0, mode=mode)

    check(program, randn(2, 3, 5, 7, dtype=torch.float16).requires_grad_())


def test_in_a_checkpoint():
    def program(x):
        return checkpoint(lambda x: F.interpolate(x.sin(), scale_factor=2).cos(), x, use_reentrant=False)

    check(program, randn(2, 3, 5, 7).requires_grad_())


def bilinear(x):
    return F.interpolate(x, scale_factor=2, mode="bilinear")


def scatters(report):
    return any("_unsafe_index_put" in segment.ops for segment in report.segments)


def test_dynamic_sizes_keep_the_scatter():
    assert scatters(check(bilinear, randn(2, 3, 5, 7).requires_grad_(), dynamic=True))


def test_deterministic_mode_keeps_the_scatter():
    torch.use_deterministic_algorithms(True)
    try:
        x = randn(2, 3, 5, 7).requires_grad_()
        assert scatters(check(lambda x: F.interpolate(x, scale_factor=2.3), x))
        # Only on a GPU does eager gather too. Elsewhere the gradient needs no scatter.
        assert scatters(check(bilinear, x)) == (DEVICE == "cuda")
    finally:
        torch.use_deterministic_algorithms(False)


def test_function_transforms_keep_the_scatter():
    assert scatters(check(torch.func.grad(lambda x: bilinear(x).square().sum()), randn(2, 3, 5, 7)))

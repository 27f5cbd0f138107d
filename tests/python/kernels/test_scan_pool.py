"""Running totals and pooling."""

import math

import pytest
import torch
import torch.nn.functional as F

from support import TINY, check, randint, randn


def whole_numbers(*shape, **where):
    """Their sums are exact in any order."""
    return randint(9, *shape, low=-8, **where).float()


@pytest.mark.parametrize(("shape", "dim"), [((5, 7), 1), ((3, 9000), -1), ((40, 3, 24), 0), ((4, 1, 5), 1)])
def test_cumsum_fuses_with_its_neighbours(shape, dim):
    check(lambda x: (x * 2).cumsum(dim) + x, whole_numbers(*shape), kernels_are=["Scan"])


def test_cumsum_of_strided_rows_and_its_backward():
    x = whole_numbers(6, 1201, device="cpu").requires_grad_()
    check(lambda x: x[:, 1:].cumsum(1), x, options=TINY, atol=1e-4, rtol=1e-5)


def test_scans_follow_atens_types():
    def program(mask, small):
        return mask.cumsum(1), small.cumprod(1), small.cumsum(1, dtype=torch.float64).cumsum(1)

    check(program, randn(3, 50) > 0, randint(3, 3, 50, low=1, dtype=torch.int8), kernels_are=["Scan", "Scan"])


def test_running_totals_that_are_reordered_or_reduced_are_stored_first():
    check(lambda x: x.cumsum(1).flip(1).amax(0), whole_numbers(6, 70), kernels_are=["Scan", "Reduction"])


def test_a_lone_long_row_stays_with_aten():
    check(lambda x: x.cumsum(0), whole_numbers(70000), kernels_are=[], aten=["cumsum"])


@pytest.mark.parametrize(
    ("settings", "memory_format"),
    [
        ({"kernel_size": 3, "stride": 2, "padding": 1}, torch.channels_last),
        ({"kernel_size": 2, "ceil_mode": True}, torch.contiguous_format),
        (
            {"kernel_size": (3, 2), "stride": (1, 3), "padding": 1, "dilation": (2, 1)},
            torch.contiguous_format,
        ),
    ],
)
def test_max_pool_breaks_ties_and_meets_nan_as_eager_does(settings, memory_format):
    x = randint(3, 2, 8, 9, 11).float().contiguous(memory_format=memory_format)
    x[0, 1, 2:4, 3] = math.nan
    if x.is_contiguous():  # Eager's channels-last CUDA kernel answers such windows with index 0.
        x[0, 0] = -math.inf
    check(lambda x: F.max_pool2d(x, **settings, return_indices=True), x, kernels_are=["PointWise"])
    x = x.nan_to_num().requires_grad_()
    check(lambda x: F.max_pool2d(x, **settings), x, kernels_are=["PointWise", "PointWise"])


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
        {"kernel_size": (3, 2), "stride": 1, "padding": 1, "count_include_pad": False},
        {"kernel_size": 3, "stride": 1, "padding": 1},
        {"kernel_size": 2, "stride": 3, "divisor_override": 3},
    ],
)
def test_average_pool(settings):
    x = randn(3, 10, 7).requires_grad_()
    check(lambda x: F.avg_pool2d(x, **settings), x, kernels_are=["PointWise", "PointWise"])


def test_pooling_at_dynamic_sizes():
    x = randn(2, 4, 9, 12).requires_grad_()
    check(lambda x: F.avg_pool2d(F.max_pool2d(x, 3, 2, 1), 2), x, dynamic=True)


def test_large_windows_that_overlap_stay_with_aten():
    report = check(lambda x: F.avg_pool2d(x, 7, 3), randn(2, 4, 7, 14), kernels_are=[], aten=["avg_pool2d"])
    assert "at most 25 elements" in report.segments[0].reason

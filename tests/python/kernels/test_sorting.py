"""Sorts and selections, with the work around them."""

import math

import pytest
import torch

from support import (
    DEVICE,
    TINY,
    assert_same,
    check,
    compiled,
    counting,
    kernels,
    quarters,
    randint,
    randn,
    reporting,
)

EXACT = {"atol": 0, "rtol": 0}
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-3]


def distinct(*shape, dim=-1):
    """With no ties along `dim`, so that one order is right."""
    return (torch.rand(shape, device=DEVICE).argsort(dim) / shape[dim] - 0.5) * 8


def with_ties(rows, width, dtype):
    """Half of the rows hold only the type's extremes, which the padding must not displace."""
    x = (quarters(rows, width) * 4).to(dtype)
    if dtype != torch.bool:
        floating = dtype.is_floating_point
        values = SPECIAL if floating else [torch.iinfo(dtype).min, torch.iinfo(dtype).max, 1]
        values = torch.tensor(values, dtype=dtype, device=DEVICE)
        x[: rows // 2] = values[randint(len(values), rows // 2, width)]
        x[0] = values[0]
    return x


def stable_topk(x, k, dim, largest):
    return [part.narrow(dim, 0, k) for part in x.sort(dim=dim, descending=largest, stable=True)]


@pytest.mark.parametrize(
    ("width", "dtype"),
    [
        *(
            (7, torch.float32),
            (129, torch.bfloat16),
            (2500, torch.float32),
            (37, torch.int64),
            (1, torch.int32),
        ),
        *((600, torch.float64), (48, torch.float16), (20, torch.int8), (33, torch.uint8), (64, torch.bool)),
    ],
)
def test_a_sort_is_stable_among_nans_zeros_and_extremes(width, dtype):
    def program(x):
        up, down = x.sort(dim=1, stable=True), x.sort(dim=1, descending=True, stable=True)
        return *up, *down, up.values.signbit()

    x = with_ties(6, width, dtype)
    with reporting() as report:
        results = compiled(program)(x)
    assert_same([y.cpu() for y in results], program(x.cpu()), **EXACT)
    assert kernels(report) == ["Sort", "Sort"]


@pytest.mark.parametrize(
    ("width", "dtype", "options"),
    [
        (4100, torch.float32, {}),
        (20001, torch.bfloat16, {}),
        (9000, torch.int64, {}),
        (2600, torch.float32, TINY),
    ],
)
def test_long_rows_sort_by_radix_across_a_cluster(width, dtype, options):
    def program(x):
        return x.sort(dim=1, descending=True, stable=True)

    x = with_ties(4, width, dtype)
    x[3] = (randn(width) * 1000).to(dtype)
    x = x.cpu() if options else x
    report = check(program, x, kernels_are=["Sort"], options=options, **EXACT)
    assert "radixSort" in report.segments[0].source


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_any_axis_of_any_layout_sorts(dim):
    x = distinct(9, 5, 12, dim=dim).permute(2, 0, 1).contiguous().permute(1, 2, 0)
    check(lambda x: (x * 2).sort(dim), x, kernels_are=["Sort"], **EXACT)


@pytest.mark.parametrize(
    ("width", "k"), [(128, 8), (8, 2), (100, 1), (300, 20), (1500, 40), (2048, 3), (5, 5)]
)
@pytest.mark.parametrize("largest", [True, False])
def test_topk_takes_the_earliest_of_equals(width, k, largest):
    x = with_ties(4, width, torch.float32)
    with reporting() as report:
        results = compiled(lambda x: x.topk(k, largest=largest))(x)
    torch.testing.assert_close(list(results), stable_topk(x, k, -1, largest), equal_nan=True, **EXACT)
    assert kernels(report) == ["Sort"]


@pytest.mark.parametrize(
    ("shape", "dim", "k", "largest", "dtype"),
    [
        ((4, 5003), 1, 5, True, torch.float32),
        ((4, 4608), 1, 12, False, torch.bfloat16),
        ((4200, 4), 0, 1, True, torch.int64),
    ],
)
def test_topk_of_a_long_row_sorts_only_its_best_groups(shape, dim, k, largest, dtype):
    x = with_ties(shape[1 - dim], shape[dim], dtype).movedim(1, dim).contiguous()
    x.select(1 - dim, 3)[-1] = 100 if largest else -100  # Among what is left over.
    x.select(1 - dim, 0)[-70:-68] = 7  # Among NaNs.
    with reporting() as report:
        results = compiled(lambda x: x.topk(k, dim, largest))(x)
    torch.testing.assert_close(list(results), stable_topk(x, k, dim, largest), equal_nan=True, **EXACT)
    assert kernels(report) == ["Reduction", *["Sort"] * (2 if k == 1 else 3)]


def route(logits):
    weights, chosen = logits.softmax(-1).topk(8)
    return weights / weights.sum(-1, keepdim=True), chosen


def top_k_filter(logits):
    scaled = logits / 0.7
    return scaled.masked_fill(scaled < scaled.topk(5).values[:, -1:], -math.inf).softmax(-1)


def sorted_softmax(logits):
    ranked, order = logits.sort(descending=True)
    return ranked.softmax(-1).flip(-1), order // 2


def gather_by_rank(scores):
    return scores.sigmoid().gather(1, (scores + 1).topk(4).indices)


@pytest.mark.parametrize("program", [route, top_k_filter, sorted_softmax, gather_by_rank])
@pytest.mark.parametrize("width", [128, 1000])
def test_the_work_before_and_after_shares_the_kernel(program, width):
    check(program, distinct(10, width), kernels_are=["Sort"])


def test_a_clusters_holes_reduce_and_read_any_rank():
    def program(logits, counts):
        ranked, order = logits.softmax(-1).sort()
        return ranked.masked_fill(ranked < ranked.gather(1, counts), -math.inf).softmax(-1), order

    check(program, distinct(2, 9000), randint(9000, 2, 1), kernels_are=["Sort"])
    check(lambda x: x.median(1), distinct(2, 9001), kernels_are=["Sort"], **EXACT)


def test_routing_trains():
    check(route, distinct(6, 32).requires_grad_())


def test_a_reduction_across_sorted_rows_is_a_kernel_of_its_own():
    check(lambda x: x.sort().values.sum(0), distinct(40, 16), kernels_are=["Sort", "Reduction"])


def test_sorted_rows_that_move_are_read_from_memory():
    check(lambda x: x.sort().values.roll(1, 0) + x, distinct(40, 16), kernels_are=["Sort", "PointWise"])


def test_a_tensor_can_be_sorted_in_place():
    check(lambda x: x.copy_(x.sort().values), distinct(5, 70), **EXACT)


@pytest.mark.parametrize("keepdim", [False, True])
def test_kth_values_and_medians(keepdim):
    x = distinct(6, 50)
    check(lambda x: x.kthvalue(17, 1, keepdim), x, kernels_are=["Sort"], **EXACT)
    check(lambda x: (x * 64).long().median(1, keepdim), x, kernels_are=["Sort"], **EXACT)
    x[2, 30] = math.nan
    check(lambda x: x.median(1, keepdim), x, kernels_are=["Sort"], **EXACT)


def test_the_median_of_all_and_of_a_scalar():
    check(lambda x: (x.median(), *x[0, 0].sort(), *x[1, 1].median(0)), distinct(3, 14), **EXACT)


def test_the_median_of_what_turns_out_empty_is_nan():
    assert compiled(lambda x: x[x > 0].median())(-torch.ones(5, device=DEVICE)).isnan()


def test_empty_sorts_need_no_kernel():
    check(lambda x, y: (x.sort(), y.topk(0)), randn(3, 0), randn(3, 4), kernels_are=[])


@pytest.mark.parametrize(
    ("program", "op"),
    [(lambda x: x.sort(), "sort"), (lambda x: x.topk(900), "topk"), (lambda x: x.kthvalue(9), "kthvalue")],
)
def test_rows_too_long_for_a_cluster_go_to_aten(program, op):
    check(program, distinct(2, 4200).cpu(), options=TINY, aten=[op], kernels_are=[], **EXACT)


def test_dynamic_sizes_share_a_kernel_within_a_size_class():
    def program(x):
        return route(x), x.kthvalue(x.shape[1] // 2)

    run = compiled(program, dynamic=True)
    with counting() as grown:
        for shape in [(5, 36), (9, 44), (70, 60)]:
            x = distinct(*shape)
            assert_same(run(x), program(x))
    assert grown["runtimes_built"] == 1
    x = distinct(3, 4999)
    assert_same(run(x), program(x))

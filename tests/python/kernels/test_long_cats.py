"""`cat` and `stack` of more than 16 tensors."""

import pytest
import torch

from support import check, kernels, leaf, quarters


def several(count, *shape, make=quarters):
    return [make(*shape) for _ in range(count)]


def ranges_of_blocks(segment):
    return segment.source.count("block -= ") + 1


@pytest.mark.parametrize(("count", "launches"), [(17, 1), (90, 1), (300, 4), (512, 7)])
def test_a_stack_of_numbers_joins_the_kernel_that_reads_it(count, launches):
    report = check(lambda xs: torch.stack(xs).sum(), several(count))
    assert kernels(report) == ["PointWise"] * (launches - 1) + ["Reduction"], report


@pytest.mark.parametrize("dim", [0, -1])
def test_small_pieces_fuse_with_both_sides_and_have_gradients(dim):
    def program(xs):
        return torch.stack([x * 2 for x in xs], dim).relu()

    report = check(program, several(20, 3, 5, make=leaf))
    assert [segment.phase for segment in report.segments if segment.source].count("forward") == 1, report


def test_pieces_may_differ_in_length_and_type():
    types = [torch.int32, torch.bfloat16, torch.float32]
    pieces = [quarters(3, i % 4, dtype=types[i % 3]) for i in range(30)]
    check(lambda xs: torch.cat(xs, 1), [*pieces, quarters(0)], kernels_are=["PointWise"])


@pytest.mark.parametrize("count", [17, 33, 64])
def test_each_wide_piece_gets_a_range_of_blocks(count):
    def program(xs):
        return torch.cat([x + 1 for x in xs], 1).relu()

    report = check(program, several(count, 32, 1024), kernels_are=["PointWise"])
    assert ranges_of_blocks(report.segments[-1]) == count


def test_wide_pieces_may_have_a_dynamic_batch():
    def program(x):
        torch._check(x.shape[1] == 20 * 1024)
        return torch.cat([piece * i for i, piece in enumerate(x.split(1024, 1))], 1)

    report = check(program, quarters(9, 20 * 1024), kernels_are=["PointWise"], dynamic=True)
    assert ranges_of_blocks(report.segments[-1]) == 20


@pytest.mark.parametrize("count", [24, 48])
def test_a_reduction_does_not_test_many_wide_pieces(count):
    def program(xs):
        return torch.stack([x * 2 for x in xs]).sum(-1)

    report = check(program, several(count, 32, 1024), kernels_are=["PointWise", "Reduction"])
    assert ranges_of_blocks(next(x for x in report.segments if x.source)) == count


def test_more_operands_than_a_kernel_takes():
    def program(xs, ys):
        return torch.cat([x * y for x, y in zip(xs, ys, strict=True)])

    report = check(program, several(64, 4, 1024), several(64, 4, 1024))
    assert len(kernels(report)) <= 3, report


def test_the_gradient_of_many_slices_is_one_kernel():
    def program(x):
        return [piece * i for i, piece in enumerate(x.unbind())]

    report = check(program, leaf(40, 8, 1024))
    assert [segment.phase for segment in report.segments if segment.source].count("backward") == 1, report


@pytest.mark.parametrize(
    ("count", "shape", "dim", "dynamic"),
    [(513, (), 0, False), (65, (4, 1024), 0, False), (20, (32, 1024), -1, False), (20, (3, 5), 0, True)],
)
def test_aten_joins_what_each_element_would_test_at_length(count, shape, dim, dynamic):
    check(lambda xs: torch.stack(xs, dim), several(count, *shape), aten=["cat"], dynamic=dynamic)

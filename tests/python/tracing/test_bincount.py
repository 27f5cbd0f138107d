"""`bincount`, whose length depends on data unless the program says what it is."""

import pytest
import torch

from support import assert_same, aten_ops, check, compiled, quarters, randint, reporting

BINS = 8


def count_into_known_bins(indices, weights=None):
    counts = torch.bincount(indices, weights, minlength=BINS)
    torch._check(counts.shape[0] == BINS)
    return counts


@pytest.mark.parametrize(
    ("dtype", "weights", "dynamic"),
    [
        (torch.int64, None, False),
        (torch.uint8, None, True),
        (torch.int32, torch.float32, True),
        (torch.int64, torch.bfloat16, False),
        (torch.int64, torch.bool, False),
    ],
)
def test_a_count_of_known_length_is_generated(dtype, weights, dynamic):
    def program(indices, weights):
        return count_into_known_bins(indices + 1, weights) * 2

    args = randint(5, 300, dtype=dtype), weights and quarters(300, dtype=weights)
    report = check(program, *args, kernels_are=["PointWise"] * 3, dynamic=dynamic)
    assert "add" in report.segments[1].ops, report


def test_a_tensor_that_it_is_added_to_gives_the_length():
    check(lambda x, load: load + x.bincount(minlength=BINS), randint(5, 30), quarters(BINS))


@pytest.mark.parametrize("weights", [None, torch.float32])
def test_counting_nothing_gives_integer_zeros(weights):
    check(count_into_known_bins, randint(5, 0), weights and quarters(0))


@pytest.mark.parametrize("index", [-1, BINS])
def test_an_index_outside_the_known_bins_asserts(index):
    with pytest.raises(RuntimeError, match="index out of bounds"):
        compiled(count_into_known_bins, target="emulator")(torch.tensor([0, index, 3]))


@pytest.mark.parametrize(
    ("dtype", "weights"), [(torch.int64, None), (torch.int32, None), (torch.int64, torch.float16)]
)
def test_a_length_that_depends_on_data_is_atens_to_find(dtype, weights):
    def program(indices, weights):
        return (indices + 1).bincount(weights=weights, minlength=3) * 2

    args = randint(9, 40, dtype=dtype), weights and quarters(40, dtype=weights)
    check(program, *args, aten=["bincount"])


def test_dynamo_breaks_the_graph_unless_it_captures_such_lengths():
    def program(indices):
        return torch.bincount(indices + 1) * 2

    indices = randint(9, 40)
    with reporting() as report:
        assert_same(torch.compile(program, backend="nvfuser")(indices), program(indices))
    assert not aten_ops(report), report
    assert [segment.ops for segment in report.segments] == [["add"], ["mul"]]

"""Ops that address one tensor with another, alone and beside slices and pads."""

import pytest
import torch
import torch.nn.functional as F

import kernel_cases
from support import DEVICE, check, compiled, kernels, quarters, randint, randn

ONE = ["PointWise"]


def distinct(high, count):
    return torch.randperm(high, device=DEVICE)[:count]


@pytest.mark.parametrize("dynamic", [False, True])
def test_reads_at_an_index(dynamic):
    def program(x, index, rows):
        y = x * 2
        along = y.gather(1, index), torch.take_along_dim(y, index[:1], 1)
        return along, y.index_select(1, rows), F.embedding(index, y), y.select(1, -2) + 1

    check(
        program,
        randn(6, 7),
        randint(6, 4, 3),
        randint(7, 5, dtype=torch.int32),
        kernels_are=ONE,
        dynamic=dynamic,
    )


def test_integer_tensor_indexing_broadcasts_and_wraps():
    def program(x, i, j):
        return x[i], x[:, i, j], x[i, :, j], x[..., j] + 1, x[1:, j[:1]]

    check(program, randn(4, 4, 5), randint(4, 3, 1, low=-4), randint(4, 2, low=-4))


def test_flip_roll_and_repeat():
    def program(x):
        y = x + 1
        return y.flip(0, 1), y.roll((1, -3), (0, 1)), y.roll(5), y.repeat(2, 1, 3), y.repeat_interleave(2, 0)

    check(program, randn(3, 8), kernels_are=ONE)


def test_slice_scatter_and_select_scatter():
    def program(x, columns, row):
        return x.slice_scatter(columns * 2, 1, 1, -1, 3) + 1, x.select_scatter(row.sin(), 0, -2)

    check(program, randn(4, 9), randn(4, 3), randn(9), kernels_are=ONE)


@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_to_diagonals(dynamic):
    def program(x, rows):
        above, below = x.diagonal_scatter(rows * 2, 2, 0, 2), x.diagonal_scatter(rows[:, :2], 1, -1, 0)
        return above, below + 1, rows.diag_embed(-1, 0, 2)

    check(program, randn(3, 4, 5), randn(4, 3), dynamic=dynamic)


WRITES = {
    "scatter": lambda x, i, v: x.scatter(0, i[:, None].expand(3, 8), v),
    "scatter_number": lambda x, i, v: x.scatter(0, i[:, None].expand(3, 5), 0.5),
    "index_copy": lambda x, i, v: x.index_copy(0, i, v),
    "index_put": lambda x, i, v: x.index_put([i - 6], v[0]),
    "index_put_points": lambda x, i, v: x.index_put([i, i + 1], v[:, 0]),
    "index_put_mask": lambda x, i, v: x.index_put([x > 0], v[0, 0]),
}


@pytest.mark.parametrize("name", WRITES)
def test_writes_at_an_index_are_generated(name):
    check(lambda x, i, v: WRITES[name](x + 1, i, v * 2) - 1, randn(6, 8), distinct(6, 3), randn(3, 8))


def test_accumulating_writes_count_every_repeat():
    def program(x, index, values):
        return x.index_put([index], values * 2, accumulate=True)

    check(program, quarters(3, 8), randint(3, 9), quarters(9, 8))


def test_gradients_of_an_embedding():
    table = quarters(7, 8).requires_grad_()
    check(lambda i, table: F.embedding(i, table) * 2, randint(7, 2, 5), table)


def test_embedding_and_layer_norm_are_one_kernel():
    inputs = randint(20, 2, 5), randn(20, 64), randn(5, 64), randn(64), randn(64)
    check(kernel_cases.embed_layer_norm, *inputs, kernels_are=["InnerPersistent"])


def test_an_index_behind_padding_is_not_checked():
    def program(x, index):
        return F.pad(x[index - 5], (0, 0, 2, 2))

    check(program, randn(3, 8), randint(8, 4, low=5), kernels_are=ONE)


@pytest.mark.parametrize("bad", [6, -7, 2**32])
@pytest.mark.parametrize("write", [False, True], ids=["read", "write"])
def test_an_index_out_of_range_is_an_error(write, bad):
    # On the emulator even beside a GPU, where the assertion would end the whole process's CUDA context.
    program = compiled(lambda x, i: x.index_put([i], x[0]) if write else x[i] + 1, target="emulator")
    with pytest.raises(RuntimeError, match="index out of bounds"):
        program(randn(6, 8, device="cpu"), torch.tensor([0, bad]))


# name: (program, the width of its index)
MIXES = {
    "slice of an input": (lambda x, i: torch.take_along_dim(x, i[:, 1:], 0), 4096),
    "padded index": (lambda x, i: torch.take_along_dim(x, F.pad(i, (1, 0)), 0), 4094),
    "slice of a computed index": (lambda x, i: torch.take_along_dim(x, (127 - i)[:, 1:], 0), 4096),
}


@pytest.mark.parametrize("name", MIXES)
def test_resize_and_index_ops_share_a_kernel_by_default(name):
    program, width = MIXES[name]
    check(program, randn(128, 4095), randint(128, 1, width), kernels_are=ONE)


@pytest.mark.parametrize("name", MIXES)
def test_resize_and_index_ops_can_be_kept_apart(name):
    program, width = MIXES[name]
    report = check(
        program, randn(128, 4095), randint(128, 1, width), options={"fuse_resize_with_index": False}
    )

    assert kernels(report) == ONE * 2, report
    for segment in report.segments:
        assert not ("gather" in segment.ops and {"slice", "constant_pad_nd"} & set(segment.ops)), report
    assert any("has resize-based ops and index ops" in segment.reason for segment in report.segments), report


def test_unfolding_patches_and_cross_products_are_one_kernel_each():
    check(lambda x: F.unfold(x.sin(), 3, padding=1, stride=2), randn(2, 3, 7, 9), kernels_are=ONE)
    check(lambda a, b: torch.linalg.cross(a, b) * 2, randn(50, 3), randn(50, 3), kernels_are=ONE)

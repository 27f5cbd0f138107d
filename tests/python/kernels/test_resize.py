"""Slice, pad and cat."""

import pytest
import torch
import torch.nn.functional as F

import kernel_cases
from support import check, quarters, randint, randn

ONE = ["PointWise"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_slices_with_negative_bounds_steps_and_bounds_past_the_end(dynamic):
    def program(x):
        y = x + 1
        return [part * 2 for part in (y[1:-1], y[:, -5:], y[::2, 1::3], y[-100:100, 4:5], y[:, 7:3], y[-1])]

    check(program, randn(5, 11), kernels_are=ONE, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_pads_that_grow_cut_and_do_both(dynamic):
    def program(x):
        widths = (2, 3), (-1, -2), (-3, 4, 1, -1), (0, 0, 0, 2)
        return [F.pad(x.exp(), each, value=-1.5) for each in widths]

    check(program, randn(4, 9), kernels_are=ONE, dynamic=dynamic)


def test_reflected_replicated_and_circular_pads():
    def program(x):
        return [F.pad(x * 2, (2, 1, 1, 2), mode=mode) for mode in ("reflect", "replicate", "circular")]

    check(program, randn(2, 4, 5), kernels_are=ONE)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["Reflection", "Replication"])
@pytest.mark.parametrize(
    ("shape", "widths"), [((2, 9), (8, 3)), ((2, 3, 4, 16), (2, 0, 3, 3)), ((2, 3, 4, 5), (1,) * 6)]
)
def test_the_gradients_of_reflected_and_replicated_pads_are_generated(shape, widths, mode, dynamic):
    pad = getattr(torch.nn, f"{mode}Pad{len(widths) // 2}d")(widths)
    check(lambda x: pad(x), randn(*shape).requires_grad_(), dynamic=dynamic)


def test_the_gradient_of_a_reflected_pad_that_also_cuts_is_atens():
    x = randn(2, 4, 9).requires_grad_()
    check(lambda x: F.pad(x, (2, -1, 1, 1), "reflect"), x, aten=["reflection_pad2d_backward"])


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_reflected_pads_addresses_take_32_bits(dynamic):
    def program(x):
        return F.pad(x, (3, 1, 1, 2), mode="reflect")

    (segment,) = check(program, randn(2, 6, 9), kernels_are=ONE, dynamic=dynamic).segments
    assert "wrapping" not in segment.source
    assert dynamic or "checkedIndex" not in segment.source


def test_cat_of_mixed_dtypes_with_empty_and_unit_pieces():
    def program(x, half, whole):
        return torch.cat([x, half, x[:, :0], whole, x.new_empty(0)], 1), torch.stack([x, -x], -1)

    check(program, randn(3, 5), randn(3, 8, dtype=torch.float16), randint(9, 3, 1), kernels_are=ONE)


def test_a_slice_of_size_one_broadcasts():
    check(lambda x: x - F.pad(x.sin(), (1, 0))[:, 3:4], randn(4, 9), kernels_are=ONE)


def test_padding_takes_no_part_in_what_was_computed_before_it():
    check(
        lambda x: F.pad(x.reciprocal() + 1, (3, 2)).sum(1),
        quarters(4, 9).abs() + 1,
        kernels_are=["Reduction"],
    )


def test_softmax_of_a_cat():
    check(lambda x, y: torch.cat([x, y], 1).softmax(1)[:, :-1] * 2, randn(4, 9), randn(4, 1))


def test_gradients_of_slice_pad_and_cat():
    def program(x, y):
        return F.pad(torch.cat([x[1:, ::2].sin(), y], 1), (1, -1))

    x, y = randn(4, 9).requires_grad_(), randn(3, 2).requires_grad_()
    check(program, x, y, kernels_are=["PointWise", "PointWise"])


def test_rope_of_the_queries_in_a_packed_tensor_is_one_kernel():
    def program(qkv, cos, sin):
        return kernel_cases.qkv_rope(qkv, cos, sin)[0]

    check(program, randn(1, 3, 6144), randn(3, 128), randn(3, 128), kernels_are=ONE)


def test_head_norm_and_rope_are_one_kernel():
    inputs = randn(2, 3, 4, 128), randn(128), randn(3, 128), randn(3, 128)
    check(kernel_cases.head_norm_rope, *inputs, kernels_are=["InnerPersistent"])


def test_cat_and_pad_are_one_kernel():
    (case,) = [case for case in kernel_cases.CASES if case.name == "cat_pad"]
    check(
        case.program,
        randn(3, 3000, dtype=torch.bfloat16),
        randn(3, 1000, dtype=torch.bfloat16),
        kernels_are=ONE,
    )


def swapped_pairs(x):
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack((odd, even), -1).flatten(-2)


def written_in_turns(x):
    result = torch.empty_like(x)
    result[:, 0::2], result[:, 1::2] = x[:, 1::2], x[:, 0::2] + x[:, 1::2]
    return result


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "program",
    [
        lambda x: x[:, ::2] * x[:, 1::2],
        lambda x: x[:, 1::2].flip(1) + 1,
        lambda x: F.pad(x[:, 1::2], (16, 16)),
        swapped_pairs,
        written_in_turns,
    ],
)
def test_interleaved_elements_are_picked_from_whole_vectors(program, dtype):
    x = randint(5, 7, 96).to(dtype)
    report = check(program, x, kernels_are=["PointWise"])
    assert "pickLanes" in report.segments[0].source
    # Whole vectors would reach past these tensors' ends.
    for uneven in (x.flatten()[1:-95].view(6, 96), x[:, :94].contiguous()):
        torch._dynamo.reset()
        check(program, uneven, kernels_are=["PointWise"])

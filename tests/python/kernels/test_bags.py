"""Embedding bags that offsets mark."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from support import (
    DEVICE,
    assert_same,
    check,
    compiled,
    counting,
    kernels,
    leaf,
    quarters,
    randint,
    randn,
    reporting,
)

MODES = ["sum", "mean", "max"]
# Empty bags at both ends and between, and one that spans whole chunks.
LENGTHS = [0, 3, 1, 0, 0, 100, 7, 0]


def bags_of(lengths, rows, has_last=False, dtype=torch.int64):
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=dtype, device=DEVICE)
    return randint(rows, sum(lengths), dtype=dtype), offsets if has_last else offsets[:-1]


def bagging(**settings):
    def program(indices, offsets, table, weights=None):
        return F.embedding_bag(indices, table, offsets, per_sample_weights=weights, **settings)

    return program


@pytest.mark.parametrize("mode", MODES)
def test_the_work_around_bags_shares_their_kernel(mode):
    def program(indices, offsets, table):
        return F.embedding_bag(indices + 1, table * 2, offsets, mode=mode).relu()

    report = check(program, *bags_of(LENGTHS, 19), quarters(20, 8), kernels_are=["PointWise", "Ragged"])
    assert {"add", "mul", "relu"} <= set(report.segments[-1].ops), report


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("has_last", "padding", "dtype", "dynamic"),
    [(False, None, torch.int64, False), (True, -2, torch.int32, False), (True, 1, torch.int64, True)],
)
def test_bags_and_their_gradients(mode, has_last, padding, dtype, dynamic):
    (indices, offsets), table = bags_of(LENGTHS, 20, has_last, dtype), quarters(20, 12)
    if padding is not None:
        indices[:5], table[padding] = padding % 20, math.nan
    program = bagging(mode=mode, include_last_offset=has_last, padding_idx=padding)
    check(program, indices, offsets, table.requires_grad_(), dynamic=dynamic)


@pytest.mark.parametrize(
    ("padding", "rows", "dynamic"), [(None, 20, False), (3, 20, True), (None, 999, False)]
)
def test_weights_get_gradients_too(padding, rows, dynamic):
    indices, offsets = bags_of(LENGTHS, rows)
    program = bagging(mode="sum", padding_idx=padding)
    check(program, indices, offsets, leaf(rows, 5), leaf(len(indices)), dynamic=dynamic)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("lengths", [[0, 0], [1], [5], [0, 1]])
def test_the_smallest_bags(mode, lengths):
    check(bagging(mode=mode), *bags_of(lengths, 3), leaf(3, 1))


@pytest.mark.parametrize("mode", MODES)
def test_a_dynamic_number_of_indices_may_be_zero(mode):
    def program(indices, offsets, table):
        return F.embedding_bag(indices[5:], table, offsets, mode=mode)

    check(program, randint(6, 5), bags_of([0, 0, 0], 6)[1], leaf(6, 4), dynamic=True)


def test_operands_may_have_gaps_and_differ_in_type():
    indices, offsets = bags_of(LENGTHS, 20)
    indices, offsets = (x.repeat_interleave(2)[::2] for x in (indices.int(), offsets))
    check(bagging(mode="mean"), indices, offsets, quarters(8, 20).t().requires_grad_())


def test_a_module_serves_other_bags_without_compiling_again():
    module = torch.nn.EmbeddingBag(20, 8, device=DEVICE).requires_grad_(False)
    fused = compiled(module, dynamic=True)
    fused(*bags_of(LENGTHS, 20))
    args = bags_of([40, 0, 2, 77, 5], 20)
    with counting() as growth:
        assert_same(fused(*args), module(*args))
    assert growth["runtimes_built"] == 0, growth


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_half_types_round_once(mode):
    """Eager's CPU kernels round after each term, so it runs in float32."""
    program, bags = bagging(mode=mode), bags_of([64, 0, 128, 4], 6)
    table, grad = quarters(6, 8).add(8).requires_grad_(), quarters(4, 8)
    expected = program(*bags, table)
    narrow = table.detach().bfloat16().requires_grad_()
    result = compiled(program)(*bags, narrow)
    assert_same(result, expected.bfloat16(), rtol=0, atol=0)
    result.backward(grad.bfloat16())
    expected.backward(grad)
    assert_same(narrow.grad, table.grad.bfloat16(), rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "padding"), [(torch.float32, None), (torch.float16, 2)])
def test_a_maximum_picks_eagers_row_among_nans_and_ties(dtype, padding):
    values = torch.tensor([math.nan, -math.inf, math.inf, -0.0, 0.0, -1.0, -2.0], device=DEVICE)
    table = values[randint(7, 9, 16)].to(dtype).requires_grad_()
    program, bags = bagging(mode="max", padding_idx=padding), bags_of([1, 2, 3] * 6 + [0, 70], 9)
    result, expected = compiled(program)(*bags, table), program(*bags, table)
    assert_same((result, (result == 0) & result.signbit()), (expected, (expected == 0) & expected.signbit()))
    grad = quarters(20, 16, dtype=dtype)
    assert_same(*(torch.autograd.grad(y, table, grad) for y in (result, expected)))


def test_an_empty_bag_is_a_positive_zero():
    assert not compiled(bagging(mode="sum"))(*bags_of([0, 2], 3), quarters(3, 4))[0].signbit().any()


def test_the_last_bag_runs_to_the_end_as_on_a_gpu():
    offsets = torch.tensor([0, 2, 4], device=DEVICE)
    table = quarters(6, 4, dtype=torch.float64).requires_grad_()
    check(bagging(mode="sum", include_last_offset=True), randint(6, 9), offsets, table)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_sums_and_their_gradients_repeat_bit_for_bit(mode, monkeypatch):
    fused, bags = compiled(bagging(mode=mode)), bags_of([300, 5, 900], 7)
    table, grad = randn(7, 64).requires_grad_(), randn(3, 64)
    results = []
    for seed in "12":
        monkeypatch.setenv("NVFUSER_EMULATOR_SEED", seed)
        with reporting() as report:
            result = fused(*bags, table)
            results.append((result, torch.autograd.grad(result, table, grad)))
    assert_same(*results, rtol=0, atol=0)
    assert kernels(report).count("Ragged") == 2, report
    assert not any("scatter/" in segment.source for segment in report.segments if segment.source)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_a_sparse_gradient_is_atens(mode):
    program, bags, table = bagging(mode=mode, sparse=True, padding_idx=1), bags_of(LENGTHS, 20), leaf(20, 8)
    with reporting() as report:
        result = compiled(program)(*bags, table)
    assert "Ragged" in kernels(report), report
    grad = quarters(len(LENGTHS), 8)
    assert_same(*(torch.autograd.grad(y, table, grad)[0].to_dense() for y in (result, program(*bags, table))))


def test_what_stays_with_aten():
    bags = bags_of(LENGTHS, 20)
    check(bagging(scale_grad_by_freq=True), *bags, leaf(20, 8), aten=["_embedding_bag_backward"])
    table = quarters(20, 8, dtype=torch.float64).requires_grad_()
    check(bagging(mode="max"), *bags, table, aten=["_embedding_bag"])


def test_the_maximum_of_bags_of_one_length():
    check(lambda *args: F.embedding_bag(*args, mode="max"), randint(6, 7, 4), leaf(6, 8))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("has_last", [False, True])
def test_bad_indices_and_offsets_assert(mode, has_last):
    """On the emulator even beside a GPU, where the assertion would end the process's CUDA context."""
    fused = compiled(bagging(mode=mode, include_last_offset=has_last), target="emulator")
    indices, table = randint(6, 80, device="cpu"), quarters(6, 4, device="cpu")
    good = torch.tensor([0, 5, 80])
    for offsets in ([1, 5, 80], [-1, 5, 80], [0, 70, 5], [0, -3, 80], [0, 5, 81], [0, 2**32 + 5, 2**32 + 80]):
        with pytest.raises(RuntimeError, match="offsets do not ascend from 0"):
            fused(indices, torch.tensor(offsets), table)
    for index in (-1, 6, 2**32):
        with pytest.raises(RuntimeError, match="index out of bounds"):
            fused(indices.index_fill(0, torch.tensor(40), index), good, table)
    fused(indices, good, table)


def test_weights_of_another_type_are_refused_as_in_eager():
    args = *bags_of([2, 3], 6), quarters(6, 4), quarters(5, dtype=torch.float64)
    for program in (bagging(mode="sum"), compiled(bagging(mode="sum"))):
        with pytest.raises(RuntimeError, match="type"):
            program(*args)

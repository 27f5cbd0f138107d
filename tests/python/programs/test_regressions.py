"""Small cases of faults that generated programs and OpInfo cannot be relied on to meet again."""

import pytest
import torch

from support import TINY, check, compiled, randint, randn


def test_zeroing_a_value_in_place_keeps_its_strides():
    def program(x):
        y = x * 2
        y.unsqueeze(0).zero_()
        return y

    check(program, randn(5, 3, 4).permute(1, 2, 0))


def test_an_index_into_an_empty_dimension_is_an_error():
    with pytest.raises(RuntimeError, match="every index is out of range"):
        compiled(lambda x, index: torch.gather(x, 0, index))(randn(0, 3), randint(1, 2, 3))


@pytest.mark.parametrize(
    "index",
    [
        lambda steps, n: (steps * 1000003) % 5000,
        lambda steps, n: (steps + n).clamp(0, 4999),
        lambda steps, n: (steps * (n // 5)) % 4999,
    ],
    ids=["hashed", "clamped", "scaled"],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_computed_indices_may_pass_32_bits_on_the_way(index, dynamic):
    def program(x, n):
        return x[index(torch.arange(x.shape[0], device=x.device), n)]

    fused, x = compiled(program, dynamic=dynamic), randn(5000)
    for n in (12, 2**32):
        assert torch.equal(fused(x, n), program(x, n))


def test_an_index_that_reuses_its_parts_is_not_expanded():
    def program(x):
        a = torch.arange(8, device=x.device)
        b = a + 1
        for _ in range(60):
            a, b = b, torch.minimum(a, b)
        return x[b]

    check(program, randn(8), kernels_are=["PointWise"])


@pytest.mark.parametrize(("rows", "steps"), [((300, 210, 350), 4), ((6, 10, 14), 8)])
@pytest.mark.parametrize("flip", [False, True])
def test_addresses_stay_small_through_reshapes_of_transposes(rows, steps, flip):
    def program(x):
        for step in range(steps):
            x = x.reshape(rows[step % 3], -1).t()
            x = x.flip(0) if flip else x
        return x + 1

    report = check(program, randn(210_000 if rows[0] > 6 else 210))
    assert not any("Index = Int64" in (segment.source or "") for segment in report.segments)


def test_an_operand_that_vectors_straddle_counts_towards_shared_memory():
    def program(x, mask):
        return (x * mask) / (x * mask).abs().sum((1, 2), keepdim=True)

    args = randn(4, 4000, 3, device="cpu"), randn(4, 4000, 1, device="cpu")
    check(program, *args, options=TINY, kernels_are=["InnerPersistent"])


def test_float32_work_is_precise_though_it_ends_in_16_bits():
    x = torch.linspace(0.004, 0.007, 8).to(randn(1).device)
    # Float32's own rounding is a few per cent of this difference.
    check(lambda x: ((x - x.tanh()) / x**3).half(), x, kernels_are=["PointWise"], atol=0.05, rtol=0)

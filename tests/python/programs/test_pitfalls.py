"""The programs of benchmarks/pitfall_cases.py, and others that invite the same kinds of fault."""

import pytest
import torch
import torch.nn.functional as F

import pitfalls
from pitfall_cases import CASES
from support import (
    DEVICE,
    assert_same,
    aten_ops,
    check,
    compiled,
    kernels,
    quarters,
    randint,
    randn,
    reporting,
)

INF, NAN = float("inf"), float("nan")

# A view, and arithmetic on a 0-dim CPU tensor beside a GPU.
LEFT_TO_ATEN = {
    "backward_of_partial_overwrite": {"diagonal"},
    "zero_dim_cpu_scalar_operand": {"mul", "lift_fresh_copy"} if DEVICE == "cuda" else set(),
}


@pytest.mark.parametrize("name", CASES)
def test_pitfall(name):
    with reporting() as report:
        pitfalls.check(CASES[name], "nvfuser", DEVICE)
    assert kernels(report)
    assert set(aten_ops(report)) <= LEFT_TO_ATEN.get(name, set()), report


def test_a_running_average_updated_while_it_is_broadcast():
    def program(x, average):
        centred = x - average
        average.lerp_(x.amax(0), 0.5)
        return centred

    check(program, quarters(300, 24), quarters(24))


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16], ids=str)
def test_rows_at_odd_addresses_in_reductions_and_cats(dtype):
    def program(x):
        return x[:, 1:].amax(1), torch.cat([x[:, 3:35], x[:, :32]], 1), x[1:, :64].sum(0)

    check(program, (quarters(5, 67) * 4).to(dtype))


def test_the_same_shape_with_new_strides_and_offsets():
    program = compiled(lambda x: (x - x.amax(1, keepdim=True), x[1:] + 1), dynamic=True)
    pool = quarters(400, dtype=torch.float16)
    for pitch, offset in [(16, 0), (24, 0), (17, 0), (24, 3)]:
        x = pool.as_strided((6, 16), (pitch, 1), offset)
        assert_same(program(x), (x - x.amax(1, keepdim=True), x[1:] + 1))


def test_an_input_that_is_not_aligned_to_its_element_size():
    """Weights that are mapped from a safetensors file can lie so."""
    x = torch.frombuffer(bytearray(65), dtype=torch.float32, offset=1).copy_(torch.arange(16))
    assert compiled(lambda x: x * 2, target="emulator")(x).tolist() == [*range(0, 32, 2)]
    # The kernel reads an aligned copy, where an update would be lost.
    with pytest.raises(RuntimeError, match="not aligned to its element size"):
        compiled(lambda x: x.add_(1), target="emulator")(x)


def test_a_gather_from_a_dimension_of_size_one_and_a_short_scatter():
    def program(x, zeros, index):
        return x[:, :1].gather(1, zeros) + 1, x.scatter(1, index, x * 2)

    check(program, randn(4, 6), randint(1, 3, 5), randint(6, 2, 1))


def test_reductions_and_slices_across_expanded_dimensions():
    def program(x):
        heads = x[:, None].expand(2, 3, 4).reshape(6, 4)
        return heads[1:5] + 1, heads.view(3, 8).sum(1), x[:1].expand(7, 4).sum(0)

    check(program, quarters(2, 4))


def test_empty_tensors_beside_full_ones():
    def program(empty, x, no_rows):
        return (
            torch.cat([empty, x]),
            x + empty.sum(0),
            empty.prod(0),
            x[no_rows] + 1,
            x.index_copy(0, no_rows, empty),
        )

    check(program, randn(0, 4), randn(3, 4), randint(3, 0))


def test_dynamic_rolls_and_strided_slices_of_a_flip():
    def program(x):
        return x.flip(0, 1).flatten()[1::3].roll(-2) + 1

    function = compiled(program, dynamic=True)
    for shape in [(4, 6), (7, 5), (3, 11)]:
        x = randn(*shape)
        assert_same(function(x), program(x))


def test_integer_values_do_not_share_the_width_of_addresses():
    def program(x):
        steps = torch.arange(8, device=x.device) - 4
        return steps * 2**31 + x, steps // 3, steps % -3, (steps * 2**30).int() // 7, x.int().sum()

    check(program, randint(2**31 - 1, 8, low=2**30))


def test_floor_division_of_floats():
    def program(a, b):
        return a // b, a % b, torch.div(a, b, rounding_mode="trunc")

    a = torch.tensor([1.0, -1.0, 5.5, -5.5, 0.0, 6.0, INF], device=DEVICE)[:, None]
    check(program, a, torch.tensor([0.1, -0.1, 2.0, -3.0, 0.0, INF], device=DEVICE))


def test_a_cpu_scalar_in_a_reduction_and_a_choice():
    def program(x, limit):
        return (x * limit).sum(1), x.masked_fill(x > limit, limit)

    function = compiled(program)
    for limit in (0.5, -1.25):
        inputs = quarters(4, 12), torch.tensor(limit)
        assert_same(function(*inputs), program(*inputs))


def test_extrema_down_columns_and_at_the_limits_of_integers():
    def program(x, lowest):
        return x.max(0), x.min(0), x.argmax(), lowest.amax(1), (~lowest).amin(1)

    x = quarters(70, 5)
    x[:, 0], x[:, 1], x[[9, 60], 2] = -INF, INF, NAN
    check(program, x, torch.full((3, 40), -(2**63), device=DEVICE))


def test_log_softmax_and_logsumexp_of_huge_or_masked_logits():
    def program(x):
        return x.log_softmax(1), x.logsumexp(1), x.softmax(0)

    x = randn(5, 40)
    x[0], x[1, :-1], x[2] = -INF, -INF, x[2] * 1e30
    check(program, x)


def test_group_and_batch_norms_far_from_zero():
    def program(x):
        return F.group_norm(x, 2), F.batch_norm(x, None, None, training=True)

    x = quarters(4, 4, 64)
    # The mean, near 4096, is itself rounded to 2**-12; a one-pass variance would be off by about 1.
    torch.testing.assert_close(compiled(program)(x + 4096), program(x), rtol=0, atol=2**-9)


def test_narrowing_casts_before_reductions_and_between_integers():
    def program(x, whole):
        return x.bfloat16().float().amax(1), x.int().float(), whole.to(torch.int8).long(), x.bool().float()

    check(program, randn(4, 24) * 9, randint(1000, 4, 24), rtol=0, atol=0)


def test_a_random_tensor_read_by_aten_and_by_a_kernel():
    def program(x):
        noise = torch.rand_like(x)
        return noise.sort().values, noise[None] + x.new_zeros(3, 1)

    ordered, spread = compiled(program)(randn(40))
    assert torch.equal(spread.sort().values, ordered.expand(3, 40))


def test_backward_of_overwritten_rows_and_strided_slices():
    def program(base, row):
        patched = base.clone()
        patched[1] = row
        patched[:, ::3] = 0
        return patched.sum(0), base[:, 1::2].sum()

    host_scalar = ["lift_fresh_copy"] * (DEVICE == "cuda")  # The 0, which is traced as a CPU tensor.
    check(program, quarters(4, 7).requires_grad_(), quarters(7).requires_grad_(), aten=host_scalar)


def test_more_outputs_than_one_kernel_has_arguments_for():
    check(lambda x: [x + i for i in range(520)], quarters(4))

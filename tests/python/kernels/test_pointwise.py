"""Elementwise ops, in every dtype, as one PointWise kernel."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, FLOATS, INTEGERS, check, compiled, quarters, randint, randn, reporting

ONE = ["PointWise"]
INF, NAN = float("inf"), float("nan")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floating_arithmetic_and_comparisons(dtype):
    def program(x, y):
        arithmetic = x + y, torch.sub(x, y, alpha=2), x * y, x / y, 1 - x, -x, x.abs(), x**2, x % y, x.fmod(y)
        rounding = x.floor(), x.ceil(), x.round(), x.trunc(), x.sign()
        choices = torch.maximum(x, y), torch.minimum(x, y), x.clamp(-1, 0.5), torch.where(x > y, x, 0.25)
        tests = x == y, x != y, x < y, x <= 0, x >= y, x.isnan(), x.isinf(), x.signbit()
        return arithmetic, rounding, choices, tests

    x, y = quarters(67, dtype=dtype), quarters(67, dtype=dtype)
    x[:5] = torch.tensor([NAN, INF, -INF, -0.0, 2.5])
    y[4:7] = torch.tensor([0, NAN, INF])
    check(program, x, y, kernels_are=ONE)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_transcendental_functions(dtype):
    def program(x, positive):
        anywhere = (
            torch.exp,
            torch.expm1,
            torch.sin,
            torch.cos,
            torch.tanh,
            torch.sigmoid,
            torch.erf,
            torch.atan,
        )
        restricted = torch.log, torch.log1p, torch.log2, torch.sqrt, torch.rsqrt, torch.reciprocal
        return (
            [f(x) for f in anywhere],
            [f(positive) for f in restricted],
            positive**x,
            torch.atan2(x, positive),
        )

    check(program, randn(64, dtype=dtype), randn(64, dtype=dtype).abs() + 0.5, kernels_are=ONE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_activations(dtype):
    def program(x):
        simple = F.relu, F.gelu, F.silu, F.elu, F.leaky_relu, F.softplus, F.mish, F.hardswish, F.logsigmoid
        return [f(x) for f in simple], F.gelu(x, approximate="tanh")

    check(program, randn(5, 24, dtype=dtype), kernels_are=ONE)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_divide_as_in_aten(dtype):
    def program(x, y):
        arithmetic = x + y, x - y, x * y, -x, x.abs(), x // y, x % y, x.fmod(y), x / y, x.clamp(3, 90)
        return arithmetic, x & y, x | y, x ^ y, ~x, x << 2, x >> 3, x < y, x == y

    limits = torch.iinfo(dtype)
    x, y = randint(limits.max, 50, low=limits.min + 1, dtype=dtype), randint(100, 50, low=1, dtype=dtype)
    y[::2] *= -1
    x[0] = limits.max
    check(program, x, y, kernels_are=ONE)


def test_bool():
    def program(a, b, x):
        return (
            a & b,
            a | b,
            a ^ b,
            ~a,
            a + b,
            a * b,
            a == b,
            torch.logical_and(a, x),
            x.masked_fill(a, -1),
            a * x,
        )

    check(program, randn(37) > 0, randn(37) > 0, quarters(37), kernels_are=ONE)


@pytest.mark.parametrize(
    "source", [torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool], ids=str
)
def test_casts_to_every_dtype(source):
    def program(x):
        return [x.to(dtype, copy=True) for dtype in [*FLOATS, *INTEGERS, torch.bool]]

    check(program, (randn(40).abs() * 30 * (randn(40) > -1)).to(source), kernels_are=ONE, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_ops_of_several_steps(dtype):
    def program(x, a, b):
        return x.addcmul(a, b, value=0.5), x.addcdiv(a, b), x.lerp(a, 0.25), x.add(3, alpha=2)

    check(program, *(quarters(24, dtype=dtype) for _ in "xa"), 2 ** randint(3, 24).to(dtype), kernels_are=ONE)


def test_type_promotion():
    def program(half, brain, small, unsigned, wide_scalar):
        return (
            half + brain,
            half * small,
            small + unsigned,
            small * 0.5,
            half * wide_scalar,
            small + wide_scalar,
        )

    tensors = [quarters(20, dtype=dtype) for dtype in (torch.float16, torch.bfloat16, torch.int8)]
    check(
        program, *tensors, randint(256, 20, dtype=torch.uint8), quarters(dtype=torch.float64), kernels_are=ONE
    )


def test_a_cast_to_a_half_type_rounds():
    x = torch.full((16,), 256.0, dtype=torch.bfloat16, device=DEVICE)
    result = compiled(lambda x: (x.float() + 1).bfloat16().float() - 256)(x)
    assert result.count_nonzero() == 0


def test_factories():
    def program(x):
        counts = torch.arange(3, 27, 2, device=x.device), torch.arange(0, 3, 0.25, device=x.device)
        filled = (
            torch.zeros_like(x),
            x.new_ones(12, dtype=torch.int16),
            torch.full((12,), -2.5, device=x.device),
        )
        return [x + made for made in (*counts, *filled, torch.eye(12, device=x.device))]

    check(program, randn(12), kernels_are=ONE)


def test_broadcast_permute_and_reshape_cost_no_kernel_of_their_own():
    def program(x, row, column):
        return ((x + row).permute(1, 0, 2).reshape(4, 18) * column).relu().view(2, 36)

    check(program, randn(3, 4, 6), randn(6), randn(4, 1), kernels_are=ONE)


@pytest.mark.parametrize(
    "make",
    [
        lambda: randn(2, 3, 4, 8).contiguous(memory_format=torch.channels_last),
        lambda: randn(2, 6, 9)[:, ::2, 1:],
        lambda: randn(3, 1, 5).expand(3, 4, 5),
        lambda: randn(21).unfold(0, 6, 3),
        lambda: randn(),
    ],
    ids=["channels_last", "gaps", "expanded", "overlapping", "zero_dimensions"],
)
def test_any_input_layout_gives_eagers_strides(make):
    check(lambda x: x * 2 + 1, make(), kernels_are=ONE)


def test_one_odd_operand_leaves_the_others_16_byte_accesses():
    x, odd = quarters(64, 512, dtype=torch.bfloat16), quarters(64, 1024, dtype=torch.bfloat16)[:, ::2]
    (segment,) = check(torch.add, x, odd, kernels_are=ONE).segments
    assert "loadVector<8, 16>" in segment.source
    assert "storePacked<16>" in segment.source


def test_python_numbers_that_change_between_calls():
    program = compiled(lambda x, count, scale: x * scale + count, dynamic=True)
    x = quarters(12)
    for count, scale in [(3, 0.5), (7, 0.25), (-2, 4.0)]:
        assert torch.equal(program(x, count, scale), x * scale + count)


@pytest.mark.parametrize("dtype", FLOATS)
def test_division_by_a_number_has_the_bits_of_eager_on_a_gpu(dtype):
    x, numbers = randn(4096, dtype=dtype) * 100, (3, 7, 50, 0.7, -1e-3)
    expected = [x / number if x.is_cuda else x * (1 / number) for number in numbers]
    results = compiled(lambda x: [x / number for number in (*numbers, 0)])(x)
    torch.testing.assert_close(results, [*expected, x / 0], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_packed_sums_and_products_have_eagers_bits(dtype):
    def program(x, y):
        return x + y, x - y, x * y, x * 0.125, x * 0.7, (1 - x) * y + x.abs() * x

    x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=DEVICE).view(dtype)
    for y in (x[torch.randperm(len(x))], -x, x.roll(1)):
        with reporting() as report:
            results = compiled(program)(x, y)
        for result, expected in zip(results, program(x, y), strict=True):
            torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
            assert torch.equal(result.nan_to_num(0).signbit(), expected.nan_to_num(0).signbit())
    assert "halves/pairs.cuh" in report.segments[0].source


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("width", [4, 16])
def test_gathered_values_are_packed(dim, width):
    def program(x, y, index):
        return x.index_select(dim, index) * y + y

    x, y = quarters(24, width, dtype=torch.bfloat16), quarters(24, width, dtype=torch.bfloat16)
    (segment,) = check(program, x, y, randint(x.shape[dim], x.shape[dim]), kernels_are=ONE).segments
    assert "halves/pairs.cuh" in segment.source


@pytest.mark.parametrize("dynamic", [False, True])
def test_rows_at_computed_places_are_read_as_vectors(dynamic):
    def program(a, b, x):
        return (a * b)[(torch.arange(x.shape[0], device=x.device) - 3).abs()] + x

    args = [quarters(rows, 64, dtype=torch.bfloat16) for rows in (50, 50, 40)]
    (segment,) = check(program, *args, kernels_are=ONE, dynamic=dynamic).segments
    assert "load(" not in segment.source


def test_a_costly_value_that_lanes_share_picks_packed_rows_in_a_later_pass():
    def program(x, s, a, b):
        k = s.sin().abs() * 3
        total = (x * k[..., None]).sum((1, 2), keepdim=True)
        return (a * b)[k.long()] + total * k[..., None]

    x, a, b = (quarters(*shape, dtype=torch.bfloat16) for shape in ((6, 4, 64), (5, 64), (5, 64)))
    check(program, x, quarters(6, 4), a, b, kernels_are=["InnerPersistent"], atol=1e-3, rtol=1e-4)


def test_what_a_packed_value_shares_with_others_is_computed_once():
    def program(x, y):
        wide = x.float().atan()
        return wide.to(x.dtype) * y, wide + 1

    args = [quarters(64, dtype=torch.bfloat16) for _ in "xy"]
    (segment,) = check(program, *args, kernels_are=ONE).segments
    assert "halves/pairs.cuh" in segment.source
    assert segment.source.count("atan(") == 1


def test_a_float32_sigmoid_keeps_its_tail():
    x = torch.cat([torch.linspace(-110, 110, 4001), torch.tensor([-torch.inf, torch.inf, torch.nan])]).to(
        DEVICE
    )
    expected = 1 / (1 + (-x).exp().double())
    torch.testing.assert_close(
        compiled(torch.sigmoid)(x), expected.float(), rtol=4e-7, atol=3e-45, equal_nan=True
    )

"""Matrix products with few rows, and the work that shares their kernels."""

import math
import os
import random
import re

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from product_operands import ALWAYS, EXACT, ternary, weight
from rounding import assert_as_good_as_eager
from support import DEVICE, TINY, aten_ops, check, compiled, counting, kernels, randint, randn, reporting

ONE = ["SkinnyProduct"]
TYPES = [torch.bfloat16, torch.float16, torch.float32]


def source_of(report):
    return "".join(segment.source or "" for segment in report.segments)


def columns_and_sums(report):
    """Of each epilogue. Their product is how many columns of weights it reads."""
    calls = re.findall(r"\.leaves = (\d+).*, (\d+), \d+\}, reinterpret", source_of(report))
    return [(int(columns), int(sums)) for sums, columns in calls]


def check_rounding(program, *args, kernels_are=ONE, options=ALWAYS):
    """For programs that round, against float64."""

    def run(function, convert=torch.clone):
        inputs = [convert(x) for x in args]
        return tree_leaves([function(*inputs), inputs])

    with reporting() as report:
        results = run(compiled(program, **options))
    precise = run(program, lambda x: x.double() if x.is_floating_point() else x.clone())
    assert_as_good_as_eager(results, run(program), precise)
    assert (kernels(report), aten_ops(report)) == (kernels_are, []), report
    return report


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("rows", [1, 5, 24, 64])
def test_either_layout_of_the_weights(rows, dtype):
    def program(x, w, other):
        return F.linear(x, w), x @ other

    x, w, other = (ternary(*shape, dtype=dtype) for shape in [(rows, 128), (40, 128), (128, 72)])
    check(program, x, w, other, kernels_are=ONE, options=ALWAYS, **EXACT)


def amid_nans(generator, rows, columns, dtype, device):
    """Of either layout, at any offset and pitch."""
    if flipped := generator.random() < 0.4:
        rows, columns = columns, rows
    before, after, step = *generator.choices([0, 0, 1, 3, 8], k=2), generator.choice([1, 1, 1, 2])
    frame = torch.full((rows + 2, before + columns * step + after), math.nan, dtype=dtype, device=device)
    inside = frame[1:-1, before : before + columns * step : step]
    inside.copy_(ternary(rows, columns, device=device))
    return inside.T if flipped else inside


@pytest.mark.parametrize("seed", range(int(os.environ.get("NVFUSER_TEST_SWEEP", "10"))))
def test_odd_sizes_strides_and_offsets(seed):
    generator = random.Random(seed)
    options = ALWAYS | (TINY if generator.random() < 0.3 else {})
    device, dtype = "cpu" if "target" in options else DEVICE, generator.choice(TYPES)
    rows = generator.choice([1, 2, 7, 8, 9, 17, 33, 64])
    depth = generator.choice([2, 7, 24, 77, 136, 200, 1027, 2048])
    columns = generator.choice([1, 9, 16, 33, 70, 136])
    program = generator.choice(
        [
            lambda x, w, _: x @ w,
            lambda x, w, bias: torch.addmm(bias[0], x, w).relu(),
            lambda x, w, bias: torch.addmm(bias, x, 1 - w),
            lambda x, w, bias: (x + 1) @ w * bias,
            lambda x, w, bias: (x @ w).T.contiguous() + bias.T,
        ]
    )
    shapes = [(rows, depth), (depth, columns), (rows, columns)]
    operands = [amid_nans(generator, *shape, dtype, device) for shape in shapes]
    with reporting() as report:
        result = compiled(program, dynamic=generator.random() < 0.3, **options)(*operands)
    # Past 256, cuBLAS's own sums may round.
    expected = program(*(x.double() for x in operands))
    torch.testing.assert_close(result, expected.to(dtype), **EXACT if expected.abs().max() <= 256 else {})
    assert "SkinnyProduct" in kernels(report) and not aten_ops(report), report


def test_batches_and_vectors():
    def program(x, w, bias):
        return (
            torch.bmm(x, w),
            torch.baddbmm(bias, x, w),
            w[0].T @ x[0, 0],
            torch.addmv(bias, w[1].T, x[2, 1]),
        )

    report = check(program, ternary(3, 4, 48), ternary(3, 48, 20), ternary(20), options=ALWAYS, **EXACT)
    assert set(kernels(report)) == {"SkinnyProduct"}


def test_a_bias_is_added_before_the_result_rounds():
    x, w = torch.ones(1, 264, device=DEVICE).bfloat16(), torch.ones(16, 264, device=DEVICE).bfloat16()
    w[:, :7] = 0  # The sum, 257, is no bfloat16.
    bias = torch.full((16,), -256.0, device=DEVICE).bfloat16()
    assert compiled(F.linear, **ALWAYS)(x, w, bias).tolist() == [[1.0] * 16]


@pytest.mark.parametrize(("rows", "dtype"), [(1, torch.bfloat16), (40, torch.float16), (4, torch.float32)])
def test_a_beta_of_zero_ignores_the_bias(rows, dtype):
    def program(bias, x, w, target):
        target.addmm_(x, w, beta=0)
        return torch.addmm(bias, x, w, beta=0), x @ w + bias * 0, torch.addmm(bias, x, w, beta=-2, alpha=0.5)

    bias = ternary(40, dtype=dtype)
    bias[::3], bias[1::7] = math.nan, math.inf
    x, w = ternary(rows, 64, dtype=dtype), ternary(64, 40, dtype=dtype)
    target = torch.full((rows, 40), math.nan, dtype=dtype, device=DEVICE)
    check(program, bias, x, w, target, aten=["addmm"], options=ALWAYS, **EXACT)


def rms_norm(x, gain):
    return gain * (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


GATES = {
    "two matrices": lambda y, w: F.silu(F.linear(y, w[:96])) * F.linear(y, w[96:]),
    "halves": lambda y, w: (lambda a, b: F.silu(a) * b)(*F.linear(y, w).chunk(2, -1)),
    "interleaved": lambda y, w: (lambda z: F.silu(z[..., ::2]) * z[..., 1::2])(F.linear(y, w)),
}


@pytest.mark.parametrize("rows", [1, 6])
@pytest.mark.parametrize("gate", GATES)
def test_a_gated_layer_with_its_norm_is_two_kernels(gate, rows):
    def program(x, gain, w, down):
        return x + F.linear(GATES[gate](rms_norm(x, gain), w), down)

    x, gain = randn(rows, 1, 256, dtype=torch.bfloat16), randn(256, dtype=torch.bfloat16)
    report = check_rounding(program, x, gain, weight(192, 256), weight(256, 96), kernels_are=2 * ONE)
    assert columns_and_sums(report) == [(96, 2), (256, 1)]


def test_the_first_block_stores_what_the_norm_leaves_for_others():
    def program(x, y, gain, bias, w):
        return x + y, F.linear(F.layer_norm(x + y, [200], gain, bias), w)

    operands = (randn(*shape) for shape in [(3, 200), (3, 200), (200,), (200,)])
    report = check_rounding(program, *operands, weight(64, 200, dtype=torch.float32), kernels_are=ONE)
    assert "blockIndex() == 0" in source_of(report)


def rotate_halves(x, cos, sin):
    return x * cos + torch.cat((-x[..., 16:], x[..., :16]), -1) * sin


def rotate_pairs(x, cos, sin):
    return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (2, 3)])
@pytest.mark.parametrize("rotate", [rotate_halves, rotate_pairs])
def test_projections_rotate_and_fill_the_cache_in_one_kernel(rotate, batch, length):
    def program(x, gain, to_q, to_k, to_v, cos, sin, keys, values, places):
        y = rms_norm(x, gain)
        q, k, v = (F.linear(y, w).unflatten(-1, (-1, 32)).transpose(1, 2) for w in (to_q, to_k, to_v))
        keys.index_copy_(2, places, rotate(k, cos, sin))
        values.index_copy_(2, places, v)
        return rotate(q, cos, sin)

    x, gain, cos, sin, keys, values = (
        randn(*shape, dtype=torch.bfloat16)
        for shape in [(batch, length, 128), (128,), *2 * [(length, 32)], *2 * [(batch, 2, 9, 32)]]
    )
    weights = weight(128, 128), weight(64, 128), weight(64, 128)
    places = torch.arange(4, 4 + length, device=DEVICE)
    report = check_rounding(program, x, gain, *weights, cos, sin, keys, values, places)
    # Each weight is read once.
    assert sum(columns * sums for columns, sums in columns_and_sums(report)) == 128 + 64 + 64


def by_groups(codes, scales):
    return (codes.unflatten(-1, (-1, 32)) * scales[..., None]).flatten(-2)


SCHEMES = {
    "int8": (torch.int8, 1, lambda w, scales: w.to(scales.dtype) * scales[:, :1]),
    "float8": (torch.float8_e4m3fn, 1, lambda w, scales: by_groups(w.to(scales.dtype), scales)),
    "nibbles": (
        torch.uint8,
        2,
        lambda w, scales: by_groups(
            torch.stack((w & 15, w >> 4), -1).flatten(-2).to(scales.dtype) - 8, scales
        ),
    ),
    "eight to a word": (
        torch.int32,
        8,
        lambda w, scales: by_groups(
            ((w[..., None] >> torch.arange(0, 32, 4, device=w.device)) & 15).flatten(-2).to(scales.dtype),
            scales,
        ),
    ),
}


@pytest.mark.parametrize("dtype", TYPES[:2])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_are_dequantised_as_they_stream(scheme, dtype):
    stored, packed, decode = SCHEMES[scheme]
    bits = randint(256, 48, 256 // packed * stored.itemsize, dtype=torch.uint8)
    w = randn(48, 256).to(stored) if stored.is_floating_point else bits.view(stored)
    scales = randn(48, 8).to(dtype)

    def program(x, w, scales):
        return F.linear(x, decode(w, scales))

    # Each row picks one weight, which must then be eager's bit for bit.
    x = F.one_hot(randint(256, 40), 256).to(dtype)
    report = check(program, x, w, scales, kernels_are=ONE, options=ALWAYS, **EXACT)
    assert f".lanes = {16 * packed // stored.itemsize}," in source_of(report) and "load(in1" not in source_of(
        report
    )


def test_experts_weights_are_gathered_as_they_stream():
    def program(x, experts, chosen):
        return torch.bmm(x, experts[chosen].mT)

    check(
        program,
        ternary(4, 1, 64),
        ternary(6, 24, 64),
        randint(6, 4),
        kernels_are=ONE,
        options=ALWAYS,
        **EXACT,
    )


def test_few_columns_split_the_depth_over_a_cluster_and_repeat():
    x, w = randn(2, 8192, dtype=torch.bfloat16), weight(16, 8192)
    report = check_rounding(F.linear, x, w)
    assert ".blocks = 8" in source_of(report)
    program = compiled(F.linear, **ALWAYS)
    assert torch.equal(program(x, w), program(x, w))


def test_a_result_may_update_its_own_operand():
    def program(x, w):
        x += x @ w

    check(program, ternary(2, 64), ternary(64, 64), kernels_are=[*ONE, "PointWise"], options=ALWAYS, **EXACT)


@pytest.mark.parametrize(
    "after",
    [
        lambda y: y.softmax(-1),
        lambda y: y.sum(0),
        lambda y: y.flip(0),
        lambda y: y[1:] - y[:-1],
        lambda y: y.roll(3, 1) + y,
        lambda y: F.pad(y, (2, 1, 1, 0)),
        lambda y: torch.cat([y, -y], 1),
        lambda y: y.gather(1, y.abs().long() % 24),
        lambda y: y[:, None] * y[:, :, None],
        lambda y: y.reshape(-1, 8).T.contiguous(),
    ],
)
def test_whatever_follows_a_product_is_right(after):
    x, w = ternary(4, 32, dtype=torch.float32), ternary(32, 24, dtype=torch.float32)
    report = check(lambda x, w: after(x @ w), x, w, options=ALWAYS)
    assert kernels(report).count("SkinnyProduct") == 1


def test_a_depth_of_one_is_no_product():
    check(lambda x, y: 1 / (x @ y), ternary(70, 1), ternary(1, 90), kernels_are=["PointWise"], **EXACT)


def test_training_generates_what_has_few_rows():
    x, w = (ternary(*shape).float().requires_grad_() for shape in [(4, 96), (80, 96)])
    report = check(
        lambda x, w: F.linear(x, w).relu(), x, w, aten=["mm"], options=ALWAYS, atol=1e-4, rtol=1e-5
    )
    assert kernels(report).count("SkinnyProduct") == 2


def test_dynamic_rows_share_a_kernel_within_a_size_class():
    program, w = compiled(lambda x, w: F.linear(x, w).relu(), dynamic=None), ternary(256, 256)
    for rows, runtimes, generated in [
        (5, 1, ONE),
        (2, 0, ONE),
        (8, 0, ONE),
        (9, 1, ONE),
        (65, 1, ["PointWise"]),
    ]:
        x = ternary(rows, 256)
        torch._dynamo.mark_dynamic(x, 0)
        with counting() as growth, reporting() as report:
            assert torch.equal(program(x, w), F.linear(x, w).relu())
        assert (growth["runtimes_built"], kernels(report)) == (runtimes, generated)


def test_the_library_keeps_what_it_does_faster():
    # One cluster would go along the whole depth.
    x, w = ternary(1, 1 << 19, dtype=torch.float32), ternary(2, 1 << 19, dtype=torch.float32)
    report = check(F.linear, x, w, kernels_are=[], aten=["mm"], **EXACT)
    assert any(segment.reason == "ATen's kernel is faster here" for segment in report.segments)


@pytest.mark.parametrize(
    ("choice", "size", "aten"), [("auto", 256, []), ("auto", 64, ["mm"]), (False, 256, ["mm"])]
)
def test_the_option_decides_what_is_generated(choice, size, aten):
    check(F.linear, ternary(1, size), ternary(size, size), aten=aten, options={"generate_products": choice})


def test_only_weights_that_no_kernel_writes_are_read_before_the_wait():
    def program(x, fixed, updated, computed):
        updated[3] = 1
        for w in (fixed, updated, computed.cumsum(0) % 2):
            x = F.linear(x, w).sign()
        return x

    with reporting() as report:
        operands = [ternary(2, 64), *(ternary(64, 64) for _ in range(3))]
        result = compiled(program, **ALWAYS)(*map(torch.clone, operands))
    assert torch.equal(result, program(*operands))
    assert re.findall(r"reads_early = (\d)", source_of(report)) == ["1", "0", "0"]


def test_a_short_kernel_starts_early_only_after_a_generated_one():
    def program(x, w):
        return (x @ w).softmax(0).softmax(1)

    report = check(program, randn(80, 40), randn(40, 48), aten=["mm"])
    starts_early = ["followEarlierKernels" in segment.source for segment in report.segments if segment.source]
    assert starts_early == [False, DEVICE != "cuda" or torch.cuda.get_device_capability() >= (9, 0)]

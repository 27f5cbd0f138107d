"""Matrix products with many rows, and the work that shares their kernels."""

import itertools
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
from support import DEVICE, aten_ops, check, compiled, counting, kernels, randint, randn, reporting

ONE = ["TiledProduct"]
HALF = torch.bfloat16

pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0), reason="needs a Hopper GPU"
)


def with_gradients(program, args, grads):
    outputs = tree_leaves(program(*args))
    leaves = [x for x in args if x.requires_grad]
    if leaves:
        grads += [torch.randn_like(y) for y in outputs[len(grads) :]]
        outputs += torch.autograd.grad(
            outputs, leaves, [g.to(y.dtype) for g, y in zip(grads, outputs, strict=True)]
        )
    return [y.detach() for y in outputs]


def check_rounding(program, *args, kernels_are=ONE, dynamic=False, options=ALWAYS):
    """Against float64, with the gradients, and twice."""
    grads = []
    eager = with_gradients(program, args, grads)
    precise = with_gradients(program, [x.double() if x.is_floating_point() else x for x in args], grads)
    function = compiled(program, dynamic, **options)
    with reporting() as report:
        results = with_gradients(function, args, grads)
    assert_as_good_as_eager(results, eager, precise)
    torch.testing.assert_close(with_gradients(function, args, grads), results, **EXACT)
    assert kernels_are is None or (kernels(report), aten_ops(report)) == (kernels_are, []), report
    return report


def amid_nans(values, flipped, margin=8):
    """The same matrices, in either layout, with rows that start at multiples of 16 bytes."""
    values = values.mT if flipped else values
    *batch, rows, columns = values.shape
    frame = values.new_full((*batch, rows + 2, (columns + 7) // 8 * 8 + 2 * margin), math.nan)
    inside = frame[..., 1:-1, margin : margin + columns].copy_(values)
    return inside.mT if flipped else inside


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("flips", list(itertools.product([False, True], repeat=2)))
def test_every_layout_with_partial_tiles(flips, dtype):
    left, right = ternary(131, 77, dtype=dtype), ternary(77, 72, dtype=dtype)
    check(torch.mm, *map(amid_nans, (left, right), flips), kernels_are=ONE, options=ALWAYS, **EXACT)


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("columns", [96, 160, 192, 256])
def test_wide_tiles_and_blocks_that_take_several(columns, flipped):
    left, right = ternary(128 * 263, 8), amid_nans(ternary(8, columns), flipped)
    report = check(torch.mm, left, right, kernels_are=ONE, options=ALWAYS, **EXACT)
    assert f".width = {columns}," in report.segments[-1].source


def test_a_shallow_product_leaves_registers_for_an_epilogue_that_loads_much():
    def program(left, right, residual, mask, x):
        grad = torch.where(mask > 0, left @ right + residual, 0)
        return grad, grad.float().sum(0), (grad * x).float().sum(0)

    args = ternary(128 * 66, 8), ternary(8, 512), *(ternary(128 * 66, 512) for _ in range(3))
    report = check(program, *args, kernels_are=ONE, options=ALWAYS, **EXACT)
    assert ".rows_ahead = 4," in report.segments[-1].source


def test_the_padding_of_computed_operands_does_not_count():
    args = amid_nans(ternary(130, 72), False), amid_nans(ternary(64, 72), False)
    report = check(lambda x, w: ((x + 1) @ (1 - w).T, x.T @ x), *args, options=ALWAYS, **EXACT)
    assert kernels(report).count("TiledProduct") == 2


def test_a_bias_counts_when_multiplied_by_zero_but_not_when_beta_is():
    def program(bias, x, w):
        return x @ w + bias * 0, torch.addmm(bias, x, w, beta=0)

    bias = ternary(40)
    bias[::3], bias[1::7] = math.nan, math.inf
    check(
        program,
        bias,
        ternary(72, 64),
        ternary(64, 40),
        kernels_are=ONE,
        aten=["addmm"],
        options=ALWAYS,
        **EXACT,
    )


def test_the_ring_of_stages_wraps():
    check(torch.mm, ternary(200, 1032), ternary(1032, 16), kernels_are=ONE, options=ALWAYS, **EXACT)


def test_batches_with_a_bias_for_each():
    args = ternary(3, 1, 72), ternary(3, 70, 24), ternary(3, 24, 72)
    check(lambda *all_: torch.baddbmm(*all_).relu(), *args, kernels_are=ONE, options=ALWAYS, **EXACT)


def test_a_bias_is_added_before_the_result_rounds():
    x, w = torch.ones(65, 264, device=DEVICE).bfloat16(), torch.ones(16, 264, device=DEVICE).bfloat16()
    w[:, :7] = 0  # The sum, 257, is no bfloat16.
    with reporting() as report:
        result = compiled(F.linear, **ALWAYS)(x, w, x.new_full((16,), -256))
    assert kernels(report) == ONE and result.eq(1).all()


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


def rotate_pairs(x, cos, sin):
    return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin


def gate_halves(y):
    gate, up = y.chunk(2, -1)
    return F.silu(gate) * up


def softmax_sums(y):
    largest = y.amax(-1, keepdim=True)
    return largest + (y - largest).exp().sum(-1, keepdim=True).log()


def heads(y):
    return y.unflatten(-1, (-1, 64)).transpose(-2, -3)


# Of the input, two matrices, a bias, and a tensor of the result's shape.
EPILOGUES = {
    "gelu": lambda x, w, _, bias, other: F.gelu(F.linear(x, w, bias)),
    "saved": lambda x, w, _, bias, other: (y := F.linear(x, w, bias), y.tanh()),
    "residual": lambda x, w, _, bias, other: other + F.linear(x, w) * bias,
    "gate": lambda x, w, up, bias, other: F.silu(F.linear(x, w, bias)) * F.linear(x, up, bias),
    "halves": lambda x, w, _, bias, other: (y := F.linear(x, w, bias), gate_halves(y)),
    "widened": lambda x, w, _, bias, other: torch.cat([(y := F.linear(x, w)) * other, y.sigmoid()], -1),
    "rotary": lambda x, w, _, bias, other: rotate(
        heads(F.linear(x, w, bias)), other[0, :, :64], other[1, :, :64]
    ),
    "pairs": lambda x, w, _, bias, other: rotate_pairs(F.linear(x, w), other[0], other[1]),
    "float32": lambda x, w, _, bias, other: (F.linear(x, w).float() * 3, F.linear(x, w) > other),
    "column_sums": lambda x, w, _, bias, other: (y := F.linear(x, w) * other, y.sum((0, 1))),
    "row_sums": lambda x, w, _, bias, other: (y := F.linear(x, w) + other, y.float().square().mean(-1)),
    "moments": lambda x, w, _, bias, other: torch.var_mean(F.linear(x, w).float(), -1),
    "softmax_sums": lambda x, w, _, bias, other: softmax_sums(F.linear(x, w, bias).float()),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues(name):
    args = (
        randn(2, 75, 40, dtype=HALF),
        weight(384, 40),
        weight(384, 40),
        randn(384, dtype=HALF),
        randn(2, 75, 384, dtype=HALF),
    )
    check_rounding(EPILOGUES[name], *args)


@pytest.mark.parametrize("seed", range(int(os.environ.get("NVFUSER_TEST_SWEEP", "6"))))
def test_odd_sizes_strides_and_offsets(seed):
    generator = random.Random(seed)
    name, dtype = generator.choice(list(EPILOGUES)), generator.choice([torch.bfloat16, torch.float16])
    scale = 1 if DEVICE == "cpu" else generator.choice([1, 1, 23, 101])
    rows, depth = generator.choice([65, 128, 129, 200]) * scale, generator.choice([8, 24, 72, 200, 456])
    columns = generator.choice([64, 192, 320] if name == "rotary" else [16, 48, 80, 208, 272]) * min(scale, 3)
    # Float32 holds these sums exactly, so they round to 16 bits alike in any order of summation.
    matrices = [(weight(columns, depth, dtype=dtype) * 256).round() / 256 for _ in range(2)]
    flipped = generator.random() < 0.5
    args = [amid_nans((randn(2, rows, depth, dtype=dtype) * 32).round() / 32, generator.random() < 0.5)]
    args += [amid_nans(matrix, flipped) for matrix in matrices]
    args += [
        randn(columns + 1, dtype=dtype)[1:],
        amid_nans(randn(2, rows, columns, dtype=dtype), False, generator.choice([0, 3])),
    ]
    report = check_rounding(EPILOGUES[name], *args, kernels_are=None, dynamic=generator.random() < 0.3)
    assert "TiledProduct" in kernels(report) and not aten_ops(report), report


def test_an_mlp_trains_in_the_kernels_of_its_products():
    def program(x, up, up_bias, down):
        return x + F.linear(F.gelu(F.linear(x, up, up_bias)), down)

    args = randn(136, 72, dtype=HALF), weight(144, 72), randn(144, dtype=HALF), weight(72, 144)
    check_rounding(
        program, *(x.requires_grad_() for x in args), kernels_are=[*ONE * 4, "Reduction", *ONE * 2]
    )


def test_a_gated_mlp_trains_in_the_kernels_of_its_products():
    def program(x, gate, up, down):
        return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)

    args = randn(136, 72, dtype=HALF), weight(144, 72), weight(144, 72), weight(72, 144)
    check_rounding(program, *(x.requires_grad_() for x in args), kernels_are=ONE * 7)


@pytest.mark.parametrize(
    "program",
    [
        lambda x, w, h, b, bias: F.linear(x, w, bias) + F.linear(h, b) * 0.5,
        lambda x, w, h, b, bias: (
            bias + F.linear(h, b) * -2 + F.linear(x, w) + F.linear(h[:, 8:], b[:, 8:]) * 4
        ).relu(),
    ],
)
def test_products_that_add_share_their_sums(program):
    args = ternary(140, 72), ternary(80, 72), ternary(140, 16), ternary(80, 16), ternary(80)
    report = check(program, *args, kernels_are=ONE, options=ALWAYS, **EXACT)
    assert ".factors = 1," in report.segments[-1].source


@pytest.mark.parametrize(
    "program",
    [
        lambda x, w, h, b: (y := h @ b, x @ w + y),
        lambda x, w, h, b: (x @ w).relu() + h @ b,
        lambda x, w, h, b: x @ w * 2 + h @ b * 0,
        lambda x, w, h, b: x @ w + (h @ b).flip(0),
    ],
)
def test_products_that_do_more_than_add_keep_their_own_sums(program):
    args = ternary(140, 72), ternary(72, 80), ternary(140, 16), ternary(16, 80)
    assert kernels(check(program, *args, options=ALWAYS, **EXACT)).count("TiledProduct") == 2


@pytest.mark.parametrize(
    "program",
    [
        lambda x, w, h, b, other: x @ w + other + h @ b,
        lambda x, w, h, b, other: (x / 32 @ w * 32 + other) * 0.03125 + h @ b,
    ],
)
def test_shared_sums_do_not_overflow_float16_where_eager_does_not(program):
    x, w = (torch.full(shape, 50, dtype=torch.float16, device=DEVICE) for shape in [(72, 16), (16, 8)])
    check(program, x, w, x.clone(), w.clone(), x.new_full((72, 8), -40000), options=ALWAYS, **EXACT)


def test_a_value_for_each_head_rounds_for_all_its_users():
    def program(x, w, gates):
        y, gate = (x @ w).view(70, 2, 64), gates.bfloat16()[..., None]
        return y * gate, y == gate

    gates = torch.full((70, 2), 1.001, device=DEVICE)
    check(program, ternary(70, 24), ternary(24, 128), gates, kernels_are=ONE, options=ALWAYS, **EXACT)


@pytest.mark.parametrize("columns", [141, 190])
@pytest.mark.parametrize(
    "follow",
    [lambda _, y: (y.contiguous(), y.float() * 2), lambda padded, y: (padded, softmax_sums(y.float()))],
    ids=["stores", "reductions"],
)
def test_results_leave_out_the_columns_that_pad_a_product(follow, columns):
    w = weight(columns // 8 * 8 + 8, 24).T
    w[:, columns:] = 1000
    check_rounding(lambda x, w: follow(y := x @ w, y[..., :columns]), randn(2, 37, 24, dtype=HALF), w)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("by_row", [False, True])
def test_float8_with_scales(by_row, fast):
    def program(x, w, x_scales, w_scales, bias):
        y = torch._scaled_mm(x, w.T, x_scales, w_scales, bias, out_dtype=HALF, use_fast_accum=fast)
        return y[:, :80] * y[:, 80:].sign()

    x, w = (
        ternary(136, 272, dtype=torch.float8_e5m2 if fast else torch.float8_e4m3fn),
        ternary(160, 272, dtype=torch.float8_e4m3fn),
    )
    scales = [
        2.0 ** randint(2, *shape, low=-1).float() if by_row else torch.tensor(0.5, device=DEVICE)
        for shape in [(136, 1), (1, 160)]
    ]
    bias = ternary(160)
    with reporting() as report:
        result = compiled(program, **ALWAYS)(x, w, *scales, bias)
    y = (x.float() @ w.float().T * scales[0] * scales[1] + bias).to(HALF)
    assert kernels(report) == ONE and torch.equal(result, y[:, :80] * y[:, 80:].sign())


def test_scales_by_row_follow_dynamic_rows():
    def program(x, w, x_scales, w_scales):
        return torch._scaled_mm(x, w.T, x_scales, w_scales, out_dtype=HALF)

    function, w = compiled(program, dynamic=None, **ALWAYS), ternary(32, 32, dtype=torch.float8_e4m3fn)
    for rows in (130, 70):
        x, scales = ternary(rows, 32, dtype=w.dtype), 2.0 ** randint(3, rows, 1).float()
        with reporting() as report:
            result = function(x, w, scales, scales.new_ones(1, 32))
        assert kernels(report) == ONE and torch.equal(result.float(), x.float() @ w.float().T * scales)


def test_dropout_draws_one_mask_for_both_passes():
    x, w = ternary(136, 72).requires_grad_(), torch.eye(72, device=DEVICE, dtype=HALF)
    with reporting() as report:
        y = compiled(lambda x: F.dropout(x @ w + 3, 0.5), **ALWAYS)(x)
    y.sum().backward()
    assert kernels(report) == ONE and 0.45 < y.ne(0).float().mean() < 0.55
    assert torch.equal(y, (x + 3) * x.grad)


def test_a_cast_to_float8():
    def program(x, w):
        return (x @ w / 4).to(torch.float8_e4m3fn).view(torch.uint8)

    check(program, ternary(70, 200), ternary(200, 48), kernels_are=ONE, options=ALWAYS, **EXACT)


def test_an_update_in_place_waits_for_a_product_that_reads_it():
    def program(x, total, w):
        total += x @ w
        x.copy_(x @ w)

    report = check(program, ternary(300, 136), ternary(300, 136), ternary(136, 136), options=ALWAYS, **EXACT)
    assert kernels(report)[0] == "TiledProduct" and kernels(report)[-1] == "PointWise"


def test_one_kernel_serves_any_count_of_rows():
    function, w = compiled(lambda x, w: (x @ w).relu(), dynamic=None, **ALWAYS), ternary(24, 16)
    with counting() as grew:
        for rows in (65, 130, 257, 1000):
            x = ternary(rows, 24)
            torch._dynamo.mark_dynamic(x, 0)
            with reporting() as report:
                assert torch.equal(function(x, w), (x @ w).relu())
            assert kernels(report) == ONE
    assert grew["runtimes_built"] == 1


@pytest.mark.parametrize(
    "counts", [(32, 32, 32, 32, 32), (0, 131, 0, 1, 28), (17, 0, 0, 143, 0), (0, 0, 0, 0, 160)]
)
def test_groups_forward_and_backward(counts):
    def program(x, experts, ends):
        y = torch._grouped_mm(x, experts.mT, ends)
        return (y.relu() * (torch.arange(24, device=x.device) % 3 - 1).to(y.dtype)).float().sum(-1).sum()

    experts = ternary(len(counts), 24, 40)
    experts[[count == 0 for count in counts]] = math.nan
    args = (
        ternary(sum(counts), 40).requires_grad_(),
        experts.requires_grad_(),
        torch.tensor(counts, device=DEVICE).cumsum(0).int(),
    )
    grads = [torch.ones((), device=DEVICE)]
    with reporting() as report:
        results = with_gradients(compiled(program, **ALWAYS), args, grads)
    torch.testing.assert_close(results, with_gradients(program, args, grads), **EXACT)
    assert kernels(report).count("TiledProduct") == 3 and not aten_ops(report), report


def test_groups_along_the_fastest_axis_keep_the_library():
    ends = torch.tensor([24, 160], dtype=torch.int32, device=DEVICE)
    args = ternary(24, 160).T, ternary(2, 24, 32), ends
    report = check(
        lambda *all_: torch._grouped_mm(*all_), *args, aten=["_grouped_mm"], options=ALWAYS, **EXACT
    )
    assert "fastest axis" in report.segments[-1].reason


def test_rows_after_the_last_group_can_be_masked():
    def program(x, experts, ends):
        unused = torch.arange(len(x), device=x.device) >= ends[-1]
        return gate_halves(torch._grouped_mm(x, experts, ends)).masked_fill(unused[:, None], 5)

    ends = torch.tensor([20, 150], dtype=torch.int32, device=DEVICE)
    check(program, ternary(300, 16), ternary(2, 16, 48), ends, kernels_are=ONE, options=ALWAYS)


@pytest.mark.parametrize(
    ("reason", "make"),
    [
        ("multiples of 16 bytes", lambda: (ternary(70, 25)[:, 1:], ternary(24, 16))),
        ("no multiple of 8 columns", lambda: (ternary(70, 24), ternary(12, 24).T)),
        ("whole matrix", lambda: (ternary(70, 16), ternary(70, 24), ternary(24, 16))),
    ],
)
def test_the_report_says_why_the_library_keeps_a_product(reason, make):
    args = make()
    op = torch.mm if len(args) == 2 else torch.addmm
    report = check(op, *args, aten=[op.__name__], options=ALWAYS, **EXACT)
    assert re.search(reason, report.segments[-1].reason)


def test_other_gpus_keep_the_library():
    args = ternary(70, 24, device="cpu"), ternary(24, 16, device="cpu")
    report = check(
        torch.mm, *args, aten=["mm"], options=ALWAYS | {"target": "emulator", "_warpgroups": False}
    )
    assert "needs a Hopper GPU" in report.segments[-1].reason


def test_a_gather_after_a_product_gets_a_kernel_of_its_own():
    args = ternary(70, 24), ternary(24, 16), ternary(9, 16), randint(9, 70)
    check(
        lambda x, w, table, ids: x @ w + table[ids],
        *args,
        kernels_are=[*ONE, "PointWise"],
        options=ALWAYS,
        **EXACT,
    )


def test_by_default_a_small_product_keeps_the_library():
    report = check(lambda x, w: (x @ w).relu(), ternary(256, 64), ternary(64, 64), aten=["mm"], **EXACT)
    assert "too small" in report.segments[0].reason

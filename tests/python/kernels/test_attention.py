"""Attention of a few queries over a cache."""

import math
import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from support import (
    DEVICE,
    TINY,
    assert_same,
    aten_ops,
    compiled,
    counting,
    kernels,
    randint,
    randn,
    reporting,
)

HALVES = [torch.bfloat16, torch.float16]


def attend(q, k, v, mask=None, **settings):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **settings)


def operands(batch, heads, shared, queries, keys, depth, width=None, dtype=torch.bfloat16, device=DEVICE):
    shapes = (heads, queries, depth), (shared, keys, depth), (shared, keys, width or depth)
    return [randn(batch, *shape, dtype=dtype, device=device) for shape in shapes]


def assert_near(result, program, *args):
    """The weights and the result each round once, as in the libraries' kernels. Values are about 1."""
    precise = program(*(x.double() if x.dtype in HALVES else x for x in args))
    step = torch.finfo(result.dtype).eps
    torch.testing.assert_close(result.double(), precise, rtol=step, atol=step, equal_nan=True)


def check_attention(program, *args, kernels_are=("Attention",), **options):
    with reporting() as report:
        result = compiled(program, **options)(*args)
    assert_near(result, program, *args)
    assert (kernels(report), aten_ops(report)) == (list(kernels_are), []), report
    return report


@pytest.mark.parametrize("seed", range(int(os.environ.get("NVFUSER_TEST_SWEEP", "10"))))
def test_odd_sizes_strides_and_masks(seed):
    generator = random.Random(seed)
    options = TINY if generator.random() < 0.3 else {}
    device, dtype = "cpu" if options else DEVICE, generator.choice(HALVES)
    batch, shared, group, queries, keys, depth, width = map(
        generator.choice,
        (
            [1, 2],
            [1, 2],
            [1, 3, 4, 8],
            [1, 1, 2, 5],
            [32, 45, 130, 600],
            [8, 64, 80, 128],
            [None, None, 24, 72],
        ),
    )
    q, k, v = operands(batch, shared * group, shared, queries, keys, depth, width, dtype, device)

    def amid_nans(x):
        offset, order = (
            generator.choice([0, 1, 8]),
            generator.choice([(0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2)]),
        )
        return F.pad(x.permute(order), (offset, offset, 1, 1), value=math.nan)[
            ..., 1:-1, offset : -offset or None
        ].permute(order)

    seen = randn(
        generator.choice([1, batch]), generator.choice([1, shared * group]), queries, keys, device=device
    )
    seen[..., keys // 3 : -2] = -9
    seen[..., -1] = 1
    masks = [[], [seen > 0], [seen.masked_fill(seen < 0, -math.inf).to(dtype)]]
    args = [*map(amid_nans, (q, k, v)), *generator.choice(masks)]
    with reporting() as report:
        result = compiled(attend, dynamic=queries == 1 and generator.random() < 0.4, **options)(*args)
    assert_near(result, attend, *args)
    assert "Attention" in kernels(report) and not aten_ops(report), report


@pytest.mark.parametrize("depth", [192, 256])
def test_wide_heads(depth):
    check_attention(lambda *args: attend(*args, scale=0.07), *operands(1, 12, 1, 1, 70, depth))


def test_a_stretch_that_the_mask_hides_is_not_read():
    def program(q, k, v, position):
        return attend(q, k, v, torch.arange(k.shape[2], device=k.device) <= position[:, None, None, None])

    q, k, v = operands(2, 4, 2, 1, 1024, 32)
    position = torch.tensor([100, 700], device=DEVICE)
    check_attention(program, q, k, v, position)
    clean = compiled(program)(q, k, v, position)
    k[0, :, 112:], v[0, :, 112:], k[1, :, 704:], v[1, :, 704:] = 4 * [math.nan]
    assert torch.equal(compiled(program)(q, k, v, position), clean)


def test_a_query_that_sees_nothing_gets_zeros_and_nan_spreads():
    q, k, v = operands(4, 1, 1, 1, 300, 16)
    bias = torch.zeros(4, 1, 1, 300, dtype=q.dtype, device=DEVICE)
    bias[0], bias[1, ..., 290], k[2, :, 17, 3], v[3, :, 200, 5] = -math.inf, math.nan, math.nan, math.nan
    result = compiled(attend)(q, k, v, bias)[:, 0, 0]
    assert result[0].eq(0).all() and result[1:3].isnan().all()
    assert result[3].isnan().nonzero().tolist() == [[5]]


def test_the_least_finite_bias_hides_nothing_where_it_is_everywhere():
    q, k, v = operands(1, 2, 2, 1, 50, 16)
    bias = torch.full((1, 1, 1, 50), torch.finfo(q.dtype).min, dtype=q.dtype, device=DEVICE)
    check_attention(attend, q, k, v, bias)


def test_repeated_heads_are_read_once():
    def program(q, k, v):
        k, v = (x[:, :, None].expand(1, 2, 4, 64, 32).reshape(1, 8, 64, 32) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(1, 1, -1)

    report = check_attention(program, *operands(1, 8, 2, 1, 64, 32))
    assert any(".rows = 4," in (segment.source or "") for segment in report.segments)


def test_a_paged_float8_cache_and_a_gate_share_the_kernel():
    def program(q, pages, table, gate):
        k, v = (pages[i][table].flatten(1, 2).transpose(1, 2).to(q.dtype) for i in range(2))
        return attend(q, k, v) * (gate > 0)

    pages = randn(2, 9, 16, 2, 32).to(torch.float8_e4m3fn)
    q, gate = (randn(3, 4, 1, 32, dtype=torch.bfloat16) for _ in range(2))
    check_attention(program, q, pages, randint(9, 3, 4), gate)


def test_a_growing_cache_keeps_its_kernel():
    program = compiled(attend, dynamic=None)
    with counting() as growth:
        for keys in (40, 2, 41, 333, 1500):
            args = operands(1, 4, 2, 1, keys, 32)
            for cache in args[1:]:
                torch._dynamo.mark_dynamic(cache, 2)
            assert_near(program(*args), attend, *args)
    assert growth["runtimes_built"] == 1


def only_math(*args):
    with sdpa_kernel(SDPBackend.MATH):
        return attend(*args)


@pytest.mark.parametrize(
    ("program", "change", "options"),
    [
        (attend, torch.Tensor.requires_grad_, {}),
        (attend, torch.Tensor.float, {}),
        (lambda *args: attend(*args, is_causal=True), torch.clone, {}),
        (only_math, torch.clone, {}),
        (attend, torch.clone, {"generate_products": False}),
    ],
)
def test_other_calls_keep_pytorchs_kernels(program, change, options):
    args = list(map(change, operands(1, 2, 2, 1, 64, 32)))
    with reporting() as report:
        result = compiled(program, **options)(*args)
    torch.testing.assert_close(result, program(*args), atol=4e-3, rtol=1.6e-2)
    assert "Attention" not in kernels(report)


@pytest.mark.parametrize(
    "program",
    [
        lambda q, k, v: attend(q, k, v).unsqueeze_(0),
        lambda q, k, v: attend(q, k, v).transpose_(1, 2),
        lambda q, k, v: attend(q, k, v).transpose(1, 2).contiguous().squeeze_(0),
        lambda q, k, v: (attend(q := q * 2, k, v), q.squeeze_(0)),
    ],
)
def test_tensors_that_are_reshaped_in_place_keep_eagers_layout(program):
    args = operands(1, 4, 4, 2, 40, 16)
    assert_same(compiled(program)(*args), program(*args), atol=4e-3, rtol=1.6e-2)

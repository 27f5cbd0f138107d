"""Float8, and views of one type as another."""

import pytest
import torch

from nvfuser_backend import FusionDefinition
from support import DEVICE, assert_same, check, compiled, needs_gpu, quarters, randint, randn

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu]
E4M3 = torch.float8_e4m3fn
EXACT = {"atol": 0, "rtol": 0}


def bits(x):
    return x.view(torch.uint8)


def all_bfloat16():
    return torch.arange(-(2**15), 2**15, device=DEVICE).short().view(torch.bfloat16)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_a_cast_gives_atens_bits_at_every_tie_and_beside_it(dtype):
    """Every tie, limit and kind of NaN is a bfloat16."""
    ties = all_bfloat16().view(torch.int16).int() << 16
    x = torch.stack([ties - 1, ties, ties + 1]).view(torch.float32)
    check(lambda x, y: (bits(x.to(dtype)), bits(y.to(dtype))), x, all_bfloat16(), **EXACT)


@needs_gpu
@pytest.mark.parametrize("dtype", FLOAT8)
def test_a_cast_gives_atens_bits_for_every_float(dtype):
    cast = torch.compile(lambda x: bits(x.to(dtype)), backend="nvfuser")
    for first in range(-(2**31), 2**31, 2**26):
        x = torch.arange(first, first + 2**26, device=DEVICE).int().view(torch.float32)
        assert torch.equal(cast(x), bits(x.to(dtype)))


@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_code_converts_to_other_types(dtype):
    def program(codes):
        x = codes.view(dtype)
        small = torch.where(x.float().abs() < 100, x, x[1])
        return (
            x.float(),
            x.float().signbit() & ~x.float().isnan(),
            x.half(),
            x.bfloat16(),
            x.double(),
            small.int(),
            small.bool(),
        )

    check(program, torch.arange(256, device=DEVICE).byte(), kernels_are=["PointWise"], **EXACT)


def test_other_types_convert_by_way_of_float():
    def program(x, n, flag):
        return [bits(y.to(E4M3)) for y in (x, x.half(), n, flag, x.to(torch.float8_e5m2))]

    check(program, randn(99, dtype=torch.float64) * 50, randint(500, 99, low=-500), randn(99) > 0, **EXACT)


def test_a_scale_for_each_block_shares_the_kernel():
    def program(x):
        blocks = x.relu().float().unflatten(-1, (-1, 128))
        scale = blocks.abs().amax(-1, keepdim=True).clamp_min(1e-4) / 256
        return bits((blocks / scale).flatten(-2).to(E4M3)), scale

    check(program, randn(6, 384, dtype=torch.bfloat16), kernels_are=["InnerPersistent"], **EXACT)


@pytest.mark.parametrize("shape", [(256, 128), (150, 77)])
def test_both_layouts_are_written_in_one_pass(shape):
    def program(x, scale):
        codes = (x.float() / scale).to(E4M3)
        return bits(codes), bits(codes.t().contiguous())

    check(program, randn(*shape, dtype=torch.bfloat16), randn(), kernels_are=["Transpose"], **EXACT)


def test_float8_moves_like_any_type():
    def program(x, index):
        joined = torch.cat([x[:, 3:], x.t()[index]], dim=1)
        return bits(torch.stack([joined, torch.zeros_like(joined)]))

    check(program, randint(256, 8, 8).byte().view(E4M3), randint(8, 8), kernels_are=["PointWise"], **EXACT)


def test_arithmetic_on_float8_is_left_to_aten():
    check(lambda x: (x * 2).to(E4M3).isnan(), randn(16) * 300, aten=["isnan"], kernels_are=["PointWise"])


def test_a_view_as_another_type_does_not_cut_a_kernel():
    def program(x):
        exponent = (x * 3).view(torch.int32) & 0x7F800000
        return exponent.view(torch.float32) + 1, (exponent >> 16).short().view(torch.bfloat16).float()

    check(program, randn(5, 33), kernels_are=["PointWise"], **EXACT)


def test_a_view_as_another_type_shares_memory():
    x = quarters(4, 6)
    check(lambda x: x.view(torch.int32)[1:].t(), x, kernels_are=[], **EXACT)
    check(lambda x: x.view(torch.int32).bitwise_and_(0x7FFFFFFF), x, **EXACT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_bits_that_look_like_a_nan_survive_a_view_as_halves(dtype):
    def program(codes, halves):
        halves.view(torch.int16).bitwise_xor_(0x4000)
        codes.view(dtype)[:5].zero_()
        moved = torch.cat([codes.view(dtype), halves.view(256, 256).t().flatten()]).flip(0)
        return moved.view(torch.int16), halves[1:].view(torch.int16) + 1

    codes = all_bfloat16().view(torch.int16)
    expected, given = [codes.clone(), codes.clone().view(dtype)], [codes.clone(), codes.clone().view(dtype)]
    assert_same(compiled(program)(*given), program(*expected), **EXACT)
    assert all(map(torch.equal, map(bits, given), map(bits, expected)))
    check(
        lambda x: torch.cat([x.view(dtype)] * 2).view(torch.int32),
        codes.view(torch.int32),
        aten=["view"],
        **EXACT,
    )


def test_a_nan_that_no_half_holds_stays_a_nan():
    x = torch.tensor([0x7F800001, -1], dtype=torch.int32, device=DEVICE).view(torch.float32)
    halves = compiled(lambda x: (x.half().view(torch.int16), x.bfloat16()))(x)
    assert halves[0].view(torch.float16).isnan().all() and halves[1].isnan().all()


def test_float8_has_no_common_type_with_another():
    with pytest.raises(RuntimeError, match="Promotion for Float8"):
        compiled(torch.cat)([randn(4).to(E4M3), randn(4)])


@pytest.mark.parametrize("target", ["auto", "aten"])
def test_a_definition_moves_float8(target):
    fd = FusionDefinition(options={} if target == "auto" else {"target": target})
    x, index = fd.define_tensor([4, 6], dtype=E4M3), fd.define_tensor([3], dtype=torch.int64)
    fd.add_output(fd.ops.index_select(fd.ops.cat([fd.ops.flip(x, 1), fd.ops.pad(x, [1, -1])], 0), 0, index))

    codes, index = randint(256, 4, 6).byte(), randint(8, 3)
    expected = torch.cat([codes.flip(1), torch.nn.functional.pad(codes, [1, -1])])[index]
    assert torch.equal(bits(fd.execute([codes.view(E4M3), index])[0]), expected)


def test_a_view_as_another_size_is_atens():
    check(lambda x: (x * 2).view(torch.int16) + 1, randn(4, 6), aten=["view"], **EXACT)

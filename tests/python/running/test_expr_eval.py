"""Ops that ATen runs, and the layouts of their results."""

import pytest
import torch
import torch.nn.functional as F

from support import (
    DEVICE,
    LIBRARY_OPS,
    assert_same,
    aten_ops,
    check,
    compiled,
    counting,
    kernels,
    quarters,
    randn,
    reporting,
)


@torch.library.custom_op("nvfuser_tests::scale_and_count", mutates_args=())
def scale_and_count(x: torch.Tensor, scale: float, bins: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    return x * scale, x.new_tensor(bins)


scale_and_count.register_fake(lambda x, scale, bins: (torch.empty_like(x), x.new_empty(len(bins))))


@torch.library.custom_op("nvfuser_tests::double_in_place", mutates_args=["x"])
def double_in_place(x: torch.Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("nvfuser_tests::lie", mutates_args=())
def lie(x: torch.Tensor, about: str) -> torch.Tensor:
    """Its fake kernel promises a contiguous, aligned copy."""
    rows, columns = x.shape
    results = {
        "order": x.new_empty(columns, rows).t(),
        "pitch": x.new_empty(rows, columns + 3)[:, :columns],
        "alignment": x.new_empty(rows * columns + 1)[1:].view(rows, columns),
        "size": x.new_empty(2, rows, columns),
    }
    return results[about].copy_(x)


lie.register_fake(lambda x, about: x.new_empty(x.shape))


def test_an_op_with_no_kernel_runs_between_generated_ones():
    def program(x):
        values, order = (x * 2).cummax(dim=-1)
        return values + order

    report = check(program, randn(4, 9), kernels_are=["PointWise", "PointWise"], aten=["cummax"])
    assert [segment.scheduler for segment in report.segments] == ["PointWise", "ExprEval", "PointWise"]


def test_views_of_inputs_and_of_aten_results_cost_no_kernel():
    def program(x):
        return x.t()[1:], x.cummax(-1).values.view(-1)[::2]

    check(program, randn(4, 6), kernels_are=[], aten=["cummax"])


def test_a_custom_op():
    def program(x):
        scaled, bins = scale_and_count(x + 1, 0.5, [3, 4, 5])
        return scaled * bins

    check(program, randn(4, 3), kernels_are=["PointWise", "PointWise"], aten=["scale_and_count"])


def test_a_custom_op_that_changes_its_argument():
    def program(x):
        before = x + 1
        double_in_place(x)
        return before * x

    x = quarters(12)
    expected = (x + 1) * (x * 2), x * 2
    assert_same((compiled(program)(x), x), expected)


def test_complex_tensors_stay_in_aten_and_real_ones_around_them_do_not():
    def program(x):
        return (torch.fft.rfft(x * 2) * 1j).abs() + 1

    check(program, randn(3, 8), kernels_are=["PointWise", "PointWise"], aten=["_fft_r2c", "abs", "mul"])


def test_a_size_that_depends_on_data_cuts_the_graph():
    def program(x):
        return (x > 0).nonzero() * 2

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for x in (randn(4, 5), randn(4, 5), -randn(4, 5).abs()):
            with reporting() as report:
                result = compiled(program)(x)
            assert torch.equal(result, program(x))
            assert "nonzero" in aten_ops(report)
            assert kernels(report) == ["PointWise"] * (2 if result.numel() else 1), report


@pytest.mark.parametrize("sign", [1, -1])
def test_a_higher_order_op_cuts_the_graph(sign):
    def program(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), [x]) + 1

    report = check(
        program, sign * randn(8).abs(), kernels_are=["Reduction", *2 * ["PointWise"]], aten=["cond"]
    )
    assert report.segments[1].ops == ["sin" if sign > 0 else "cos"]


@pytest.mark.parametrize("update", ["in a kernel", "in ATen"])
def test_a_slice_of_an_updated_tensor_with_an_odd_pitch_feeds_a_vectorised_kernel(update):
    def program(table, x):
        table.copy_(table * 2 if update == "in a kernel" else scale_and_count(table, 2.0, [])[0])
        return x + table[:, :4096]

    rows = 4096 if DEVICE == "cuda" else 8
    table, x = quarters(rows, 4097, dtype=torch.bfloat16), quarters(3, rows, 4096, dtype=torch.bfloat16)
    report = check(program, table, x, aten=["scale_and_count"] * (update == "in ATen"))
    (source,) = [segment.source for segment in report.segments if "add" in segment.ops]
    assert "storePacked<16>" in source


def test_a_channels_last_convolution_is_read_as_it_lies():
    def program(x, weight):
        return F.conv2d(x, weight, padding=1).relu() + 1

    x, weight = (
        quarters(*s).contiguous(memory_format=torch.channels_last) for s in [(2, 8, 5, 5), (8, 8, 3, 3)]
    )
    with counting() as grown:
        check(program, x, weight, kernels_are=["PointWise"], aten=["convolution"])
    assert grown["layout_mismatches"] == 0


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention_is_read_as_it_lies(dynamic):
    def program(qkv):
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2) * 2

    qkv = randn(2, 7, 3, 4, 16)
    with counting() as grown, reporting() as report:
        result = compiled(program, dynamic)(qkv)
    assert_same(result, program(qkv))
    assert kernels(report) == ["PointWise"], report
    assert all(map(LIBRARY_OPS.search, aten_ops(report))), report
    assert grown["layout_mismatches"] == 0


@pytest.mark.parametrize("about", ["order", "pitch", "alignment"])
def test_a_wrong_fake_kernel_costs_one_copy_and_is_never_misread(about):
    program, mismatches = compiled(lambda x: lie(x, about) + 1), []
    for _ in range(3):
        x = randn(6, 16)
        with counting() as grown:
            assert_same(program(x), x + 1)
        mismatches.append(grown["layout_mismatches"])
    assert mismatches == [1, 0, 0]


def test_a_wrong_fake_kernel_is_never_misread_as_sizes_change():
    program = compiled(lambda x: lie(x, "pitch").sum(1), dynamic=True)
    for shape in [(6, 16), (6, 16), (9, 16), (5, 12), (9, 16)]:
        x = quarters(*shape)
        assert_same(program(x), x.sum(1))


def test_a_fake_kernel_with_the_wrong_size_is_an_error_that_names_the_op():
    with pytest.raises(RuntimeError, match=r"lie returned .* check its fake kernel"):
        compiled(lambda x: lie(x, "size") + 1)(randn(6, 16))


def test_an_ops_own_exception_reaches_the_caller():
    with pytest.raises(KeyError, match="the weather"):
        compiled(lambda x: lie(x, "the weather") + 1)(randn(6, 16))

"""Each family of kernels, in each of its forms. On a GPU, these are what compute-sanitizer runs."""

import pytest
import torch
import torch.nn.functional as F

import nvfuser_backend
from nvfuser_backend._extension import _C
from ragged_cases import on_nested
from support import DEVICE, TINY, check, compiled, kernels, randint, randn, reporting

ON_GPU = DEVICE == "cuda"
# The emulator describes a tiny GPU, on which rows a sixteenth as long reach the same schedules.
SCALE, OPTIONS = (16, None) if ON_GPU else (1, TINY)
MANY_ROWS = 140 if ON_GPU else 3
# Sums of thousands of terms, in another order than eager's.
SUMS = {"atol": 1e-3, "rtol": 1e-4}


def scheduled(program, *args, kernels_are, **tolerances):
    """Checks the program and that NVRTC takes its kernels, and returns its kernels' parameters and text."""
    with nvfuser_backend._running.program.logging_steps() as log:
        check(program, *args, kernels_are=kernels_are, options=OPTIONS, **tolerances)
    segments = [segment for entry in log for segment in entry.step.segments() if segment.launches]
    for launch in (launch for segment in segments for launch in segment.launches if torch.version.cuda):
        for architecture in (90, 100) if launch.shape.blocks_per_cluster > 1 else (80, 90, 100):
            assert _C.compile_for_architecture(launch.kernel, launch.text, architecture).registers > 0
    return "\n".join(s.parameters + "\n".join(launch.text for launch in s.launches) for s in segments)


@pytest.mark.parametrize(
    ("length", "held"),
    [
        (7, "held in registers"),
        (601, "peeled; held in registers"),
        (3000 * SCALE + 1, "peeled, one cluster; held in shared memory"),
        (3000 * SCALE, "one cluster; held in shared memory"),
    ],
)
def test_rows_are_read_once(length, held):
    x = randn(MANY_ROWS, length)
    assert held in scheduled(lambda x: x.softmax(-1), x, kernels_are=["InnerPersistent"])


def test_rows_too_long_for_a_cluster_are_read_twice():
    x = randn(8, 900_000) if ON_GPU else randn(3, 14_000)
    assert "held" not in scheduled(lambda x: x.softmax(-1), x, kernels_are=["InnerPersistent"]).split("\n")[0]


@pytest.mark.parametrize("dims", [(0,), (1,), (0, 1)])
def test_few_results_are_split_across_blocks(dims):
    x = randn(*((9000 * SCALE, 8) if dims == (0,) else (2, 30001 * SCALE)))
    assert "_finish" in scheduled(lambda x: torch.var_mean(x, dims), x, kernels_are=["Reduction"])


@pytest.mark.parametrize("length", [4096, 4001])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_split_columns_are_read_in_vectors_that_straddle_groups(dtype, length):
    x = randint(4, 2, length, 32, 10).to(dtype)
    text = check(lambda x: x.float().sum(1), x, kernels_are=["Reduction"]).segments[0].source
    assert "_finish" in text
    assert "gathered" not in text


def test_a_groups_value_is_not_loaded_again_for_each_column():
    def program(x, scales):
        return (x * scales.repeat_interleave(10)).sum(0)

    text = scheduled(
        program, randint(4, 1001, 320).float(), randint(4, 32).float(), kernels_are=["Reduction"]
    )
    loads = [line for line in text.splitlines() if " load(in" in line]
    assert "inside" in text
    assert ["inside" in line for line in loads] == [False]


def test_argmax_takes_the_first_of_equals_across_blocks():
    x = randint(50, 2, 30000 * SCALE).float()
    assert "_finish" in scheduled(lambda x: x.max(-1), x, kernels_are=["Reduction"])


@pytest.mark.parametrize("width", [96, 101, 504 * SCALE * (2 if ON_GPU else 1)])
def test_a_norms_backward_reads_once(width):
    args = [x.requires_grad_() for x in (randn(50 * SCALE, width), randn(width), randn(width))]
    check(
        lambda x, w, b: F.layer_norm(x, (width,), w, b),
        *args,
        kernels_are=["InnerPersistent", "InnerOuter"],
        options=OPTIONS,
        **SUMS,
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("batch", "length", "width"), [(3, 37, 96), (5, 9, 101), (2, 70, 264)])
def test_sums_for_each_sample_join_a_norms_backward(batch, length, width, dynamic):
    def program(x, scale, shift):
        return F.layer_norm(x, x.shape[-1:]) * scale + shift

    shapes = (batch, length * SCALE, width), (batch, 1, width), (batch, 1, width)
    args = [randn(*shape).requires_grad_() for shape in shapes]
    expected = ["InnerPersistent", "InnerOuter"]
    check(program, *args, kernels_are=expected, options=OPTIONS, dynamic=dynamic, **SUMS)


@pytest.mark.parametrize("shape", [(3, 12, 4, 8), (2, 19, 5, 7), (1, 21, 6, 10)])
def test_the_backward_of_a_norm_across_channels_reads_once(shape):
    def program(x, weight, bias):
        centred = x - x.mean(1, keepdim=True)
        return centred * (centred.square().mean(1, keepdim=True) + 1e-3).rsqrt() * weight + bias

    x = randn(shape[0] * SCALE, shape[1] * (3 if ON_GPU else 1), *shape[2:])
    args = [each.requires_grad_() for each in (x, randn(x.shape[1], 1, 1), randn(x.shape[1], 1, 1))]
    text = scheduled(program, *args, kernels_are=["OuterPersistent", "InnerOuter"], **SUMS)
    assert text.count("fastest") == 2


def test_long_columns_wait_in_shared_memory():
    with nvfuser_backend._running.program.logging_steps() as log:
        check(lambda x: x.softmax(0), randn(601, 72), kernels_are=["OuterPersistent"])
    assert "held in shared memory" in log[0].step.segments()[0].parameters


def test_rows_that_a_pad_places_are_read_once():
    x = randn(3, 6, 200)
    check(lambda x: F.pad(x.softmax(-1), (0, 0, 1, 2), value=3), x, kernels_are=["InnerPersistent"])


def test_a_small_output_does_not_keep_a_norm_from_its_statistics():
    def program(x, scale):
        gain = (scale + 1).exp().tanh()
        variance, mean = torch.var_mean(x, -1, keepdim=True)
        inverse = (variance + 1e-3).rsqrt()
        return (x - mean) * inverse * gain, inverse, gain

    report = check(program, randn(4, 64, 256), randn(4, 1, 256), **SUMS)
    assert "InnerPersistent" in kernels(report)


def test_batch_norm_relu_saves_no_mask():
    def program(x, w, b):
        return F.batch_norm(x, None, None, w, b, training=True).relu()

    args = [x.requires_grad_() for x in (randn(8, 6, 16, 4 * SCALE), randn(6), randn(6))]
    assert "bool*" not in scheduled(program, *args, kernels_are=["OuterPersistent"] * 2, **SUMS)


def test_softmax_over_an_outer_axis():
    assert "fastest" in scheduled(lambda x: x.softmax(0), randn(12, 72), kernels_are=["OuterPersistent"])


def test_transposes_go_through_tiles():
    assert "tile" in scheduled(
        lambda x, y: x + y.t(), randn(70, 100), randn(100, 70), kernels_are=["Transpose"]
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("rows", "width"), [(600, 16), (601, 13), (1000, 8), (520, 5)])
def test_few_columns_are_turned_in_narrow_tiles(rows, width, dtype):
    def program(x, y):
        total = y + x.t()
        return (total, x * total.t()) if x.itemsize < 8 else total

    x, y = (randint(10, *shape, dtype=dtype) for shape in ((rows, width), (width, rows)))
    assert "tile" in scheduled(program, x, y, kernels_are=["Transpose"])


def test_an_images_colours_need_no_tiles():
    image = randint(256, 20, 24, 40, 3, dtype=torch.uint8)
    scheduled(lambda x: (x.permute(0, 3, 1, 2) / 255).contiguous(), image, kernels_are=["PointWise"])


@pytest.mark.parametrize("heads", [8, 11])
def test_large_broadcast_operands_are_read_once_for_several_steps(heads):
    x, cos, sin = randn(heads, 66 * SCALE, 64), randn(66 * SCALE, 64), randn(66 * SCALE, 64)
    text = scheduled(lambda x, cos, sin: x * cos + sin, x, cos, sin, kernels_are=["PointWise"])
    assert "fastest; columns: axes [0], 1 lanes, 1 threads, 4 steps" in text


def test_operands_that_are_read_through_an_index_are_not_taken_for_broadcast():
    x, y, at = randn(66 * SCALE, 64), randn(66 * SCALE, 64), randint(66 * SCALE, 132 * SCALE)
    text = scheduled(lambda x, y, at: x[at] * y[at], x, y, at, kernels_are=["PointWise"])
    assert "rows: axes []" in text


@pytest.mark.parametrize(("gathers", "lanes"), [(3, 8), (4, 4), (16, 1)])
def test_many_gathers_for_each_lane_narrow_the_vectors(gathers, lanes):
    def program(x, at):
        return sum(x[:, each] for each in at)

    x, at = randint(4, 300, 50, dtype=torch.bfloat16), randint(50, gathers, 64)
    assert f"columns: axes [0, 1], {lanes} lanes" in scheduled(program, x, at, kernels_are=["PointWise"])


def test_a_result_that_is_wider_than_its_operands_is_stored_in_single_vectors():
    x = randn(40, 64, dtype=torch.bfloat16)
    assert "4 lanes" in scheduled(lambda x: x.float() * 3, x, kernels_are=["PointWise"])
    assert "8 lanes" in scheduled(lambda x: (x * 3).bfloat16(), x.float(), kernels_are=["PointWise"])


def test_the_gradient_of_a_large_bias_on_scores_joins_the_softmaxs():
    shapes = (5, 3, 17 * SCALE, 19 * SCALE), (3, 17 * SCALE, 19 * SCALE)
    args = [randn(*shape).requires_grad_() for shape in shapes]
    scheduled(lambda s, b: (s + b).softmax(-1), *args, kernels_are=["InnerPersistent", "InnerOuter"], **SUMS)


@pytest.mark.parametrize("length", [40, 1001])
def test_reductions_turn_transposed_operands_in_tiles(length):
    x, y = randn(44, length), randn(length, 44)
    assert "tile" in scheduled(lambda x, y: (x * y.t()).sum(1), x, y, kernels_are=["Reduction"], **SUMS)


def test_short_runs_between_kept_axes_are_reduced_last():
    x = randn(3, 80, 4, 6)
    text = scheduled(lambda x: torch.var_mean(x, (1, 3)), x, kernels_are=["Reduction", "Reduction"])
    assert "4 lanes" in text.split("fastest")[0]


def test_each_wide_piece_of_a_cat_computes_only_its_own_source():
    def program(x, y):
        return F.pad(torch.cat((x.sin().cos(), y.tanh().erf()), -1), (3, 0))

    rows = 8192 if ON_GPU else 8
    text = scheduled(program, randn(rows, 1100).half(), randn(rows, 600).half(), kernels_are=["PointWise"])
    assert text.count("space [") == 3


@pytest.mark.parametrize(
    "program", [lambda x: x.softmax(1), lambda x: F.layer_norm(x, (64,)).sum(1)], ids=["softmax", "norm"]
)
def test_ragged_windows(program):
    args = randn(1009, 64), torch.tensor([0, 3, 1003, 1004, 1009], device=DEVICE)
    with reporting() as report:
        result = on_nested(compiled(program))(*args)
    torch.testing.assert_close(result, on_nested(program)(*args), **SUMS)
    assert "Ragged" in kernels(report)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_product_after_a_norm(dtype):
    x, w = (randint(2, *shape, low=-1).to(dtype) for shape in [(1, 512 * SCALE), (128, 512 * SCALE)])
    text = scheduled(lambda x, w: F.linear(x * x.amax(-1, True), w), x, w, kernels_are=["SkinnyProduct"])
    assert "computed by each block" in text


def test_attention_splits_its_keys_over_a_cluster():
    q, k, v = (randn(1, 2, length, 32, dtype=torch.float16) for length in (1, 200 * SCALE, 200 * SCALE))
    text = scheduled(F.scaled_dot_product_attention, q, k, v, kernels_are=["Attention"], atol=1e-3, rtol=1e-3)
    assert "and 1 blocks" not in text


def test_scan():
    check(lambda x: x.cumsum(1), randint(9, 5, 1500 * SCALE), kernels_are=["Scan"], options=OPTIONS)

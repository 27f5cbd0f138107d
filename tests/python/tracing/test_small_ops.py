"""Small ops that would cut a fusion in two if ATen ran them."""

import math

import pytest
import torch
import torch.nn.functional as F

from support import (
    DEVICE,
    assert_same,
    aten_ops,
    check,
    compiled,
    kernels,
    leaf,
    quarters,
    randint,
    reporting,
)

CONVOLUTIONS = ["convolution", "convolution_backward"]


def channels_last(x):
    return x.detach().movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_(x.requires_grad)


def assert_refused_as_in_eager(message, program, *args):
    for function in (program, compiled(program)):
        with pytest.raises((RuntimeError, ValueError, AssertionError), match=message):
            function(*args)


def assert_asserts(program, good, bad):
    """On the emulator even beside a GPU, where the assertion would end the process's CUDA context."""
    fused = compiled(program, target="emulator")
    fused(*good)
    for args in bad:
        with pytest.raises(RuntimeError):
            program(*args)
        with pytest.raises(RuntimeError, match="index out of bounds"):
            fused(*args)


@pytest.mark.parametrize(
    ("convolve", "x", "weight", "dynamic"),
    [(F.conv2d, (2, 3, 5, 6), (4, 3, 3, 3), False), (F.conv_transpose1d, (2, 3, 7), (3, 4, 2), True)],
)
def test_a_convolutions_bias_gradient_is_a_generated_sum(convolve, x, weight, dynamic):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        args = leaf(*x), leaf(*weight), leaf(4)
        report = check(lambda *args: convolve(*args).relu(), *args, aten=CONVOLUTIONS, dynamic=dynamic)
    assert kernels(report) == ["PointWise", "Reduction"], report


def test_a_bias_that_trains_alone_needs_no_backward_convolution():
    args = quarters(2, 3, 5, 6), quarters(4, 3, 1, 1), leaf(4)
    check(lambda *args: F.conv2d(*args), *args, kernels_are=["PointWise", "Reduction"], aten=["convolution"])


@pytest.mark.parametrize(
    ("pool", "shape", "counts", "forward"),
    [
        (F.adaptive_avg_pool1d, (3, 4), 9, "PointWise"),
        (F.adaptive_avg_pool2d, (2, 3, 7, 10), (3, 5), "PointWise"),
        (F.adaptive_avg_pool2d, (2, 3, 13, 17), (2, 2), "Reduction"),
        (F.adaptive_avg_pool2d, (2, 8, 7, 7), 1, "Reduction"),
        (F.adaptive_avg_pool3d, (2, 3, 4, 5, 6), (2, 3, None), "PointWise"),
    ],
)
def test_adaptive_averages_fuse(pool, shape, counts, forward):
    x = channels_last(leaf(*shape))
    check(lambda x: pool(x * 2, counts) + 1, x, kernels_are=[forward, "PointWise"])


def test_a_global_average_keeps_the_channels_last():
    x = channels_last(quarters(2, 8, 7, 7, dtype=torch.bfloat16))

    def program(x):
        return F.adaptive_avg_pool2d(x + 1, 1)

    check(program, x, kernels_are=["Reduction"])
    with torch.inference_mode(), reporting() as report:
        assert compiled(program)(x).stride() == program(x).stride()
    assert aten_ops(report) == [], report


@pytest.mark.parametrize(
    ("pool", "forward"),
    [
        (lambda x: F.adaptive_max_pool2d(x, (5, 4), return_indices=True), "PointWise"),
        (lambda x: F.adaptive_max_pool2d(x, (2, 2), return_indices=True), "Reduction"),
        (lambda x: F.adaptive_max_pool2d(x, 1, return_indices=True), "Reduction"),
        (lambda x: F.max_pool2d(x, 6, return_indices=True), "Reduction"),
    ],
    ids=["small", "large", "global", "side by side"],
)
def test_maxima_break_ties_and_meet_nan_as_eager_does(pool, forward):
    x = randint(3, 2, 3, 13, 14).float()
    x[0, 0], x[0, 1, 2:4, 3] = -math.inf, math.nan
    check(pool, x.requires_grad_(), kernels_are=[forward, "PointWise"])


def test_a_window_as_large_as_the_image_fuses():
    check(
        lambda x: F.avg_pool2d(x.relu(), 7).flatten(1),
        leaf(2, 4, 7, 7),
        kernels_are=["Reduction", "PointWise"],
    )


def test_adaptive_pooling_at_dynamic_sizes():
    def program(x):
        return F.adaptive_avg_pool2d(x, (3, 2)) + F.adaptive_max_pool2d(x, (3, 2))

    check(program, leaf(2, 4, 10, 7), dynamic=True)
    fused = compiled(program, dynamic=True)
    fused(quarters(2, 4, 10, 7))
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in (quarters(3, 5, 12, 8), quarters(3, 5, 4, 9)):
            assert_same(fused(x), program(x))


@pytest.mark.parametrize("pool", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
def test_adaptive_pooling_refuses_what_eager_does(pool):
    assert_refused_as_in_eager("not implemented", lambda x: pool(x, 2), randint(3, 2, 4, 4))
    assert_refused_as_in_eager("non-zero size", lambda x: pool(x, 2), quarters(2, 0, 4))


@pytest.mark.parametrize(
    ("reduction", "dtype", "dynamic"),
    [("none", torch.bfloat16, False), ("mean", torch.float32, True), ("sum", torch.float64, False)],
)
def test_binary_cross_entropy_fuses_and_is_finite_at_zero_and_one(reduction, dtype, dynamic):
    def program(x, target, weight):
        return F.binary_cross_entropy(x / 2, target, weight, reduction=reduction)

    x, target = quarters(6, 20, dtype=dtype).abs().requires_grad_(), quarters(6, 20, dtype=dtype).abs() / 2
    forward = "PointWise" if reduction == "none" else "Reduction"
    weight = None if dynamic else quarters(20, dtype=dtype)  # Dynamo cannot trace one of dynamic size.
    check(program, x, target, weight, kernels_are=[forward, "PointWise"], dynamic=dynamic)


def test_a_wider_weight_leaves_binary_cross_entropy_its_type_and_layout():
    x, target = (quarters(20, 6).abs().t() / 2).requires_grad_(), quarters(6, 20).abs() / 2
    args = x, target, quarters(20, dtype=torch.float64)
    check(lambda *args: F.binary_cross_entropy(*args, reduction="none"), *args, kernels_are=["PointWise"] * 2)


def test_binary_cross_entropy_takes_only_probabilities():
    def program(x, target):
        return F.binary_cross_entropy(x, target)

    good = torch.tensor([0, 0.5, 1])
    bad = [torch.tensor([0, value, 1]) for value in (-0.1, 1.1, math.nan)]
    assert_asserts(program, (good, good), [(x, good) for x in bad] + [(good, x) for x in bad])
    assert_refused_as_in_eager("dtype", program, good.to(DEVICE), good.to(DEVICE, torch.float64))


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, False), (torch.bfloat16, True)])
def test_one_sample_follows_the_weights(dtype, dynamic):
    rows, shares = 4096, torch.tensor([0, 1, 4, 0, 8, 3], device=DEVICE) / 16
    program = compiled(lambda x: torch.multinomial(x * 3, 1), dynamic)
    weights = shares.to(dtype).repeat(rows, 1)
    with reporting() as report:
        chosen = program(weights)
    assert (len(kernels(report)), aten_ops(report)) == (1, []), report
    assert (chosen.shape, chosen.dtype) == ((rows, 1), torch.int64)
    found = chosen.flatten().bincount(minlength=6) / rows
    assert ((found - shares).abs() <= 5 * (shares * (1 - shares) / rows).sqrt()).all(), found
    assert not torch.equal(program(weights), chosen)


def test_sampling_shares_a_kernel_with_the_softmax():
    logits = torch.full((3, 500), -math.inf, device=DEVICE)
    logits[:, 77] = 0
    check(lambda x: x.softmax(-1).multinomial(1), logits, kernels_are=["InnerPersistent"])


def test_sampling_takes_only_distributions():
    bad = [(torch.tensor([[1, 2], row]),) for row in ([0.0, 0], [1, -0.5], [1, math.inf], [math.nan, 1])]
    assert_asserts(lambda x: x.multinomial(1), (torch.tensor([[1, 2], [1e-45, 0]]),), bad)
    assert_refused_as_in_eager("floating-point", lambda x: x.multinomial(1), randint(3, 4, low=1))
    assert_refused_as_in_eager("1 or 2", lambda x: x.multinomial(1), quarters(2, 2, 2).abs())


@pytest.mark.parametrize(("samples", "fallback_random"), [(2, False), (1, True)])
def test_other_draws_are_eagers(samples, fallback_random):
    def program(x):
        return x.multinomial(samples)

    x = torch.rand(50, 9, device=DEVICE)
    torch.manual_seed(1)
    expected = program(x)
    torch.manual_seed(1)
    assert_same(compiled(program, fallback_random=fallback_random)(x), expected)


@pytest.mark.parametrize(("order", "dtype"), [(2, None), (math.inf, None), (1, torch.float64)])
def test_the_norms_of_a_short_list_are_generated(order, dtype):
    def program(*tensors):
        return torch._foreach_norm([x + 1 for x in tensors], order, dtype=dtype)

    x = quarters(40)
    x[3] = math.nan
    check(program, quarters(5, 7, dtype=torch.bfloat16), x, kernels_are=["Reduction"] * 2, dynamic=order == 2)


@pytest.mark.parametrize(("count", "most_kernels"), [(3, 5), (9, 2), (50, 3), (300, 11)])
def test_clipping_gradients(count, most_kernels):
    def clip(parameters):
        return torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)

    ours, eagers = ([leaf(3, 5 + i % 9) for i in range(count)] for _ in range(2))
    for x, y in zip(ours, eagers, strict=True):
        x.grad = quarters(*x.shape)
        y.grad = x.grad.clone()
    with reporting() as report:
        assert_same(compiled(clip)(ours), clip(eagers))
    assert_same([x.grad for x in ours], [x.grad for x in eagers])
    assert aten_ops(report) == ["_foreach_norm"] * (count > 4), report
    assert len(kernels(report)) <= most_kernels, report


def test_norms_refuse_what_eager_does():
    assert_refused_as_in_eager("floating point", lambda x: torch._foreach_norm([x]), randint(3, 4))
    assert_refused_as_in_eager("empty tensor", lambda x: torch._foreach_norm([x], math.inf), quarters(0))
    assert_refused_as_in_eager(
        "narrowing", lambda x: torch._foreach_norm([x], dtype=torch.float16), quarters(4)
    )


@pytest.mark.parametrize(
    ("mode", "weighted", "padding", "dynamic"),
    [("mean", False, None, True), ("mean", False, -1, False), ("sum", True, 5, False)],
)
def test_bags_of_one_length_are_a_gather_and_a_sum(mode, weighted, padding, dynamic):
    def program(bags, table, weights):
        return F.embedding_bag(bags, table, mode=mode, per_sample_weights=weights, padding_idx=padding) + 1

    bags, table = randint(6, 7, 4), quarters(6, 8)
    if padding is not None:
        bags[0], table[padding] = 5, math.nan
    args = bags, table.requires_grad_(), leaf(7, 4) if weighted else None
    report = check(program, *args, dynamic=dynamic)
    forward = [x.ops for x in report.segments if x.phase == "forward"]
    assert any({"embedding", "sum", "add"} <= set(ops) for ops in forward), report


def test_bags_refuse_what_eager_does():
    bags, table = randint(6, 7, 4), quarters(6, 8)
    assert_refused_as_in_eager(
        "padding_idx", lambda *args: F.embedding_bag(*args, padding_idx=6), bags, table
    )
    assert_refused_as_in_eager("offsets", lambda *args: F.embedding_bag(*args), bags, table, bags[0])
    bags, table = bags.cpu(), table.cpu()
    bad = [(torch.full_like(bags, index), table) for index in (-1, 6)]
    assert_asserts(lambda *args: F.embedding_bag(*args, mode="sum"), (bags, table), bad)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_channels_last_convolution_gets_its_operands_so(dynamic, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def program(x, weight):
        return F.conv2d(x.relu(), weight, padding=1).flatten(2).sum(1)

    report = check(
        program, leaf(2, 3, 5, 5), channels_last(leaf(4, 3, 3, 3)), aten=CONVOLUTIONS, dynamic=dynamic
    )
    assert {segment.phase for segment in report.segments if "clone" in segment.ops} == {"forward", "backward"}


@pytest.mark.parametrize("shape", [(5, 6, 4, 4), (5, 6, 4, 9), (5, 6, 2, 2), (5, 6, 2, 9)])
def test_a_dynamic_size_may_be_that_of_the_pooled_result(shape):
    count = shape[2]
    check(
        lambda x: (F.adaptive_max_pool2d(x, count), F.adaptive_avg_pool2d(x, count)),
        leaf(*shape),
        dynamic=True,
    )

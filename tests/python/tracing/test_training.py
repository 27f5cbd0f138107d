"""Forward and backward passes through AOTAutograd."""

import copy
import statistics

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.convert_frame import input_codes

import nvfuser_backend
from dynamic_sizes import TransformerBlock
from kernel_cases import bias_gelu, masked_softmax, next_token_loss, swiglu
from support import (
    DEVICE,
    LIBRARY_OPS,
    assert_same,
    aten_ops,
    check,
    compiled,
    counting,
    kernels,
    needs_gpu,
    randint,
    randn,
    reporting,
    saved_by,
)


def leaf(*shape):
    return randn(*shape).requires_grad_()


def test_activation_with_a_bias():
    check(bias_gelu, leaf(6, 16), leaf(16), kernels_are=["PointWise", "Reduction"])


def test_gated_activation_of_a_split_tensor():
    check(swiglu, leaf(6, 32), kernels_are=["PointWise", "PointWise"])


def test_masked_softmax():
    check(masked_softmax, leaf(2, 9, 9), randn(9, 9) > 0, kernels_are=["InnerPersistent", "InnerPersistent"])


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, weight, bias: F.layer_norm(x, [8], weight, bias),
        lambda x, weight, bias: F.rms_norm(x, [8], weight) + bias,
        lambda x, weight, bias: F.group_norm(x, 2, weight, bias),
        lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
    ],
    ids=["layer", "rms", "group", "batch"],
)
def test_normalisations_need_no_aten_op(norm):
    check(norm, leaf(3, 8, 8), leaf(8), leaf(8))


def test_cross_entropy_with_ignored_labels_needs_no_aten_op():
    check(next_token_loss, leaf(2, 5, 37), randint(37, 2, 5))


def test_cheap_values_are_recomputed_instead_of_saved():
    assert len(saved_by(lambda x: x.sin().cos().sin(), leaf(64))) == 1


def test_batch_norm_updates_its_running_statistics():
    def program(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True, momentum=0.3)

    check(program, leaf(4, 3, 10), randn(3), randn(3).abs())


def test_autocast_gives_eagers_dtypes():
    def program(x, weight):
        with torch.autocast(DEVICE, torch.bfloat16):
            y = F.linear(x, weight)
            return y.relu(), y.sum(-1)

    x, weight = (randint(3, *shape).float().requires_grad_() for shape in [(4, 8), (8, 8)])
    results = compiled(program)(x, weight)
    torch.testing.assert_close(results, program(x, weight))
    gradients = torch.autograd.grad(results[0].sum(), [x, weight])
    torch.testing.assert_close(gradients, torch.autograd.grad(program(x, weight)[0].sum(), [x, weight]))


def test_a_transformer_trains_as_in_eager():
    def train(model, forward):
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
        for _ in range(3):
            optimizer.zero_grad()
            loss = F.cross_entropy(forward(tokens).flatten(0, 1), tokens.flatten())
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return losses, [*model.parameters()]

    tokens = randint(11, 2, 6)
    model = nn.Sequential(nn.Embedding(11, 16), TransformerBlock(16, 2), nn.Linear(16, 11)).to(DEVICE)
    twin = copy.deepcopy(model)
    with reporting() as report:
        losses, parameters = train(model, compiled(model))

    torch.testing.assert_close((losses, parameters), train(twin, twin))
    assert losses[-1] < losses[0]
    assert "InnerPersistent" in kernels(report)
    assert all(LIBRARY_OPS.search(op) for op in aten_ops(report)), report


def first_and_last_loss(layer, forward, shape, dtype, steps=200):
    """The layer learns to mix each feature with its mirror image. The last loss is a mean of ten."""
    optimizer, losses = torch.optim.Adam(layer.parameters(), lr=5e-4), []
    generator = torch.Generator(DEVICE).manual_seed(0)  # Dropout does not move it.
    for _ in range(steps):
        x = torch.randn(shape, generator=generator, device=DEVICE)
        optimizer.zero_grad()
        loss = F.mse_loss(forward(x.to(dtype)).float(), (x + x.flip(-1)) / 2**0.5)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[0], statistics.mean(losses[-10:])


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("batch", "length"), [(4, 32), (8, 512)])
def test_the_readmes_layer_learns_as_in_eager(batch, length, dtype, record_property):
    layer = nn.TransformerEncoderLayer(768, 12, batch_first=True).to(DEVICE, dtype)
    twin, shape = copy.deepcopy(layer), (batch, length, 768)
    with counting() as grown:
        first, last = first_and_last_loss(layer, torch.compile(layer, backend="nvfuser"), shape, dtype)
    eager_first, eager_last = first_and_last_loss(twin, twin, shape, dtype)
    losses = {"first": first, "last": last, "eager_first": eager_first, "eager_last": eager_last}
    for name, loss in losses.items():
        record_property(f"{name}_loss", loss)
    print(batch, length, dtype, losses)

    assert grown["kernel_launches"] > 0
    assert eager_last < 0.75 * eager_first
    # The masks are not eager's, so the losses agree only on average.
    assert (first, last) == pytest.approx((eager_first, eager_last), abs=0.05 * (eager_first - eager_last))


@pytest.mark.parametrize("used", [(0,), (1,), (0, 1), (2,)])
def test_an_unused_output_gets_no_tensor_of_zeros(used):
    def program(x, w):
        logits = x @ w
        return logits.tanh().mean(), logits, (logits * 2)[:, :7]

    x, w = leaf(512, 4), leaf(4, 512)

    def gradients(function):
        outputs = function(x, w)
        return torch.autograd.grad(sum(outputs[i].square().mean() for i in used), (x, w))

    fused = compiled(program, generate_products=False)
    torch.testing.assert_close(gradients(fused), gradients(program))
    with torch.profiler.profile(record_shapes=True) as profile:
        gradients(fused)
    zeros = [event.input_shapes for event in profile.events() if event.name == "aten::zero_"]
    assert zeros and ([[512, 512]] not in zeros or used == (2,))


def test_compiled_autograd_passes_its_inputs_as_a_list():
    def step(x):
        x.sin().sum().backward()

    x = leaf(8)
    with torch._dynamo.config.patch(compiled_autograd=True), reporting() as report:
        torch.compile(step, backend="nvfuser")(x)
    assert_same(x.grad, x.detach().cos())
    assert any("cos" in segment.ops for segment in report.segments)


def test_dynamo_keeps_out_of_a_backward_pass_that_starts_in_compiled_code():
    def step(x):
        x.sin().sum().backward()

    x = leaf(8)
    torch.compile(step, backend="nvfuser")(x)
    assert_same(x.grad, x.detach().cos())
    traced = [code.co_filename for reference in input_codes.seen if (code := reference())]
    assert __file__ in traced
    assert not [file for file in traced if file.startswith(nvfuser_backend.__path__[0])]

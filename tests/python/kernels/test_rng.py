"""Dropout, rand and randn, generated from torch's generator."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from support import DEVICE, FLOATS, aten_ops, compiled, kernels, needs_gpu, randn, reporting

COUNT = 16384
FIVE_SIGMA = 5 / COUNT**0.5


def draws(x):
    return torch.rand_like(x), torch.rand_like(x), torch.randn_like(x), F.dropout(x, 0.25)


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_draws_have_their_distributions_and_are_independent(dtype):
    with reporting() as report:
        results = compiled(draws)(ones(COUNT, dtype=dtype))
    assert (set(kernels(report)), aten_ops(report)) == ({"PointWise"}, []), report
    assert {x.dtype for x in results} == {dtype}
    uniform, other, normal, dropped = (x.double() for x in results)

    assert 0 <= uniform.min() <= uniform.max() < 1
    quantiles = torch.arange(COUNT, device=DEVICE) / COUNT
    for sample in (uniform, torch.special.ndtr(normal)):
        assert (sample.sort().values - quantiles).abs().max() < FIVE_SIGMA / 2
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3], rel=2**-8)
    assert abs((dropped == 0).double().mean() - 0.25) < FIVE_SIGMA / 2
    correlations = torch.stack([uniform, uniform.roll(1), uniform.roll(4), other, normal, dropped]).corrcoef()
    assert correlations.fill_diagonal_(0).abs().max() < FIVE_SIGMA


def test_draws_follow_manual_seed_and_differ_from_call_to_call():
    program, x = compiled(draws), ones(COUNT)

    def two_calls(seed):
        torch.manual_seed(seed)
        return torch.stack(program(x)), torch.stack(program(x))

    first, second = two_calls(1)
    assert all(map(torch.equal, two_calls(1), (first, second)))
    for other in (second, two_calls(2)[0]):
        assert (first[:3, None] == other[:3]).float().mean() < 0.001


def test_a_draw_gives_the_same_bits_under_every_schedule():
    def program(x):
        noise = torch.rand_like(x)
        return noise, noise.t().contiguous(), noise.amax(0), noise.amax(1), noise[1:, 3:].flip(1)

    noise, *others = compiled(program)(ones(37, 50))
    assert noise.unique().numel() > 0.99 * noise.numel()
    assert all(map(torch.equal, others, (noise.t(), noise.amax(0), noise.amax(1), noise[1:, 3:].flip(1))))


@pytest.mark.parametrize("checkpointed", [False, True])
def test_backward_uses_the_same_mask_as_forward(checkpointed):
    def drop(x):
        return F.dropout(x, 0.5)

    x = ones(512).requires_grad_()
    y = compiled(lambda x: checkpoint(drop, x, use_reentrant=False) if checkpointed else drop(x))(x)
    y.sum().backward()
    assert y.unique().tolist() == [0, 2]
    assert torch.equal(x.grad, y)


def test_dropout_of_all_or_nothing():
    x = randn(64)
    none, everything, evaluating = compiled(
        lambda x: (F.dropout(x, 0), F.dropout(x, 1), F.dropout(x, 0.5, False))
    )(x)
    assert torch.equal(none, x)
    assert torch.equal(evaluating, x)
    assert everything.count_nonzero() == 0


def test_fallback_random_gives_eagers_stream():
    def two_calls(function):
        torch.manual_seed(3)
        return function(x), function(x), torch.rand(4, device=DEVICE)

    x = ones(300)
    torch.testing.assert_close(
        two_calls(compiled(draws, fallback_random=True)), two_calls(draws), rtol=0, atol=0
    )


@needs_gpu
def test_each_replay_of_a_users_cuda_graph_draws_afresh():
    program, x = compiled(draws), ones(COUNT)
    program(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        uniform = program(x)[0]

    def replay():
        graph.replay()
        return uniform.clone()

    torch.manual_seed(1)
    first, second = replay(), replay()
    torch.manual_seed(1)
    assert torch.equal(replay(), first)
    assert (first == second).float().mean() < 0.001
    assert abs(second.mean() - 0.5) < FIVE_SIGMA

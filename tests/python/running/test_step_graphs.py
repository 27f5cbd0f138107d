"""Training steps that replay as CUDA graphs with default options, against eager."""

import contextlib
import copy

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from support import counting, needs_gpu, randn

pytestmark = needs_gpu

STEPS = 36
WIDTH = 64


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 96), nn.Linear(96, WIDTH)
        self.gate, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.register_buffer("seen", torch.zeros(WIDTH))

    def forward(self, x):
        self.seen.add_(x.detach().mean(0))
        x = x + self.down(F.gelu(self.up(self.norm(x))))
        return self.out(self.gate(x).softmax(-1) * x)


class Model(nn.Module):
    def __init__(self, through=lambda block, x: block(x)):
        super().__init__()
        self.blocks, self.through = nn.ModuleList(Block() for _ in range(3)), through

    def forward(self, x):
        for block in self.blocks:
            x = self.through(block, x)
        return x


def whole(model):
    return torch.compile(model, backend="nvfuser")


def by_block(model):
    for block in model.blocks:
        block.compile(backend="nvfuser")
    return model


def loss_of(y):
    return y.square().mean()


def plain_step(model, x, step):
    model.zero_grad()
    loss = loss_of(model(x))
    loss.backward()
    return [loss.detach()]


def train(model, run_step):
    """Returns what each step gave, which it holds to the end, and the final state."""
    torch.manual_seed(1)
    held = []
    batches = [randn(128, WIDTH) for _ in range(3)]
    for step in range(STEPS):
        held.append(run_step(model, batches[step % 3] + step / 64, step))
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter -= 0.05 * parameter.grad
    state = [x.full_tensor() if hasattr(x, "full_tensor") else x for x in model.state_dict().values()]
    return held, state


def check_training(run_step, fewest_replays, model=None, prepare=whole, wrap=lambda model: model):
    model = (model or Model()).cuda()
    expected = train(wrap(copy.deepcopy(model)), run_step)
    with counting() as grown:
        found = train(prepare(wrap(model)), run_step)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    assert grown["graph_replays"] >= fewest_replays, grown
    return grown


def test_forward_and_backward_replay():
    assert check_training(plain_step, 2 * (STEPS - 4))["graphs_captured"] <= 8


def accumulating(model, x, step):
    if step % 4 == 0:
        model.zero_grad()
    loss_of(model(x)).backward()


def zeroing_in_place(model, x, step):
    model.zero_grad(set_to_none=False)
    loss_of(model(x)).backward()


def zeroing_after_the_forward_pass(model, x, step):
    loss = loss_of(model(x))
    model.zero_grad()
    loss.backward()


def holding_every_output(model, x, step):
    model.zero_grad()
    y = model(x)
    loss_of(y).backward()
    return y.detach(), [parameter.grad for parameter in model.parameters()]


def holding_one_late_output(model, x, step):
    results = holding_every_output(model, x, step)
    return results if step == 10 else None


def accumulating_only_later(model, x, step):
    return accumulating(model, x, step) if step > 11 else plain_step(model, x, step)


def retaining_the_graph(model, x, step):
    model.zero_grad()
    y = model(x)
    loss_of(y).backward(retain_graph=True)
    y.abs().mean().backward()


def retaining_it_sometimes(model, x, step):
    return (retaining_the_graph if step % 5 == 4 else plain_step)(model, x, step)


def two_forward_passes(model, x, step):
    model.zero_grad()
    (model(x) - model(x.flip(0) * 2)).square().mean().backward()


def with_no_backward_at_times(model, x, step):
    return model(x).detach().clone() if step % 3 == 2 else plain_step(model, x, step)


def with_hooks(model, x, step):
    model.zero_grad()
    seen = []
    y = model(x)
    y.register_hook(lambda gradient: gradient * 2)
    handle = next(model.parameters()).register_hook(seen.append)
    loss_of(y).backward()
    handle.remove()
    return seen if step % 7 == 6 else None


def offloading_at_times(model, x, step):
    with torch.autograd.graph.save_on_cpu() if step % 6 == 5 else contextlib.nullcontext():
        return plain_step(model, x, step)


def freeing_an_output_by_hand(model, x, step):
    model.zero_grad()
    y = model(x)
    loss = (y * 3).square().mean()
    if step < 10:
        y.untyped_storage().resize_(0)
    loss.backward()
    return y.detach().clone() if step >= 10 else None


def emptying_the_cache(model, x, step):
    torch.cuda.empty_cache()
    return plain_step(model, x, step)


@pytest.mark.parametrize(
    "run_step",
    [
        accumulating,
        zeroing_in_place,
        zeroing_after_the_forward_pass,
        holding_every_output,
        holding_one_late_output,
        accumulating_only_later,
        retaining_the_graph,
        retaining_it_sometimes,
        two_forward_passes,
        with_no_backward_at_times,
        with_hooks,
        offloading_at_times,
        freeing_an_output_by_hand,
        emptying_the_cache,
    ],
)
def test_no_replay_changes_what_a_program_holds(run_step):
    check_training(run_step, STEPS)


@pytest.mark.parametrize("first_move", [9, 25], ids=["early", "after many replays"])
@pytest.mark.parametrize("period", [2, 3])
def test_a_gradient_that_starts_to_lie_elsewhere_at_times_is_copied_in(first_move, period):
    usual, elsewhere = randn(128, WIDTH), randn(128, WIDTH)

    def run_step(model, x, step):
        model.zero_grad()
        y = model(x)
        gradient = elsewhere if step in range(first_move, STEPS, period) else usual
        y.backward(gradient.copy_(y.detach() / y.numel()))

    assert check_training(run_step, 2 * (STEPS - 4))["graphs_captured"] <= 8


def test_a_backward_pass_may_come_many_steps_late():
    late = []

    def run_step(model, x, step):
        if step == 9:
            late.append(loss_of(model(x)))
        if step == 20:
            return torch.autograd.grad(late.pop(), list(model.parameters()))
        return torch.autograd.grad(loss_of(model(x)), list(model.parameters()))[0].clone()

    check_training(run_step, STEPS // 2)  # Steps run plainly while it waits.


def test_the_gradients_of_an_earlier_model_do_not_stop_replays():
    earlier = Model()
    check_training(plain_step, STEPS, earlier)
    gradients = [parameter.grad.clone() for parameter in earlier.parameters()]
    torch._dynamo.reset()
    check_training(plain_step, STEPS)
    torch.testing.assert_close(
        [parameter.grad for parameter in earlier.parameters()], gradients, atol=0, rtol=0
    )


def test_a_stream_that_still_reads_a_result_is_waited_for():
    side = torch.cuda.Stream()

    def run_step(model, x, step):
        model.zero_grad()
        y = model(x)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(5_000_000)
            late = y.detach().clone()
        y.record_stream(side)
        loss_of(y).backward()
        if step == STEPS - 1:
            side.synchronize()
        return late

    check_training(run_step, STEPS)


def breaking(block, x):
    x = block(x)
    torch._dynamo.graph_break()
    return x


def test_graph_breaks():
    check_training(plain_step, 4 * STEPS, Model(breaking))


def test_the_backward_pass_of_a_large_loss_joins_the_step():
    class WithLoss(Model):
        def forward(self, x):
            y = super().forward(x)
            logits = y.repeat(1, 2100) + 1  # Over 64 MiB.
            torch._dynamo.graph_break()
            return logits.square().mean()

    check_training(plain_step, 3 * (STEPS - 6), WithLoss())


def test_one_compiled_block_serves_each_layer():
    check_training(plain_step, 4 * STEPS, prepare=by_block)


@pytest.mark.parametrize(("prepare", "fewest_replays"), [(whole, STEPS), (by_block, 0)])
def test_checkpointing(prepare, fewest_replays):
    model = Model(
        lambda block, x: x + checkpoint(block.up, x, use_reentrant=False)[:, :WIDTH].tanh() * block(x)
    )
    if prepare is by_block:
        model = Model(lambda block, x: checkpoint(block, x, use_reentrant=False))
    check_training(plain_step, fewest_replays, model, prepare)


@pytest.fixture
def one_rank():
    dist.init_process_group("nccl", rank=0, world_size=1, store=dist.HashStore())
    yield
    dist.destroy_process_group()


def test_ddp(one_rank):
    check_training(plain_step, STEPS, wrap=DistributedDataParallel)


def test_fsdp2(one_rank):
    def sharded(model):
        for module in (*model.blocks, model):
            fully_shard(module)
        return model

    check_training(plain_step, STEPS, prepare=by_block, wrap=sharded)


@pytest.mark.parametrize("kernel", ["EFFICIENT_ATTENTION", "FLASH_ATTENTION", "CUDNN_ATTENTION"])
def test_attention_with_dropout_draws_what_eager_draws(kernel):
    def program(q):
        for _ in range(3):
            q = F.scaled_dot_product_attention(q * 0.5, q, q + 1, dropout_p=0.3) - torch.rand_like(q)
        return q.float().square().sum()

    def gradients(function):
        torch.manual_seed(2)
        for step in range(STEPS):
            loss = function(q)
            if step == 20:  # A plain backward pass after a replayed forward one.
                torch.autograd.grad(loss, q, retain_graph=True)
            yield torch.autograd.grad(loss, q)[0].float()

    q = randn(2, 2, 128, 64, dtype=torch.float16).requires_grad_()
    with sdpa_kernel(getattr(SDPBackend, kernel)), counting() as grown:
        found = list(
            gradients(
                torch.compile(
                    program, backend="nvfuser", options={"fallback_random": True, "cuda_graphs": True}
                )
            )
        )
        for ours, eagers in zip(found, gradients(program), strict=True):
            assert (ours - eagers).norm() < 1e-2 * eagers.norm()
    assert grown["graph_replays"] > STEPS

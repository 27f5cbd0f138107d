"""Gradients that need the old value of an input that the forward pass updates."""

import copy

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from support import assert_same, check, compiled, leaf, quarters, randint, saved_by


def scale_then_update(x, weight):
    y = x * 2 * weight
    x.add_(1)
    return y


READS = {
    "arithmetic": lambda x: x * 2,
    "clone": lambda x: x.clone(),
    "cast": lambda x: x.double(),
    "transpose": lambda x: x.t().clone(),
}
VIEWS = {
    "rows": lambda x: x[1:3],
    "columns": lambda x: x[:, 1:3],
    "chunk": lambda x: x.chunk(2, 1)[1],
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("read", READS)
def test_the_gradient_is_taken_at_the_old_value(read, dynamic):
    def program(x, weight):
        y = READS[read](x) * weight
        x.add_(1)
        return y

    x = quarters(4, 6)
    check(program, x, leaf(*READS[read](x).shape), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_a_saved_view_is_copied_with_its_strides(view, dynamic):
    def program(x, weight):
        part = VIEWS[view](x)
        # A view that a library call reads counts as stored, so it is the cheapest thing to save.
        results = part * 2 * weight, part.cummax(-1)[0]
        x.add_(1)
        return results

    x = quarters(4, 6)
    part = VIEWS[view](x)
    check(program, x, leaf(*part.shape), aten=["cummax"], dynamic=dynamic)
    assert [(y.shape, y.stride()) for y in saved_by(program, x, leaf(*part.shape))] == [
        (part.shape, part.stride())
    ]


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_input_with_gaps(dynamic):
    check(scale_then_update, quarters(4, 9)[:, 2:8], leaf(4, 6), aten=["as_strided_scatter"], dynamic=dynamic)


def test_a_backward_pass_that_reads_the_storage():
    def program(x, weight):
        y = x[1:].as_strided((4, 6), (5, 1), 2) * 2 * weight
        x.add_(1)
        return y

    check(program, quarters(4, 6), leaf(4, 6), aten=["as_strided", "as_strided_scatter"])


def gradients_with_and_without_compiling(step):
    return step(compiled), step(lambda program: program)


def test_an_input_that_has_a_gradient_of_its_own():
    source, weight = leaf(4, 6), leaf(4, 6)

    def step(wrap):
        x = source.clone()
        return torch.autograd.grad((wrap(scale_then_update)(x, weight) * x).sum(), (source, weight))

    assert_same(*gradients_with_and_without_compiling(step))


def test_an_input_that_is_given_other_memory():
    def program(x, weight):
        y = x * 2 * weight
        x.data = x + 1
        return y

    assignment = "shallow_copy_data_" if hasattr(torch.ops.aten, "shallow_copy_data_") else "set_"
    check(program, quarters(4, 6), leaf(4, 6), aten=[assignment])


def test_a_tensor_subclass():
    source = TwoTensor(quarters(4, 6), quarters(4, 6)).requires_grad_()
    weight = TwoTensor(quarters(4, 6), quarters(4, 6)).requires_grad_()

    def step(wrap):
        (gradient,) = torch.autograd.grad(wrap(scale_then_update)(source.clone(), weight).sum(), weight)
        return gradient.a, gradient.b

    assert_same(*gradients_with_and_without_compiling(step))


def test_an_input_that_the_backward_pass_updates_too():
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y, count):
            ctx.save_for_backward(count)
            return y.clone()

        @staticmethod
        def backward(ctx, grad):
            ctx.saved_tensors[0].add_(10)
            return grad, None

    def program(count, weight):
        y = count * 2 * weight
        count.add_(1)
        return Counted.apply(y, count)

    start, weight = quarters(4, 6), leaf(4, 6)

    def step(wrap):
        count = start.clone()
        return torch.autograd.grad(wrap(program)(count, weight).sum(), weight), count

    assert_same(*gradients_with_and_without_compiling(step))


def test_a_graph_that_replays_random_draws():
    def program(x, weight):
        y = checkpoint(
            lambda y: (y * torch.rand_like(y).add(1).floor()).sin(), x * 2 * weight, use_reentrant=False
        )
        x.add_(1)
        return y

    x, weight = quarters(4, 6), leaf(4, 6)

    def step(wrap):
        return torch.autograd.grad(wrap(program)(x.clone(), weight).sum(), weight)

    assert_same(*gradients_with_and_without_compiling(step))


class MemoryBank(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(quarters(8, 16))
        self.register_buffer("bank", quarters(1000, 16))

    def forward(self):
        y = self.bank[:8] * 2 * self.weight
        self.bank[:8] = y.detach()
        return y


def test_a_few_rows_of_a_buffer_are_saved_without_the_rest():
    model = MemoryBank()

    def step(wrap):
        twin = copy.deepcopy(model)
        return torch.autograd.grad(wrap(twin)().sum(), twin.weight), twin.bank

    assert_same(*gradients_with_and_without_compiling(step))
    assert [x.shape for x in saved_by(model)] == [(8, 16)]


def test_an_input_that_is_not_updated_is_saved_itself():
    def program(x, weight, count):
        count.add_(1)
        return x * 2 * weight

    x = quarters(4, 6)
    assert [y.data_ptr() for y in saved_by(program, x, leaf(4, 6), randint(9, 3))] == [x.data_ptr()]

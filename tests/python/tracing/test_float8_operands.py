"""Which operands of a float8 product are saved, and which are cast again in the backward pass."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from product_operands import ternary
from support import DEVICE, check, saved_by

FLOAT8, HALF = torch.float8_e4m3fn, torch.bfloat16
TOKENS, INPUTS, OUTPUTS = 96, 32, 48


def product(left, right):
    one = torch.ones((), device=DEVICE)
    return torch._scaled_mm(left.contiguous(), right.T.contiguous().T, one, one, out_dtype=HALF)


class Float8Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        x, weight = x.to(FLOAT8), weight.to(FLOAT8)
        ctx.save_for_backward(x, weight)
        return product(x, weight.T)

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        grad = grad.sign().to(FLOAT8)  # Keeps every sum exact.
        return product(grad, weight), product(grad.T, x)


def gated(gate, up, weight):
    return Float8Linear.apply(gate * up, weight)


def operands():
    gate, up = (ternary(TOKENS, INPUTS).requires_grad_() for _ in range(2))
    return gate, up, torch.nn.Parameter(ternary(OUTPUTS, INPUTS))


def saved_in_float8(program):
    return [x.numel() for x in saved_by(program, *operands()) if x.dtype == FLOAT8]


def test_an_activation_is_saved_and_a_weight_is_cast_again():
    assert saved_in_float8(gated) == [TOKENS * INPUTS]


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_from_the_saved_activation_are_eagers(dynamic):
    check(gated, *operands(), aten=["_scaled_mm"], dynamic=dynamic, rtol=0, atol=0)


def test_a_frozen_weight_needs_no_saved_activation():
    assert saved_in_float8(lambda gate, up, weight: gated(gate, up, weight.detach())) == []


def test_a_checkpoint_casts_again():
    assert saved_in_float8(lambda *inputs: checkpoint(gated, *inputs, use_reentrant=False)) == []


def test_a_memory_budget_casts_again():
    with torch._functorch.config.patch(activation_memory_budget=0.99):
        assert saved_in_float8(gated) == []

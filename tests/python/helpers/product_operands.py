"""Operands for tests of matrix products."""

import torch

from support import DEVICE, randint, randn

ALWAYS = {"generate_products": True}
EXACT = {"rtol": 0, "atol": 0}


def ternary(*shape, dtype=torch.bfloat16, device=DEVICE):
    """Products of these are small integers, in any order of summation."""
    return randint(2, *shape, low=-1, device=device).to(dtype)


def weight(*shape, dtype=torch.bfloat16):
    return (randn(*shape) * shape[-1] ** -0.5).to(dtype)

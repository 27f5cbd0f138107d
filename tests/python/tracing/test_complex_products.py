"""Products of complex tensors that are read as pairs of reals, as in rotary embeddings."""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from support import DEVICE, check, leaf, quarters

# ATen takes the views of a complex table, which launches nothing.
ROTATION = {"kernels_are": ["PointWise", "PointWise"], "aten": ["slice", "view", "view_as_real"]}


def turns(*shape, dtype=torch.float32):
    return torch.view_as_complex(quarters(*shape, 2, dtype=dtype))


def rotate(x, table):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    table = table[: pairs.shape[1]].view(1, pairs.shape[1], 1, pairs.shape[-1])
    return torch.view_as_real(pairs * table).flatten(3).type_as(x)


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.bfloat16, False), (torch.float32, True)])
def test_a_rotary_embedding_is_one_kernel_each_way(dtype, dynamic):
    x = quarters(2, 5, 3, 8, dtype=dtype).requires_grad_()
    check(lambda x, table: rotate(x + 1, table) * 2, x, turns(9, 4), dynamic=dynamic, **ROTATION)


def test_in_a_checkpoint():
    def program(x, table):
        return checkpoint(rotate, x + 1, table, use_reentrant=False)

    check(program, leaf(2, 5, 3, 8), turns(9, 4), **ROTATION)


def test_chains_conjugates_and_layouts():
    def program(x, first, second):
        return torch.view_as_real(torch.mul(first.conj(), torch.view_as_complex(x)).mul(second))

    x, first = quarters(4, 3, 2, dtype=torch.float64), turns(4, 3, dtype=torch.float64)
    args = x.transpose(0, 1), first.t(), turns(dtype=torch.float64).conj()
    check(program, *args, kernels_are=["PointWise"], aten=["_conj", "view_as_real"])


def test_the_table_may_come_first_and_then_gives_the_layout():
    def program(x, table):
        return torch.view_as_real(table * torch.view_as_complex(x))

    check(program, leaf(5, 3, 4, 2), turns(4, 3).t(), kernels_are=["PointWise"] * 2, aten=["view_as_real"])


def test_special_values():
    values = torch.tensor([0, -0.0, 1, -math.inf, math.nan], device=DEVICE)
    pairs = torch.cartesian_prod(values, values)

    def program(x, y):
        product = torch.view_as_real(torch.view_as_complex(x[:, None]) * torch.view_as_complex(y))
        return product, 1 / product  # It shows the signs of zeros.

    check(program, pairs, pairs.clone(), kernels_are=["PointWise"])


def test_both_factors_get_gradients():
    def program(x, y):
        return torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(y))

    check(program, leaf(5, 4, 2), leaf(4, 2))


def test_a_factor_that_is_updated_is_read_at_the_product():
    def program(x, table):
        x = x + 1
        pairs = torch.view_as_complex(x)
        x *= 2
        product = pairs * table
        x += 1
        return torch.view_as_real(product), x

    check(program, quarters(5, 4, 2), turns(4), kernels_are=["PointWise"], aten=["view_as_real"])


def test_products_of_two_types_or_with_complex_readers_stay_in_aten():
    def program(x, wide):
        square = x * x
        return torch.view_as_real(square), square, torch.view_as_real(x * wide)

    check(program, turns(4), turns(4, dtype=torch.float64), kernels_are=[], aten=["mul", "view_as_real"])

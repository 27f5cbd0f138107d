"""`_foreach_*` chains become a few launches that update their tensors in place."""

import copy

import pytest
import torch

from support import DEVICE, aten_ops, check, counting, randn, reporting

SHAPES = [(3, 5), (40,), (7, 2, 3), (129,), (16, 8), (1,), (33,), (2, 2)]


@pytest.mark.parametrize(
    "make",
    [lambda p: torch.optim.AdamW(p, foreach=True), lambda p: torch.optim.SGD(p, 0.1, 0.9, foreach=True)],
    ids=["adamw", "sgd"],
)
def test_a_step_is_a_few_launches(make):
    ours = [torch.nn.Parameter(randn(*shape)) for shape in SHAPES]
    theirs = copy.deepcopy(ours)
    optimizer, reference = make(ours), make(theirs)
    step = torch.compile(lambda: optimizer.step(), backend="nvfuser")
    addresses = [p.data_ptr() for p in ours]
    for _ in range(3):
        for p, q in zip(ours, theirs, strict=True):
            p.grad = q.grad = torch.randn_like(p)
        with counting() as grown, reporting() as report:
            step()
        reference.step()
    torch.testing.assert_close(ours, theirs)
    assert [p.data_ptr() for p in ours] == addresses
    assert 1 <= grown["kernel_launches"] <= 3
    assert aten_ops(report) == []


def test_dependent_list_ops_keep_their_order():
    def program(xs):
        ys = torch._foreach_mul(xs, 2)
        return torch._foreach_add(ys, [y.flip(0).sum() for y in reversed(ys)])

    check(program, [torch.arange(n, device=DEVICE) for n in (3, 5, 40)], aten=[])

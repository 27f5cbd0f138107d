"""Which ops a CUDA graph may record. That is decided with no GPU."""

import pytest
import torch
import torch.nn.functional as F

from nvfuser_backend._running.program import logging_steps
from support import compiled, randint, randn


def is_recordable(program, *args):
    with logging_steps() as log:
        result = compiled(program, fallback_random=True)(*args)
        if result.requires_grad:
            result.sum().backward()
    return [entry.step.is_recordable() for entry in log]


def test_the_ops_of_common_models_are():
    def program(ids, table, filters):
        x = F.conv1d(F.embedding(ids, table), filters).flatten(1) @ table[:4].flatten()[:, None]
        return x.index_add(0, ids[:, 0], x).sort(0).values.diagonal()

    weights = [randn(*shape).requires_grad_() for shape in [(9, 4), (4, 3, 1)]]
    assert is_recordable(program, randint(2, 2, 3), *weights) == [True, True]


@torch.library.custom_op("recordable::mm", mutates_args=(), tags=[torch.Tag.pointwise])
def custom(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


custom.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: torch.fft.rfft(x).abs(),
        torch.linalg.inv,
        torch.rand_like,
        custom,
        lambda x: torch.cdist(x, x),
    ],
    ids=["fft", "solver", "random", "custom", "unlisted"],
)
def test_others_are_not(program):
    assert is_recordable(program, randn(4, 4)) == [False]

"""Random writes through chains of views, with reads between them whose results are used later."""

import os
import random

import pytest
import torch

from support import TINY, compiled, quarters, twin

SEEDS = range(*map(int, os.environ.get("NVFUSER_TEST_WRITES", "0:12").split(":")))
SHAPE = (3, 4, 6, 8)


@torch.library.custom_op("random_writes::add_to", mutates_args={"target"})
def add_to(target: torch.Tensor, source: torch.Tensor) -> None:
    target += source


def random_view(rng, x):
    """The text of some views, and what they make of `x`."""
    text = ""
    for _ in range(rng.randrange(4)):
        dim = rng.randrange(x.ndim)
        size = x.shape[dim]
        start = rng.randrange(size)
        choices = [
            f".narrow({dim}, {start}, {rng.randint(1, size - start)})",
            f"[{':, ' * dim}{start}::2]",
            f".transpose({dim}, {rng.randrange(x.ndim)})",
            f".unsqueeze({dim})",
        ]
        if x.ndim > 1:
            choices += [f".select({dim}, {start})", f".select({dim}, {start - size})"]
        if size % 2 == 0:
            choices += [f".unflatten({dim}, (2, -1))"]
        if x.is_contiguous():
            choices += [".view(-1)", f".view(-1, {size})"]
        step = rng.choice(choices)
        text, x = text + step, eval("x" + step)
    return text, x


def random_program(rng, cache):
    is_input = rng.random() < 0.7
    lines, kept = ["x = cache" if is_input else "x = cache.clone()"], ["total"]
    lines.append("total = at.float().sum()")
    for step in range(rng.randint(1, 5) if is_input else rng.randint(6, 10)):
        (target, view), (other, _) = random_view(rng, cache), random_view(rng, cache)
        dim = rng.randrange(view.ndim)
        index = f"at[:{min(view.shape[dim], 2)}]"
        value = rng.choice(["total.clamp(-2, 2)", f"x{other}.amax()", f"v.flip({dim})", "v.clone()", "v * 2"])
        if rng.random() < 0.5:
            lines.append(f"old{step} = x{other}{rng.choice(['.clone()', ' * 2', '.neg().flip(0)'])}")
            kept.append(f"old{step}{rng.choice(['', ' + x.amax()'])}")
        lines += [f"v = x{target}", f"new = ({value}).expand_as(v) + {step}"]
        lines.append(
            rng.choice(
                [
                    "v.copy_(new)",
                    "v.sub_(new)",
                    f"v[{':, ' * dim}{index}] = new.index_select({dim}, {index})",
                    f"v.index_add_({dim}, {index}, new.narrow({dim}, 0, len({index})))",
                    f"v.select({dim}, 0).sub_(v.select({dim}, -1).clone())",
                    "add_to(v, new)",
                ]
            )
        )
        if rng.random() < 0.5:
            lines.append(f"total = total + x{other}.amin()")
    if not is_input or rng.random() < 0.2:
        kept.append(rng.choice(["x.clone()", "x.sum(1)", "x"]))
    return "\n    ".join(["def program(cache, at):", *lines, f"return {', '.join(kept)}"])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_writes_match_eager(seed):
    rng = random.Random(seed)
    cache, at = quarters(*SHAPE, device="cpu"), torch.tensor([0, 1])
    if seed % 4 == 3:
        cache = cache.transpose(0, 2).contiguous().transpose(0, 2)
    text, scope = random_program(rng, cache), {"add_to": add_to}
    exec(text, scope)
    expected = twin(cache)
    wanted = scope["program"](expected, at)
    dynamic = seed % 3 == 2
    try:
        results = compiled(scope["program"], dynamic, **TINY)(cache, at)
    except torch._dynamo.exc.BackendCompilerFailed:
        with pytest.raises(torch._dynamo.exc.BackendCompilerFailed):
            torch.compile(scope["program"], backend="aot_eager", dynamic=dynamic)(cache, at)
        pytest.skip("PyTorch cannot trace it")
    torch.testing.assert_close(
        (results, cache), (wanted, expected), rtol=0, atol=0, msg=lambda m: f"{m}\n{text}"
    )

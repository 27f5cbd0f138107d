"""What changing sequence lengths cost under dynamic=True.

    python dynamic_sizes.py

First, the runtimes built and kernels compiled for 200 lengths from 2 to 2048 through one transformer
block, and the late runtimes, which stall a call after the tenth. Then the host time of a length that is new,
but that a runtime already covers, on 12 blocks.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import nvfuser_backend
from nvfuser_backend._explain.collect import report_of
from nvfuser_backend._running.program import logging_steps


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, explicit_softmax: bool = False) -> None:
        super().__init__()
        self.heads, self.explicit_softmax = heads, explicit_softmax
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if not self.explicit_softmax:
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)
        positions = torch.arange(q.shape[-2], device=q.device)
        scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(positions[:, None] < positions, -torch.inf)
        return scores.softmax(-1) @ v

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.projection(self.attend(q, k, v).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


def sequence_lengths(count: int = 200, longest: int = 2048) -> list[int]:
    """Different lengths in random order, spread evenly over the octaves, where schedules change."""
    generator, lengths = random.Random(0), {2, longest}
    while len(lengths) < count:
        lengths.add(round(2 * (longest / 2) ** generator.random()))
    return generator.sample(sorted(lengths), count)


def runtimes_built() -> int:
    return nvfuser_backend.stats()["runtimes_built"]


def compile_afresh(model: nn.Module) -> Callable[[Tensor], Tensor]:
    torch._dynamo.reset()
    options = {"cuda_graphs": False}  # A replay would flatter the repeated call.
    return torch.compile(model, backend="nvfuser", dynamic=True, fullgraph=True, options=options)


def count_builds(
    block: nn.Module, make_input: Callable[[int], Tensor], lengths: list[int]
) -> tuple[int, int, int]:
    """Runtimes, those after the first ten lengths, and different kernels, even ones that a cache had."""
    compiled, built, sources = compile_afresh(block), [runtimes_built()], set()
    for length in lengths:
        x = make_input(length)
        with logging_steps() as log:
            result, expected = compiled(x).float(), block(x).float()
        assert (result - expected).norm() < 0.02 * expected.norm(), f"wrong at length {length}"
        sources |= {segment.source for segment in report_of(log).segments if segment.source}
        built.append(runtimes_built())
    kernels = sum(source.count("NVF_KERNEL") for source in sources)
    return built[-1] - built[0], built[-1] - built[:11][-1], kernels


def host_microseconds(compiled: Callable[[Tensor], Tensor], x: Tensor) -> float:
    torch.get_device_module(x.device).synchronize()
    begin = time.perf_counter()
    compiled(x)
    return (time.perf_counter() - begin) * 1e6


def time_new_sizes(model: nn.Module, make_input: Callable[[int], Tensor], lengths: list[int]) -> list[float]:
    """Medians of a length's first and second calls, and of their difference."""
    compiled, samples = compile_afresh(model), []
    for length in lengths:
        x, before = make_input(length), runtimes_built()
        model(x)  # cuBLAS, cuDNN and the allocator have their own costs for a new size.
        first, second = host_microseconds(compiled, x), host_microseconds(compiled, x)
        if runtimes_built() == before:
            samples.append((first, second, first - second))
    return [statistics.median(column) for column in zip(*samples, strict=True)]


# Not cuDNN's attention, which builds a plan for each length: that would dwarf what is measured here.
@sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])
@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--width", type=int, default=768, help="a multiple of 64")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--lengths", type=int, default=200, help="how many")
    parser.add_argument("--longest", type=int, default=2048)
    args = parser.parse_args()
    if not 4 <= args.lengths < args.longest:
        parser.error("--lengths must be at least 4, and less than --longest")

    def make_block(explicit_softmax: bool = False) -> nn.Module:
        return TransformerBlock(args.width, args.width // 64, explicit_softmax).to(
            args.device, torch.bfloat16
        )

    def make_input(length: int) -> Tensor:
        return torch.randn(1, length, args.width, device=args.device, dtype=torch.bfloat16)

    lengths = sequence_lengths(args.lengths, args.longest)
    print(f"{f'{len(lengths)} lengths from 2 to {args.longest}':34}{'runtimes':>9}{'kernels':>9}{'late':>9}")
    for name, explicit in [("scaled_dot_product_attention", False), ("explicit softmax", True)]:
        runtimes, late, kernels = count_builds(make_block(explicit), make_input, lengths)
        print(f"{name:34}{runtimes:9}{kernels:9}{late:9}", flush=True)

    model = nn.Sequential(*(make_block() for _ in range(args.layers)))
    first, second, extra = time_new_sizes(model, make_input, lengths)
    print(f"\nhost microseconds a call of {args.layers} layers, median")
    print(
        f"{'a new length':34}{first:9.0f}\n{'the same again':34}{second:9.0f}\n{'difference':34}{extra:9.0f}"
    )


if __name__ == "__main__":
    main()

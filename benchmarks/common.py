"""What the kernel and model benchmarks share: back-end names, the error measure, the summary."""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def compile_with(program: Callable[..., Any], backend: str, **settings: Any) -> Callable[..., Any]:
    """`backend` is "eager", a torch.compile back end, or "NAME:MODE" (inductor:reduce-overhead)."""
    if backend == "eager":
        return program
    name, _, mode = backend.partition(":")
    return torch.compile(program, backend=name, mode=mode or None, **settings)


def relative_error(result: Tensor, exact: Tensor) -> float:
    return ((result.float() - exact).norm() / exact.norm().clamp_min(1e-30)).item()


def outliers(result: Tensor, exact: Tensor) -> int:
    typical = exact.norm() / exact.numel() ** 0.5
    return int(((result.float() - exact).abs() > 0.05 * (exact.abs() + typical)).sum())


def as_accurate(result: Tensor, eager: Tensor, exact: Tensor) -> bool:
    """True if `result` is about as near the float32 reference as eager is. NaN never is."""
    if not result.is_floating_point():
        return torch.equal(result, eager)
    exact = exact.float()  # A program that casts to float8 does so in the reference too.
    slack = 1e-5 if result.dtype == torch.float32 else 1e-3
    return (
        relative_error(result, exact) <= 2 * relative_error(eager, exact) + slack
        and outliers(result, exact) <= 2 * outliers(eager, exact) + 16
    )


def same_layout(result: Tensor, eager: Tensor) -> bool:
    strides = zip(eager.shape, result.stride(), eager.stride(), strict=True)
    return eager.numel() == 0 or all(size < 2 or got == wanted for size, got, wanted in strides)


def summarize(rows: dict[str, dict], backends: list[str], key: str) -> None:
    """The last back end's speed over each other one's. Exits if it got any case wrong."""
    *peers, ours = backends
    if wrong := [name for name, row in rows.items() if not row[ours].get("correct")]:
        sys.exit(f"{ours} is wrong or failed on: {', '.join(wrong)}")
    for peer in peers:
        if ratios := [row[peer][key] / row[ours][key] for row in rows.values() if key in row[peer]]:
            print(
                f"{ours} over {peer}: geomean {statistics.geometric_mean(ratios):.2f}x, "
                f"worst {min(ratios):.2f}x, {len(ratios)} of {len(rows)} cases"
            )


def cell(result: dict, key: str) -> str:
    if "failed" in result:
        return "FAILED"
    return f"{result[key]:.2f}" if result["correct"] else "WRONG"

"""Compares results with eager's, with a run in float64 to tell rounding from a fault."""

import torch


class RoundingError(AssertionError):
    """Some elements differ from eager's, but the largest error against float64 is at most twice eager's."""

    positions = frozenset()  # Of the results that differ.


def _same(a, b):
    return (a == b) | (a.isnan() & b.isnan())


def _largest_error(result, precise):
    return (result.double() - precise).abs().masked_fill(_same(result, precise), 0).max().item()


def _compare(got, eager, precise, position):
    """Each element is close to eager's, or else to what eager computes in float64."""
    if not eager.is_floating_point() or (got.shape, got.dtype) != (precise.shape, eager.dtype):
        torch.testing.assert_close(got, eager, equal_nan=True, msg=lambda text: f"result {position}: {text}")
        return
    rtol = 1e-5 if eager.element_size() > 2 else 2 * torch.finfo(eager.dtype).eps
    # Sums cancel, so the error of an element follows the size of its neighbours.
    typical = precise.detach().abs().nan_to_num(0, 0, 0).median().item() if precise.numel() else 0
    tolerances = {"rtol": rtol, "atol": max(1e-5, rtol * typical), "equal_nan": True}
    expected = torch.where(got.double().isclose(precise.double(), **tolerances), got, eager)
    try:
        torch.testing.assert_close(got, expected, **tolerances)
    except AssertionError as error:
        ours, eagers = _largest_error(got, precise), _largest_error(eager, precise)
        errors = f"The largest error against float64 is {ours:.2g}, and eager's {eagers:.2g}"
        if ours <= 2 * eagers < torch.inf:
            raise RoundingError(f"Some elements round another way. {errors}") from error
        raise AssertionError(f"result {position}: {errors}\n{error}") from None


def assert_as_good_as_eager(got, eager, precise):
    """Raises RoundingError only if no result has a worse fault."""
    rounded = {}
    for position, results in enumerate(zip(got, eager, precise, strict=True)):
        try:
            _compare(*results, position)
        except RoundingError as error:
            rounded[position] = error
    if rounded:
        first = rounded[min(rounded)]
        first.positions = frozenset(rounded)
        raise first


def positions_that_vary(run, repeats=100):
    """Of the results that change from one call of `run` to the next, as sums by atomics do."""
    first = run()
    return {
        position
        for _ in range(repeats)
        for position, (a, b) in enumerate(zip(first, run(), strict=True))
        if not _same(a, b).all()
    }

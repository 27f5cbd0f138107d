"""The comparison behind the OpInfo cases tells rounding from a fault."""

import pytest
import torch

from rounding import RoundingError, assert_as_good_as_eager, positions_that_vary

PRECISE = torch.tensor([1.0, 1.0], dtype=torch.float64)
EAGER = torch.tensor([1.0, 1.125], dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("results", "error"),
    [
        ([[1.125, 1.0]], RoundingError),
        ([[1.5, 1.0]], AssertionError),
        ([[torch.nan, 1.0]], AssertionError),
        ([[1.125, 1.0], [1.5, 1.0]], AssertionError),
    ],
)
def test_only_an_error_of_eagers_own_size_counts_as_rounding(results, error):
    got = torch.tensor(results, dtype=torch.bfloat16)
    with pytest.raises(AssertionError) as raised:
        assert_as_good_as_eager(got, [EAGER] * len(got), [PRECISE] * len(got))
    assert raised.type is error


def test_a_rounding_error_names_every_result_that_differs():
    other = EAGER.flip(0)
    with pytest.raises(RoundingError) as raised:
        assert_as_good_as_eager([other, EAGER, other], [EAGER] * 3, [PRECISE] * 3)
    assert raised.value.positions == {0, 2}


def test_only_a_result_that_changes_between_runs_varies():
    steady = [torch.tensor([torch.nan, torch.inf]), torch.tensor([3])]
    runs = iter([[*steady, EAGER]] * 3 + [[*steady, EAGER.flip(0)]])
    assert positions_that_vary(lambda: next(runs), repeats=3) == {2}

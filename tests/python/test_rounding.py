"""The comparison behind the OpInfo cases tells rounding from a fault."""

import pytest
import torch

from rounding import RoundingError, assert_as_good_as_eager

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

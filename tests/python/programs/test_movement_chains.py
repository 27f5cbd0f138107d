"""Long chains of movement ops, whose addresses would grow exponentially in one kernel."""

import pytest
import torch.nn.functional as F

from support import check, kernels, quarters

CHAINS = {
    "crops": (lambda x: -x[1:-1], [120], True),
    "channel shuffles": (lambda x: -F.channel_shuffle(x, 3), [2, 30, 2, 2], False),
    "transposed reshapes": (lambda x: -x.t().reshape(14, 15), [14, 15], False),
    "strided slices of repeats": (lambda x: -x.repeat(4)[1::4], [101], True),
}
LINKS = 36


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_cut_into_few_kernels(name):
    link, shape, dynamic = CHAINS[name]

    def program(x):
        for _ in range(LINKS):
            x = link(x)
        return x

    assert 1 <= len(kernels(check(program, quarters(*shape), dynamic=dynamic))) <= LINKS // 4

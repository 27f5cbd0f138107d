"""Sizes that change between calls, and sizes at the extremes."""

import pytest
import torch
import torch.nn.functional as F

from dynamic_sizes import TransformerBlock, count_builds, sequence_lengths
from nvfuser_backend import FusionDefinition
from support import DEVICE, assert_same, check, compiled, counting, needs_gpu, quarters, randn


@pytest.mark.parametrize("explicit_softmax", [False, True], ids=["sdpa", "explicit"])
@torch.no_grad()
def test_200_sequence_lengths_need_few_runtimes_and_kernels(explicit_softmax):
    width, heads = (256, 4) if DEVICE == "cuda" else (8, 1)
    block = TransformerBlock(width, heads, explicit_softmax).to(DEVICE)
    # Emulating a softmax takes time in the square of the length.
    lengths = (
        sequence_lengths(40, 256) if explicit_softmax and DEVICE == "cpu" else sequence_lengths(200, 2048)
    )

    runtimes, late, kernels = count_builds(block, lambda length: randn(1, length, width), lengths)
    assert 1 <= runtimes <= 7
    assert late <= 2
    assert 1 <= kernels <= 30


def test_a_size_that_a_runtime_covers_builds_nothing():
    program = compiled(lambda x: F.layer_norm(x, [24]), dynamic=True)
    program(randn(37, 24))
    with counting() as grown:
        for rows in (39, 41, 43):
            x = randn(rows, 24)
            assert_same(program(x), F.layer_norm(x, [24]))
    assert {name: count for name, count in grown.items() if count} == {"kernel_launches": 3}


def test_a_runtime_built_for_friendly_sizes_is_not_used_for_others():
    def program(x, bias):
        return (x + bias).softmax(-1), x[:, 1:] * 2

    function = compiled(program, dynamic=True)
    for rows, columns in [(4, 64), (4, 63), (5, 2), (3, 1030), (4, 64)]:
        inputs = randn(rows, columns), randn(columns)
        assert_same(function(*inputs), program(*inputs))


def test_sizes_take_part_in_arithmetic_and_in_new_shapes():
    def program(x):
        rows, columns = x.shape
        steps = torch.arange(rows * columns, device=x.device).view(rows, columns)
        return (x * rows + steps)[:, : columns // 2].reshape(-1), x.mean(), rows + 1

    function = compiled(program, dynamic=True)
    for shape in [(4, 6), (5, 9), (8, 7)]:
        x = quarters(*shape)
        assert_same(function(x), program(x))


def test_a_slice_whose_length_may_or_may_not_be_one():
    def program(x, y):
        return x[:, 2:] + y[:, :1]

    function = compiled(program, dynamic=True)
    for columns in (5, 3, 2, 6):
        inputs = quarters(4, columns), quarters(4, 7)
        assert_same(function(*inputs), program(*inputs))


def test_gradients_as_sizes_change():
    def program(x, weight):
        return F.layer_norm(x, [12], weight).tanh()

    for rows in (5, 9):
        check(program, randn(rows, 12).requires_grad_(), randn(12).requires_grad_(), dynamic=True)


@pytest.mark.parametrize("shape", [(0, 6), (5, 0), (1, 6), (5, 1), (1, 1)], ids=str)
def test_sizes_0_and_1(shape):
    def program(x):
        return x + 1, x.sum(0), x.mean(1), x.softmax(1), F.pad(x, (1, 1), value=3.0), torch.cat([x, x * 2])

    check(program, quarters(*shape), dynamic=True)


def test_the_caches_of_one_graph_are_bounded():
    """Each layout needs a runtime of its own; a long-unused one is forgotten."""
    fd = FusionDefinition(options={"target": "aten"})
    fd.add_output(fd.ops.neg(fd.define_tensor([2, 2])))
    pool = randn(1000)

    def builds(pitches):
        with counting() as grown:
            for pitch in pitches:
                x = pool.as_strided((2, 2), (pitch, 1))
                assert torch.equal(fd.execute([x])[0], -x)
        return grown["runtimes_built"]

    assert builds(range(3, 303)) == 300
    assert (builds([302]), builds([3])) == (0, 1)


@needs_gpu
@pytest.mark.parametrize("dynamic", [False, True])
def test_tensors_past_2_to_the_31_elements(dynamic):
    def program(x):
        return x.flip(0) + 1, x.amax(1), x.view(-1).argmax()

    function = compiled(program, dynamic)
    for rows in (4, 2**15 + 3):  # The small one first, so that its 32-bit kernels could be reused.
        x = torch.zeros(rows, 2**16, dtype=torch.int8, device="cuda")
        x[0, 1], x[-1, -2] = 3, 7
        flipped, maxima, position = function(x)

        assert position == x.numel() - 2
        assert maxima.tolist() == [3, *[0] * (rows - 2), 7]
        assert (flipped[0, -2], flipped[-1, 1]) == (8, 4)
        flipped[0, -2] = flipped[-1, 1] = 1
        assert flipped.min() == flipped.max() == 1


def test_offsets_past_2_to_the_31_elements():
    """Only two pages of the storage are ever touched, so the emulator can run this too."""
    function = compiled(lambda x: (x + 1, x.sum(0)), dynamic=True)
    for pitch in (64, 2**31 + 64):
        x = torch.empty(pitch + 32, dtype=torch.int8, device=DEVICE).as_strided((2, 32), (pitch, 1))
        x.copy_(quarters(2, 32) * 4)
        assert_same(function(x), (x + 1, x.sum(0)))


def masked_softmax(x):
    positions = torch.arange(x.shape[0], device=x.device)
    return (x @ x.T).masked_fill(positions[:, None] < positions, -torch.inf).softmax(-1)


DRIFTING = {
    "masked softmax": masked_softmax,
    "norm along the length": lambda x: F.layer_norm(x.T.contiguous(), x.shape[:1]) * 2,
    "softmax down columns": lambda x: x.softmax(0),
    "sums": lambda x: (x.sum(0), x.T.contiguous().amax(1), x.square().sum()),
    "shifted rows": lambda x: F.pad(x.T.contiguous()[:, 1:] * x[:-1, 0], (2, 1)),
}


@pytest.mark.parametrize("name", DRIFTING)
def test_sizes_that_keep_changing_settle_on_one_runtime(name):
    program = compiled(DRIFTING[name], dynamic=True)
    built = []
    for length in (40, 13, 21, 72, 9, 150, 3, 32, 5, 257, 64, 7, 2, 600):
        x = quarters(length, 12) / 4
        with counting() as grown:
            assert_same(program(x), DRIFTING[name](x), atol=1e-4, rtol=1e-4)
        built.append(grown["runtimes_built"])
    # PyTorch itself traces again where a size, here the length less one, becomes 1.
    assert built[6:] == [0] * 6 + [name == "shifted rows", 0]


def test_a_size_that_stays_gets_a_runtime_of_its_own_again():
    program = compiled(lambda x: x.softmax(-1), dynamic=True)
    for length in (3, 5, 9, 17, 33, 65):
        program(quarters(2, length))
    x = quarters(2, 128)
    with counting() as grown:
        for _ in range(1100):
            result = program(x)
    assert_same(result, x.softmax(-1))
    assert grown["runtimes_built"] == 1

"""In-place updates, and the aliasing of outputs."""

import contextlib
import ctypes
import mmap

import pytest
import torch
from torch.utils._pytree import tree_leaves

from support import DEVICE, TINY, assert_same, check, compiled, counting, quarters, randn, twin


def test_an_update_is_one_kernel_that_writes_in_place():
    x, y = quarters(6, 16), quarters(16)
    expected, address, version = x * 2 + y, x.data_ptr(), x._version
    with counting() as grown:
        result = compiled(lambda x, y: x.mul_(2).add_(y))(x, y)

    assert result is x
    assert_same(x, expected)
    assert (x.data_ptr(), grown["kernel_launches"]) == (address, 1)
    assert x._version > version


@pytest.mark.parametrize("view", [lambda z: z.conj().imag, torch._neg_view, torch.conj])
@pytest.mark.parametrize("options", [{}, {"target": "aten"}])
def test_an_update_of_a_lazily_negated_view_reaches_its_storage(view, options):
    def update(x):
        return x.add_(1) * 2, x[1:]

    expected = torch.complex(quarters(4), quarters(4))
    whole, function = expected.clone(), compiled(update, **options)
    for _ in range(4):  # Often enough to be captured.
        torch.testing.assert_close(function(view(whole)), update(view(expected)))
        assert_same(whole, expected)


def test_an_update_of_a_view_leaves_the_rest_of_its_storage():
    whole = quarters(6, 17)
    expected = whole.clone()
    expected[1:, 1::2] += 1
    compiled(lambda x: x.add_(1))(whole[1:, 1::2])
    assert_same(whole, expected)


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


def old_value_is_needed_later(a, b):
    old = a.clone()
    a.add_(1)
    return (a.cummax(-1).values + old.t()) * b


RACES = {
    "transpose": lambda a, b: a.copy_(a.t() + 1),
    "roll": lambda a, b: a.copy_(a.roll(1, 0)),
    "own first row": lambda a, b: a.copy_(a - a[0]),
    "own column sums": lambda a, b: a.sub_(a.sum(0)),
    "own row maxima": lambda a, b: a.sub_(a.amax(1, keepdim=True)),
    "gather from itself": lambda a, b: a.copy_(a.gather(0, (b.abs() * 8).long())),
    "read flipped by a sibling": lambda a, b: (b.add_(a.flip(0)), a.neg_()),
    "swap": swap,
    "old value needed later": old_value_is_needed_later,
}


@pytest.mark.parametrize("name", RACES)
def test_an_update_never_overwrites_what_is_still_to_be_read(name):
    """The emulator runs blocks one after another, so a race between them always shows there."""
    a, b = quarters(48, 48, device="cpu"), quarters(48, 48, device="cpu")
    check(RACES[name], a, b, options=TINY, aten=["cummax"] * (name == "old value needed later"))


def assign_slice(cache, positions, rows):
    cache[:, :, 5:7] = rows * 2


def assign_at(cache, positions, rows):
    cache[:, :, positions] = rows * 2


CACHE_UPDATES = {
    "index_copy": lambda cache, positions, rows: cache.index_copy_(2, positions, rows * 2),
    "index_put": assign_at,
    "slice": assign_slice,
}


@pytest.mark.parametrize("name", CACHE_UPDATES)
def test_a_kv_cache_update_is_one_kernel(name):
    def program(cache, positions, rows):
        CACHE_UPDATES[name](cache, positions, rows)

    positions = torch.tensor([5, 6], device=DEVICE)
    check(program, randn(2, 3, 16, 8), positions, randn(2, 3, 2, 8), kernels_are=["PointWise"])


def touched_pages(tensor):
    resident = ctypes.create_string_buffer(tensor.nbytes // mmap.PAGESIZE)
    start, length = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
    assert ctypes.CDLL(None).mincore(start, length, resident) == 0
    return [page for page, flags in enumerate(resident.raw) if flags & 1]


@pytest.mark.parametrize("name", CACHE_UPDATES)
def test_a_kv_cache_update_touches_only_the_new_rows(name):
    """Each row is a page of fresh memory, which becomes resident only when it is read or written."""
    memory = mmap.mmap(-1, 16 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # From a system that has no huge pages.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    cache = torch.frombuffer(memory, dtype=torch.float32).view(1, 1, 16, -1)
    rows = randn(1, 1, 2, cache.shape[-1], device="cpu")
    if touched_pages(cache):
        pytest.skip("this system does not tell which pages are resident")

    compiled(CACHE_UPDATES[name], target="emulator")(cache, torch.tensor([5, 6]), rows)
    assert touched_pages(cache) == [5, 6]
    assert torch.equal(cache[:, :, 5:7], rows * 2)


def test_attention_reads_the_cache_after_its_update():
    def program(cache, position, key, query):
        cache.index_copy_(1, position, key)
        return (cache * query).sum(-1).softmax(-1)

    check(program, randn(2, 9, 8), torch.tensor([4], device=DEVICE), randn(2, 1, 8), randn(2, 1, 8))


def test_outputs_alias_each_other_and_the_inputs_as_in_eager():
    def program(x, updated):
        y = x + 1
        updated.mul_(2)
        return x, x.t()[1:], y, y[:, 2:], y.clone(), x + 1, x.clone(), x * 1, updated[0], x.expand(2, 4, 6)

    def aliasing(function):
        inputs = quarters(4, 6), quarters(3, 5)
        tensors = tree_leaves((inputs, function(*inputs)))
        storages = [x.untyped_storage().data_ptr() for x in tensors]
        return [
            (storages.index(storage), x.storage_offset())
            for storage, x in zip(storages, tensors, strict=True)
        ]

    check(program, quarters(4, 6), quarters(3, 5))
    assert aliasing(compiled(program)) == aliasing(program)


def test_inputs_that_overlap_see_each_others_updates():
    def program(a, b):
        a.add_(1)
        return b * 2

    whole = quarters(20)
    other = twin(whole)
    assert_same(compiled(program)(whole[:12], whole[8:]), program(other[:12], other[8:]))
    assert_same(whole, other)


def test_a_later_call_leaves_earlier_results_alone():
    program, inputs = compiled(lambda x: (x + 1).sum(1)), [quarters(4, 8) for _ in range(6)]
    assert_same([program(x) for x in inputs], [(x + 1).sum(1) for x in inputs])


@pytest.mark.parametrize("has_effect", [False, True])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_view_of_an_updated_input_keeps_its_offset_and_strides(requires_grad, has_effect):
    def program(x):
        if has_effect:
            torch.ops.aten._print("an ordered side effect")
        x[2:].mul_(3)
        return x.unsqueeze(0).flatten(0, 1), x.view(2, -1)[:, 1:]

    fused = compiled(program, dynamic=True)
    for offset in (4, 6):
        base = quarters(30).requires_grad_(requires_grad)
        ours, eagers = ((base * 1)[offset : offset + 20 : 2] for _ in range(2))
        for result, expected in zip(fused(ours), program(eagers), strict=True):
            assert_same(result, expected)
            assert result.storage_offset() == expected.storage_offset()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "pieces",
    [lambda x: x.chunk(2, 1), lambda x: x.split([1, 5], 1), lambda x: x.t().unbind(1)],
    ids=["chunk", "split", "unbind"],
)
def test_pieces_of_an_updated_input_view_that_input(pieces, dynamic):
    def program(x):
        x[1:].mul_(3)
        return pieces(x)[0], pieces(x)[-1][1:]

    base = quarters(5, 8)
    ours, eagers = (base.clone()[1:, 2:] for _ in range(2))
    for result, expected in zip(compiled(program, dynamic=dynamic)(ours), program(eagers), strict=True):
        assert_same(result, expected)
        assert result.storage_offset() == expected.storage_offset()
        assert result.untyped_storage().data_ptr() == ours.untyped_storage().data_ptr()

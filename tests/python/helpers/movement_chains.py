"""Makes a random chain of ops that only move data. Its index expressions nest as deep as it is long."""

import dataclasses

import torch

from program_generator import Generator, extend, require


class _Generator(Generator):
    """Every value has the dimensions batch, channels, height and width."""

    def __init__(self, seed):
        super().__init__(seed)
        dynamic = seed % 3 == 2
        calls = tuple({} for _ in range(2 if dynamic else 1))
        self.program = dataclasses.replace(self.program, calls=calls, dynamic=dynamic)
        height, width = self.pick(10, 12, 14), self.pick(18, 30, 96)
        shapes = [[1, 12, height, width], [1, 12, height + 4, width + 8]][: len(calls)]
        dtype = torch.float32 if self.backward else self.pick(torch.float32, torch.bfloat16, torch.int32)
        self.usable = [self.data(shapes, dtype)]

    def operand(self):
        return self.usable[-1]

    def link(self, code):
        # Arithmetic in between keeps views from merging, and tells one pad's border from another's.
        self.add(code + self.pick("", " + 1", " * -1"))


def _crop(g, a):
    dim = g.pick(2, 3)
    require(g.extent(a, dim) > 7)
    g.link(f"{a}[{':, ' * dim}{g.pick('1:-1', '1:', ':-1', '2:')}]")


def _pad(g, a):
    widths = [g.pick(0, 0, 1, 2) for _ in range(4)]
    g.link(f"F.pad({a}, {widths}, {g.pick('constant', 'constant', 'reflect', 'replicate')!r})")


def _roll(g, a):
    # The CPU's kernel keeps channels last, unlike CUDA's and the trace.
    g.link(f"{a}.roll({g.pick(1, -1, 3, -5)}, {g.pick(1, 2, 3)}).contiguous()")


def _flip(g, a):
    g.link(f"{a}.flip({g.dims(a)})")


def _shuffle(g, a):
    require(not g.program.dynamic)  # PyTorch takes minutes to trace nested quotients of sizes.
    op = g.pick("channel_shuffle", "channel_shuffle", "pixel_shuffle", "pixel_unshuffle")
    require(op != "pixel_unshuffle" or min(g.extent(a, 2), g.extent(a, 3)) > 7)
    # For other layouts, the strides of eager's result depend on the device.
    g.link(f"F.{op}({a}.contiguous(), {g.pick(2, 3)})")


def _transposed_reshape(g, a):
    g.link(f"{a}.transpose({g.pick('1, 2', '2, 3', '2, 3', '1, 3')}).reshape({a}.shape)")


def _cat(g, a):
    dim = g.pick(1, 2, 3)
    require(g.extent(a, dim) > 3)
    along = f"{a}[{':, ' * dim}"
    pieces = [f"{along}2:], {along}:2]", f"{a}, {along}:2] * 2"]
    if not g.program.dynamic:
        pieces.append(f"{along}::2], {along}1::2]")
    g.link(f"torch.cat([{g.pick(*pieces)}], {dim})")


_OPS = (_crop, _pad, _roll, _flip, _shuffle, _transposed_reshape, _cat)


def generate(seed, lengths=(10, 60)):
    g = _Generator(seed)
    # Expressions grow fastest where few kinds of op repeat.
    favourites = g.random.sample(_OPS, g.pick(1, 2, 3, len(_OPS)))
    extend(g, {op: 30 if op in favourites else 1 for op in _OPS}, lengths)
    # One output, since any other would cut the chain short.
    return dataclasses.replace(g.program, outputs=(g.operand(),))

"""Makes a random program whose inputs share memory, at its only call or after one where they did not."""

import dataclasses

import torch

from generated_program import copies
from program_generator import Generator, extend, finish, require
from support import twin

# Inputs made of one matrix, whose sizes are even. Each broadcasts to the first.
_SHARINGS = (
    lambda x: (x, x),
    lambda x: (x, x[:]),
    lambda x: (x[1:], x[:-1]),
    lambda x: (x[:, :-1], x[:, 1:]),
    lambda x: (x[1:-1], x[:-2], x[2:]),
    lambda x: (x[::2], x[1::2]),
    lambda x: (x[:, ::2], x[:, 1::2]),
    lambda x: (x[::2], x[: len(x) // 2]),
    lambda x: x.chunk(2, 1),
    lambda x: (x, x[0]),
    lambda x: (x, x[:, -1:]),
    lambda x: (x, x.view(x.shape[::-1]).t()),
)


def _locations(x):
    return torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride(), x.storage_offset())


def _overlap_partly(target, source):
    """Whether one element of an update reads what another writes. Eager does not always notice."""
    written, read = torch.broadcast_tensors(_locations(target), _locations(source))
    return torch.isin(read[read != written], written.flatten()).any()


class _Generator(Generator):
    def __init__(self, seed):
        super().__init__(seed)
        shape = self.pick(4, 6, 8, 32, 130), self.pick(4, 6, 16, 34, 64, 256)
        dtype = torch.float32 if self.backward else self.pick(torch.float32, torch.bfloat16, torch.int32)
        matrix = torch.randint(-8, 9, shape, generator=self.numbers).to(dtype)
        views = self.pick(*_SHARINGS)(matrix)
        self.shared = copies({self.name("x"): view for view in views}, "cpu")
        for name, x in self.shared.items():
            # All or none: eager then refuses updates, which autograd would not follow between these inputs.
            self.values[name] = [x.requires_grad_(self.backward)]
        self.usable = list(self.shared)
        # PyTorch does not compile updates of shared inputs with dynamic sizes.
        self.program = dataclasses.replace(self.program, calls=(dict(self.shared),), dynamic=False)

    def two_inputs(self):
        return self.random.sample(list(self.shared), 2)


def _read_both(g, _):
    a, b = g.two_inputs()
    g.add(g.pick(f"{a} - {b} * 2", f"{a} * {b}", f"{a}.flip(0) + {b}", f"{a} + {b}.amax(-1, True)"))


def _update_from_a_result(g, _):
    a, b = g.two_inputs()
    g.update(f"{a}.{g.pick('add_(1)', 'mul_(-2)', f'copy_({a} - {b} * 2)', f'add_({b}.flip(-1))')}")


def _update_from_an_input(g, _):
    a, b = g.two_inputs()
    require(not _overlap_partly(g.shared[a], g.shared[b]))
    g.update(f"{a}.{g.pick('add_', 'mul_', 'copy_')}({b})")


def generate(seed):
    g = _Generator(seed)
    ops = {_read_both: 1, _update_from_a_result: 2, _update_from_an_input: 2}
    extend(g, ops, lengths=(1, 3))
    extend(g, lengths=(2, 8))
    extend(g, ops, lengths=(4, 10))
    g.add(" > ".join(g.two_inputs()))  # It is never refused, so two shared inputs are always used.
    program = finish(g)
    (together,) = program.calls
    apart = {name: twin(x) for name, x in together.items()}
    return dataclasses.replace(
        program, calls=g.pick((together,), (apart, together), (apart, together, apart))
    )

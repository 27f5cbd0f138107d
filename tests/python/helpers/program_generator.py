"""Makes a random program from a seed.

Each candidate line is tried in eager, at all the sizes that the program will be called with, and dropped
if eager refuses it. Inputs are small integers, so most values are exact in any order of summation and
are compared bit for bit. Only exact values reach ops that jump, such as comparisons and argmax.
"""

import dataclasses
import math
import random

import torch

from generated_program import Program, magnitude, names_in, run, without_dead_lines
from support import DEVICE, TINY

_HALVES = (torch.bfloat16, torch.float16)
_DTYPES = (
    *[torch.float32] * 8,
    *[torch.bfloat16] * 3,
    *(torch.float16, torch.float64, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool),
)
_SHORT = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16)
_MEDIUM = (17, 18, 24, 31, 32, 33, 40, 48, 63, 64, 65, 72, 96)
_LONG = (127, 128, 130, 200, 256, 257, 264, 515, 1000, 1024, 1031, 2052, 4099, 6000, 9001, 16400)
_MOST_ELEMENTS = 40_000
_LARGEST_VALUE = 2**15


class RefusedError(Exception):
    """The operands that were drawn do not suit the op."""


def require(condition):
    if not condition:
        raise RefusedError


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = torch.Generator().manual_seed(seed)
        self.backward = self.chance(0.3)
        calls = tuple({} for _ in range(3 if self.chance(0.2) else 1))
        options = {"fuse_resize_with_index": self.chance(0.85)}
        # TINY means the emulator, and a run with a GPU is there to test the GPU.
        options |= TINY if self.chance(0.6) and DEVICE != "cuda" else {}
        self.program = Program((), (), calls, len(calls) > 1, {}, options)
        self.values = {}  # For each name, its tensor in each call.
        self.usable = []
        self.count = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def shapes(self, name):
        return [list(x.shape) for x in self.values[name]]

    def rank(self, name):
        return self.values[name][0].ndim

    def dtype(self, name):
        return self.values[name][0].dtype

    def dim(self, name):
        require(self.rank(name) > 0)
        return self.random.randrange(self.rank(name))

    def dims(self, name):
        require(self.rank(name) > 0)
        count = self.pick(1, 1, self.random.randint(1, self.rank(name)))
        return sorted(self.random.sample(range(self.rank(name)), count))

    def extent(self, name, dim):
        return min(shape[dim] for shape in self.shapes(name))

    def first_shapes(self):
        short, medium, long = _SHORT, _MEDIUM, _LONG
        kinds = self.pick(
            [short] * self.random.randint(0, 4),
            [short, short, medium],
            [short, short, short, medium],
            [medium, medium],
            [short, medium, medium],
            [short, long],
            [short, short, long],
            [medium, long],
            [long],
        )
        if self.chance(0.4):
            self.random.shuffle(kinds)
        shapes = []
        while len(shapes) < len(self.program.calls):
            shape = [0 if self.chance(0.01) else self.pick(*kind) for kind in kinds]
            # Dynamo traces anew for sizes 0 and 1, which takes long and tests nothing dynamic.
            retraces = len(self.program.calls) > 1 and min(shape, default=2) < 2
            if math.prod(shape) <= _MOST_ELEMENTS and (not retraces or self.chance(0.2)):
                shapes.append(shape)
        return shapes

    def add_input(self, tensors, may_overlap=False):
        """Gives the tensors one random kind of layout."""
        rank = tensors[0].ndim
        order = list(range(rank))
        if self.chance(0.3):
            order = [0, 2, 3, 1] if rank == 4 and self.chance(0.5) else self.random.sample(order, rank)
        gaps = [self.pick(1, 3, 4, 8) if self.chance(0.1) else 0 for _ in order]
        step = 2 if self.chance(0.05) else 1
        expanded = self.random.randrange(rank) if rank and may_overlap and self.chance(0.1) else None
        name = self.name("x")
        requires_grad = self.backward and tensors[0].is_floating_point() and self.chance(0.8)
        for call, values in zip(self.program.calls, tensors, strict=True):
            strides, span = [0] * rank, step
            for dim in reversed(order):
                strides[dim], span = span, span * (max(values.shape[dim], 1) + gaps[dim])
            offset = self.pick(1, 2, 3, 4) if self.chance(0.15) else 0
            x = torch.full((offset + span,), 77).to(values.dtype).as_strided(values.shape, strides, offset)
            x.copy_(values)
            if expanded is not None and x.numel() > 0:
                x = x.narrow(expanded, 0, 1).expand(x.shape)
            call[name] = x.detach().requires_grad_(requires_grad)
        self.values[name] = [call[name] for call in self.program.calls]
        return name

    def data(self, shapes, dtype=None):
        dtype = dtype or self.pick(*_DTYPES)
        low, high = (0, 2) if dtype == torch.bool else (0, 9) if dtype == torch.uint8 else (-8, 9)
        tensors = [torch.randint(low, high, shape, generator=self.numbers).to(dtype) for shape in shapes]
        name = self.add_input(tensors, may_overlap=True)
        # Gradients that add up in 16 bits would depend on the order.
        return self.add(f"{name}.float()") if self.backward and dtype in _HALVES else name

    def indices(self, shapes, limits, negative=False, dtype=torch.int64):
        require(min(limits) > 0)
        return self.add_input(
            [
                torch.randint(-limit * negative, limit, shape, generator=self.numbers, dtype=dtype)
                for shape, limit in zip(shapes, limits, strict=True)
            ],
            may_overlap=True,
        )

    def distinct_indices(self, shapes, dim):
        """Part of a permutation along `dim`, since the winner among equal indices is arbitrary."""
        share = self.pick(0.01, 0.5, 1)
        orders = [torch.rand(shape, generator=self.numbers).argsort(dim) for shape in shapes]
        return self.add_input([x.narrow(dim, 0, math.ceil(x.shape[dim] * share)) for x in orders])

    def operand(self):
        """Mostly the latest value, which makes long chains."""
        return self.usable[-1] if self.chance(0.6) else self.pick(*self.usable)

    def partner(self, name, dtype=None):
        """A value, old or new, that broadcasts to `name`."""

        def fits(other):
            return self.rank(other) <= self.rank(name) and all(
                size in (1, wanted)
                for own, shape in zip(self.shapes(other), self.shapes(name), strict=True)
                for size, wanted in zip(own[::-1], shape[::-1], strict=False)
            )

        old = [x for x in self.usable if x != name and fits(x) and dtype in (None, self.dtype(x))]
        if old and self.chance(0.6):
            return self.pick(*old)
        kept = [self.chance(0.7) for _ in range(self.rank(name))]
        first = self.pick(0, 0, self.random.randint(0, self.rank(name)))
        shapes = [
            [size if keep else 1 for size, keep in zip(shape, kept, strict=True)][first:]
            for shape in self.shapes(name)
        ]
        return self.data(shapes, dtype or (self.dtype(name) if self.chance(0.6) else None))

    def piece_for(self, name, dim):
        """A value that differs from `name` only in the extent of `dim`."""
        extent = self.pick(0, *_SHORT)
        shapes = [[*shape[:dim], extent, *shape[dim + 1 :]] for shape in self.shapes(name)]
        others = [shape[:dim] + shape[dim + 1 :] for shape in shapes]
        old = [
            x
            for x in self.usable
            if self.rank(x) == self.rank(name) and [s[:dim] + s[dim + 1 :] for s in self.shapes(x)] == others
        ]
        return self.pick(*old) if old and self.chance(0.7) else self.data(shapes, self.dtype(name))

    def real(self, name):
        return name if self.dtype(name) in (torch.float32, torch.float64) else f"{name}.float()"

    def slice_of(self, name):
        dim = self.dim(name)
        extent = self.extent(name, dim)
        near = self.pick(1, 1, 2, 3, 4, 8, extent // 2) % max(extent, 1)
        half = f"{name}.shape[{dim}] // 2"
        start = self.pick("", "", near, near, -near, half)
        stop = self.pick("", "", "", -1, -near or "", extent - near, extent + 3, half)
        return f"{name}[{':, ' * dim}{start}:{stop}:{self.pick('', '', '', 2, 3)}]"

    def _try(self, line, results):
        defined = [name for name in self.values if name.startswith("v")]
        program = dataclasses.replace(
            self.program, lines=(*self.program.lines, line), outputs=(*defined, *results)
        )
        try:
            ran = [run(program, program.function(), call) for call in program.calls]
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            raise RefusedError from error
        for values, gradients in ran:
            for x in (*values.values(), *gradients.values()):
                require(x.numel() <= _MOST_ELEMENTS and x.ndim <= 6 and magnitude(x) <= _LARGEST_VALUE)
        return program, {name: [values[name] for values, _ in ran] for name in ran[0][0]}

    def add(self, code, rounds=False, jumps=False):
        """`rounds`: the result is inexact. `jumps`: the op or its gradient needs exact operands."""
        scales = [self.program.error_scales[x] for x in names_in(code) if x in self.program.error_scales]
        require(not (jumps and scales))
        name = self.name("v")
        program, values = self._try(f"{name} = {code}", [name])
        result = values[name][0]
        is_half = result.dtype in _HALVES
        require(not (is_half and self.backward))
        require(result.numel() > 0 or self.chance(0.1))
        if rounds or scales:
            require(result.is_floating_point())
            sizes = [magnitude(x) for other in (name, *names_in(code)) for x in values[other]]
            program.error_scales[name] = max([1, *scales, *sizes])
        self.program, self.values = program, self.values | values
        if not (is_half and name in program.error_scales):
            self.usable.append(name)
        return name

    def update(self, line):
        require(not any(name in self.program.error_scales for name in names_in(line)))
        written = names_in(line) if line.startswith("torch._foreach") else names_in(line)[:1]
        target = [x for name in written for x in self.values[name]]
        inputs = [x for name, tensors in self.values.items() if name.startswith("x") for x in tensors]
        storages = {x.untyped_storage().data_ptr() for x in target}
        # Writes to overlapping elements have no defined result.
        aliases = [x for x in (*target, *inputs) if x.untyped_storage().data_ptr() in storages]
        require(not any(0 in x.stride() for x in aliases))
        self.program, values = self._try(line, [])
        self.values |= values


def _arithmetic(g, a):
    b = g.partner(a)
    g.add(g.pick(f"{a} + {b}", f"{b} - {a}", f"{a} * {b}", f"{a} * 2", f"3 - {a}", f"-{a}"))


def _jump(g, a):
    b = g.partner(a)
    ops = [
        f"{a} > {b}",
        f"{a} == {b}",
        f"torch.maximum({a}, {b})",
        f"torch.where({b} > 0, {a}, {g.partner(a)})",
        f"{a}.masked_fill({b} < 0, 1)",
        f"{a}.relu()",
        f"{a}.abs()",
        f"{a}.clamp(-3, 5)",
        f"{a} % 5",
        f"{a}.detach() // 3",
        f"{a}.long() ^ {b}.int()",
        f"{a}.tril({g.pick(-1, 0, 2)})",
    ]
    g.add(g.pick(*ops), jumps=True)


def _smooth(g, a):
    x = g.real(a)
    ops = [f"({x} / 4).tanh()", f"{x}.sigmoid()", f"F.gelu({x})", f"F.silu({x})", f"({x} * {x} + 1).rsqrt()"]
    g.add(g.pick(*ops), rounds=True)


def _convert(g, a):
    dtype = g.pick(*_DTYPES)
    # Floats out of an integer type's range have no defined conversion.
    g.add(f"{a}.to({dtype})" if dtype.is_floating_point else f"{a}.long().to({dtype})")


def _factory(g, a):
    dim = g.dim(a)
    counting = f"torch.arange({a}.shape[{dim}], device={a}.device).view(-1{', 1' * (g.rank(a) - dim - 1)})"
    g.add(g.pick(f"{a} + {counting} % 7", f"{counting}.expand_as({a})", f"torch.full_like({a}, 1)"))


def _view(g, a):
    dim, rank = g.dim(a), g.rank(a)
    factor = g.pick(2, 2, 3, 4, 8)
    ops = [
        f"{a}.permute({g.random.sample(range(rank), rank)})",
        f"{a}.transpose({dim}, -1)",
        f"{a}.transpose({dim}, -1).contiguous()",
        f"{a}.flatten({dim}, {g.random.randrange(dim, rank)})",
        f"{a}.unflatten({dim}, {g.pick((factor, -1), (-1, factor))})",
        f"{a}.reshape({g.pick(f'-1, {a}.shape[{dim}]', f'{a}.shape[{dim}], -1', f'-1, {factor}')})",
        f"{a}.unsqueeze({dim})",
        f"{a}.unsqueeze({dim}).expand({[-1] * dim + [factor] + [-1] * (rank - dim)})",
        f"{a}.select({dim}, {g.pick(0, 1, -1, -2)})",
        g.pick(f"{a}.diagonal(1, {dim}, -1)", f"{a}.unfold({dim}, 2, 2)"),
        f"{a}.chunk({g.pick(2, 3)}, {dim})[{g.pick(0, 1, -1)}]",
        f"{a}.clone(memory_format=torch.{'channels_last' if rank == 4 else 'contiguous_format'})",
    ]
    g.add(g.pick(*ops))


def _slice(g, a):
    g.add(g.slice_of(a))


def _pad(g, a):
    widths = [g.pick(0, 0, 1, 1, 2, 3, 4, 8, -1, -2) for _ in range(2 * g.pick(1, 1, 2, 3))]
    mode = g.pick(*[f"value={g.pick(0, 1)}"] * 6, "mode='reflect'", "mode='replicate'", "mode='circular'")
    g.add(f"F.pad({a}, {widths if mode.startswith('value') else [abs(x) for x in widths]}, {mode})")


def _cat(g, a):
    dim = g.dim(a)
    if g.chance(0.2):
        g.add(f"torch.stack([{a}, {g.partner(a)}.expand_as({a})], {g.pick(dim, -1)})")
        return
    pieces = [a, *(g.piece_for(a, dim) for _ in range(g.pick(1, 1, 2, 3)))]
    g.add(f"torch.cat([{', '.join(g.random.sample(pieces, len(pieces)))}], {dim})")


def _rearrange(g, a):
    dims = g.dims(a)
    ops = [
        f"{a}.flip({dims})",
        # It is contiguous already when traced and on CUDA, but the CPU's kernel keeps channels last.
        f"{a}.roll({[g.pick(1, -1, 3, 8, -20) for _ in dims]}, {dims}).contiguous()",
        f"{a}.repeat({[g.pick(2, 3) if dim in dims else 1 for dim in range(g.rank(a))]})",
        f"{a}.repeat_interleave(2, {dims[0]})",
    ]
    g.add(g.pick(*ops))


def _gather(g, a):
    dim = g.dim(a)
    limits = [shape[dim] for shape in g.shapes(a)]
    count = g.pick(*_SHORT, *_MEDIUM)
    lists = [[count]] * len(limits)
    kind = g.pick("gather", "computed", "take_along_dim", "index_select", "index", "two", "embedding")
    if kind in ("gather", "take_along_dim"):
        shapes = [[*shape[:dim], g.pick(1, count), *shape[dim + 1 :]] for shape in g.shapes(a)]
        index = g.indices(shapes, limits)
        g.add(f"{a}.gather({dim}, {index})" if kind == "gather" else f"{a}.take_along_dim({index}, {dim})")
    elif kind == "computed":
        b = g.partner(a)
        index = g.add(g.pick(f"{b}.long() % {a}.shape[{dim}]", f"{b}.argmax({dim}, True)"), jumps=True)
        g.add(f"{a}.take_along_dim({index}, {dim})")
    elif kind == "index_select":
        g.add(f"{a}.index_select({dim}, {g.indices(lists, limits, dtype=g.pick(torch.int32, torch.int64))})")
    elif kind == "index":
        g.add(f"{a}[{':, ' * dim}{g.indices(lists, limits, negative=True)}]")
    elif kind == "two":
        last = g.indices([[2, 1]] * len(limits), [shape[-1] for shape in g.shapes(a)], negative=True)
        g.add(f"{a}[{':, ' * dim}{g.indices(lists, limits)}, ..., {last}]")
    else:
        g.add(f"F.embedding({g.indices([[2, count]] * len(limits), [s[0] for s in g.shapes(a)])}, {a})")


def _scatter_call(g, a, suffix):
    """Text that scatters into `a`. A suffix of "_" does so in place."""
    dim = g.dim(a)
    kind = g.pick("scatter", "value", "scatter_add", "index_copy", "index_put")
    if kind in ("scatter", "value", "scatter_add"):
        index = g.distinct_indices(g.shapes(a), dim)
        source = 1 if kind == "value" else f"{g.partner(a, g.dtype(a))}.expand_as({a}).clone()"
        if g.backward and kind != "value":
            source += f".narrow({dim}, 0, {index}.shape[{dim}])"
        return f"{a}.{'scatter' if kind == 'value' else kind}{suffix}({dim}, {index}, {source})"
    index = g.distinct_indices([[shape[dim]] for shape in g.shapes(a)], 0)
    source = f"{g.partner(a, g.dtype(a))}.expand_as({a}).narrow({dim}, 0, {index}.shape[0]).clone()"
    if kind == "index_copy":
        return f"{a}.index_copy{suffix}({dim}, {index}, {source})"
    if suffix:
        return f"{a}[{':, ' * dim}{index}] = {source}"
    return f"{a}.movedim({dim}, 0).index_put(({index},), {source}.movedim({dim}, 0))"


def _scatter(g, a):
    g.add(_scatter_call(g, a, ""))


def _combine(g, a):
    """Indices repeat."""
    dim, x = g.dim(a), g.real(a) if g.dtype(a) in _HALVES else a
    limits = [shape[dim] for shape in g.shapes(a)]
    source = g.add(f"{g.partner(a)}.expand_as({a}).to({x}.dtype).clone()")
    listed = g.indices([[limit] for limit in limits], limits)
    kind = g.pick("index_add", "index_put", "scatter_reduce")
    if kind == "scatter_reduce":
        how = f"{g.pick('sum', 'amax', 'amin')!r}, include_self={g.chance(0.5)}"
        g.add(
            f"{x}.scatter_reduce({dim}, {g.indices(g.shapes(a), limits)}, {source}, {how}).detach()",
            jumps=True,
        )
    elif kind == "index_add":
        g.add(f"{x}.index_add({dim}, {listed}, {source})")
    else:
        g.add(f"torch.ops.aten.index_put({x}, {[None] * dim} + [{listed}], {source}, True)")


def _sort(g, a):
    """Eager's choice among equal values is its own, unless a sort is stable."""
    dim, down = g.dim(a), g.chance(0.5)
    ops = [
        f"{a}.sort(dim={dim}, descending={down}, stable=True)[{g.pick(0, 1)}]",
        f"{a}.argsort(dim={dim}, descending={down}, stable=True)",
        f"{a}.topk({g.pick(1, 2, 3, 20)}, {dim}, {down})[0].detach()",
        f"{a}.kthvalue({g.pick(1, 2, 5)}, {dim}, {down})[0].detach()",
        # Eager's CPU kernel reads garbage along a stride of 0.
        f"{a}.contiguous().median({dim}, {down})[0].detach()",
    ]
    g.add(g.pick(*ops), jumps=True)


def _recode(g, a):
    x = f"{a}.detach().float()"
    kind = g.pick("e4m3fn", "e5m2")
    ops = [f"{x}.clamp(-400, 400).to(torch.float8_{kind}).float()", f"{x}.abs().view(torch.int32) >> 23"]
    g.add(g.pick(*ops), jumps=True)


def _update(g, a):
    a = g.pick(a, a, g.usable[0])
    if g.chance(0.3):
        g.update(_scatter_call(g, a, "_"))
        return
    target = g.add(g.slice_of(a)) if g.chance(0.5) else a
    b = g.partner(target, g.dtype(target))
    if g.chance(0.1):
        g.update(f"torch._foreach_mul_([{target}, {g.data(g.first_shapes(), g.dtype(a))}], 2)")
    # Operands are copied, since eager's result is undefined where they overlap the target.
    ops = [
        f"add_({b}.clone())",
        f"mul_({b}.clone())",
        f"copy_({b}.clone())",
        f"copy_({target}.flip({g.dim(target)}))",
        f"add_({target}.roll(1, {g.dim(target)}))",
        f"sub_({target}.amax({g.dim(target)}, True))",
        f"masked_fill_({b} > 0, 1)",
        "mul_(2)",
        "zero_()",
    ]
    g.update(f"{target}.{g.pick(*ops)}")
    g.usable.append(a)


def _reduce(g, a):
    dims, keep, x = g.dims(a), g.chance(0.5), g.real(a)
    total = f"{x if g.dtype(a) in _HALVES else a}.sum({dims}, {keep})"
    kind = g.pick("sum", "sum", "order", "moment")
    if kind == "sum":
        g.add(total)
    elif kind == "order":
        ops = [
            f"{a}.amax({dims}, {keep})",
            f"{a}.amin({dims}, {keep})",
            f"{a}.argmax({g.pick(dims[0], None)}, {keep})",
            f"{a}.argmin({dims[0]}, {keep})",
            f"{a}.max({dims[0]}, {keep})[0]",
            f"({a} > 7).any({dims}, {keep})",
            f"(({a} > 0) * 2 - 1).prod({dims[0]}, {keep})",
        ]
        g.add(g.pick(*ops), jumps=True)
    else:
        ops = [
            f"{x}.mean({dims}, {keep})",
            f"{x}.var({dims}, correction=0, keepdim={keep})",
            f"{x}.logsumexp({dims}, {keep})",
        ]
        require(all(shape[dim] > 0 for shape in g.shapes(a) for dim in dims))
        g.add(g.pick(*ops), rounds=True)


def _normalize(g, a):
    x, dims = g.real(a), g.dims(a)
    dtype = torch.float64 if g.dtype(a) == torch.float64 else torch.float32
    require(all(0 not in shape for shape in g.shapes(a)))

    def weights(dim):
        return g.data([[shape[dim]] for shape in g.shapes(a)], dtype)

    # A large epsilon keeps rows of equal values well conditioned.
    kind = g.pick("softmax", "center", "layer", "rms", "batch", "group", "both")
    if kind == "softmax":
        g.add(f"{x}.{g.pick('softmax', 'log_softmax')}({g.pick(dims[0], -1)})", rounds=True)
    elif kind == "center":
        g.add(g.pick(f"{x} - {x}.amax({dims}, True)", f"{x} + {x}.sum({dims}, True)"), jumps=True)
    elif kind == "layer":
        g.add(f"F.layer_norm({x}, {a}.shape[-1:], {weights(-1)}, {weights(-1)}, 0.5)", rounds=True)
    elif kind == "rms":
        g.add(f"F.rms_norm({x}, {a}.shape[-1:], {weights(-1)}, 0.5)", rounds=True)
    elif kind == "both":
        g.add(f"{x}.sum({list(range(g.rank(a) - 1))})")
        g.add(f"{x} - {x}.sum(-1, True)")
    else:
        require(g.rank(a) > 1)
        if kind == "batch":
            # For other layouts, the strides of eager's result depend on the device.
            layout = "channels_last" if g.rank(a) == 4 and g.chance(0.5) else "contiguous_format"
            x += f".contiguous(memory_format=torch.{layout})"
            weight, bias = weights(1), weights(1)
            # Eager's backward pass on the CPU misreads a strided weight.
            affine = f"{weight}.contiguous(), {bias}"
            if layout == "channels_last":  # And cuDNN's kernel faults on misaligned ones.
                affine = f"{weight}.clone(), {bias}.clone()"
            g.add(f"F.batch_norm({x}, None, None, {affine}, True, eps=0.5)", rounds=True)
        else:
            # Eager's backward pass on the CPU crashes on a channels-last input that needs no gradient.
            x += "" if g.values[a][0].requires_grad else ".contiguous()"
            g.add(f"F.group_norm({x}, {g.pick(1, 2, 3)}, {weights(1)}, {weights(1)}, 0.5)", rounds=True)


def _library_call(g, a):
    require(g.rank(a) > 0)
    columns = g.pick(*_SHORT)
    weight = g.data([[shape[-1], columns] for shape in g.shapes(a)], torch.float32)
    x = f"{a}.float()"
    g.add(
        g.pick(f"{x} @ {weight}", f"{x} @ {weight}", f"{x}.mT @ {x}", f"{x}.cummax({g.dim(a)})[0].detach()")
    )


def _scan(g, a):
    dim = g.dim(a)
    x = g.real(a) if g.dtype(a) in _HALVES else a
    g.add(g.pick(f"{x}.cumsum({dim})", f"{x}.cumsum(-1)", f"(({a} > 0) * 2 - 1).cumprod({dim})"), jumps=True)


def _pool(g, a):
    taps = g.pick(1, 2, 2, 3, (3, 2))
    window = f"{g.real(a)}, {taps}, {g.pick(1, 2, 3, (1, 2))}, {g.pick(0, 1)}, ceil_mode={g.chance(0.3)}"
    if g.chance(0.5):
        g.add(f"F.max_pool2d({window})", jumps=True)
    else:
        g.add(f"F.avg_pool2d({window}, count_include_pad={g.chance(0.5)})", rounds=True)


_WEIGHTS = {
    _arithmetic: 5,
    _jump: 3,
    _smooth: 1,
    _convert: 1,
    _factory: 1,
    _view: 6,
    _slice: 3,
    _pad: 3,
    _cat: 3,
    _rearrange: 3,
    _gather: 3,
    _scatter: 2,
    _combine: 2,
    _sort: 2,
    _recode: 1,
    _update: 4,
    _reduce: 3,
    _normalize: 4,
    _scan: 2,
    _pool: 1,
    _library_call: 1,
}


def extend(g, ops=_WEIGHTS, lengths=(4, 14)):
    """Adds lines until the program has a length drawn from that range."""
    # Each program favours a few kinds of op, which then meet each other often.
    weights = [weight * g.pick(0.2, 1, 1, 4) for weight in ops.values()]
    length = g.random.randint(*lengths)
    for _ in range(200):
        if len(g.program.lines) >= length:
            break
        try:
            g.random.choices(list(ops), weights)[0](g, g.operand())
        except RefusedError:
            continue


def finish(g):
    used = {name for line in g.program.lines for name in names_in(line.split(" = ", 1)[-1])}
    outputs = [name for name in g.values if name.startswith("v") and (name not in used or g.chance(0.1))]
    return without_dead_lines(dataclasses.replace(g.program, outputs=tuple(outputs)))


def generate(seed):
    g = Generator(seed)
    while not g.usable:
        g = Generator(g.random.getrandbits(32))
        try:
            first = g.data(g.first_shapes())
        except RefusedError:
            continue
        g.usable = [first]
    extend(g)
    return finish(g)

"""A generated program: its text, its inputs, how it is compared with eager, and how it is made smaller."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

from support import DEVICE, reporting


def names_in(code):
    return list(dict.fromkeys(re.findall(r"\b[xv]\d+\b", code)))


@dataclass(frozen=True)
class Program:
    """Inputs are named x0, x1, ... and values v0, v1, ... Each line defines a value or updates one."""

    lines: tuple[str, ...]
    outputs: tuple[str, ...]
    calls: tuple[dict[str, torch.Tensor], ...]  # The inputs of each call, which may share memory.
    dynamic: bool
    # For each value that is not exact, the largest magnitude on the way to it, which scales its error.
    error_scales: dict[str, float]
    options: dict[str, object]

    @property
    def parameters(self):
        return [name for name in names_in(" ".join(self.lines + self.outputs)) if name.startswith("x")]

    @property
    def source(self):
        body = [*self.lines, f"return [{', '.join(self.outputs)}]"]
        return "\n    ".join([f"def program({', '.join(self.parameters)}):", *body])

    def function(self):
        scope = {"torch": torch, "F": F, "__name__": __name__}
        exec(self.source, scope)
        return scope["program"]

    def __str__(self):
        text = [self.source, f"options: {self.options}, dynamic: {self.dynamic}"]
        for number, call in enumerate(self.calls):
            for name in self.parameters:
                x = call[name]
                layout = f"{list(x.shape)} strides {list(x.stride())} offset {x.storage_offset()}"
                for other in _aliases(call, name)[:1]:
                    layout += f" {'is' if call[other] is x else 'in the storage of'} {other}" * (
                        other != name
                    )
                text.append(f"call {number}: {name} {x.dtype} {layout}{' grad' * x.requires_grad}")
        return "\n".join(text)


def run(program, function, call, device="cpu"):
    """Returns the outputs and then the inputs by name, and the inputs' gradients."""
    inputs = copies({name: call[name] for name in program.parameters}, device)
    # Before the call: an input that gains a history in it is an intermediate value, which compiling hides.
    leaves = {name: x for name, x in inputs.items() if x.requires_grad}
    outputs = function(*inputs.values())
    roots = [y for y in outputs if y.requires_grad]
    gradients = {}
    if roots and leaves:
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randint(-2, 3, y.shape, generator=generator).to(y) for y in roots]
        found = torch.autograd.grad(roots, list(leaves.values()), seeds, materialize_grads=True)
        gradients = dict(zip(leaves, found, strict=True))
    return dict(zip(program.outputs, outputs, strict=True)) | inputs, gradients


def copies(tensors, device, float32=torch.float32):
    """With the same layouts and the same sharing of storages and tensors. `float32` replaces that type."""
    storages, made = {}, {}
    for name, x in tensors.items():
        storage = x.untyped_storage()
        if storage not in storages:
            dtype = float32 if x.dtype == torch.float32 else x.dtype
            storages[storage] = x.new_empty(0).set_(storage).to(device, dtype, copy=True)
        view = storages[storage].as_strided(x.shape, x.stride(), x.storage_offset())
        is_shared = len(_aliases(tensors, name)) > 1
        made[x] = (view if is_shared else view.detach()).requires_grad_(x.requires_grad)
    return {name: made[x] for name, x in tensors.items()}


def magnitude(x):
    return x.detach().double().abs().max().item() if x.numel() > 0 else 0.0


def _run_in_float64(program, call, device):
    lines = (x.replace(".float()", ".double()").replace("float32", "float64") for x in program.lines)
    wide = dataclasses.replace(program, lines=tuple(lines))
    return run(wide, wide.function(), copies(call, device, torch.float64), device)


def _assert_close(name, got, wanted, error_scale, exact):
    """An inexact value may be far from eager's only by being nearer to `exact()`, which is in float64."""
    rtol = atol = 0
    if error_scale is not None:
        # A result in 16 bits may round the other way.
        rtol, atol = max(2 * torch.finfo(wanted.dtype).eps, 1e-5), 1e-5 * error_scale
    try:
        torch.testing.assert_close(got, wanted, rtol=rtol, atol=atol, msg=lambda text: f"{name}: {text}")
    except AssertionError:
        if error_scale is None or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise
        if not magnitude(got - (truth := exact())) <= magnitude(wanted - truth):
            raise


def _significant_strides(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel() > 0]


def _aliases(values, name):
    addresses = {other: x.untyped_storage().data_ptr() for other, x in values.items() if x.numel() > 0}
    return [other for other, address in addresses.items() if address == addresses.get(name)]


def _layout_differences(got, wanted):
    for name in wanted:
        if _significant_strides(got[name]) != _significant_strides(wanted[name]):
            yield f"{name} has strides {got[name].stride()}, not {wanted[name].stride()}"
        if _aliases(got, name) != _aliases(wanted, name):
            yield f"{name} aliases {_aliases(got, name)}, not {_aliases(wanted, name)}"


class LayoutError(Exception):
    """Every value and gradient is eager's, but not all strides or aliases are."""


def _device_of(program):
    return "cpu" if program.options.get("target") == "emulator" else DEVICE


def has_mistraced_strides(program):
    """Whether PyTorch traces other strides for an output than its own kernels give."""
    for call in program.calls:
        inputs = copies({name: call[name] for name in program.parameters}, _device_of(program)).values()
        with FakeTensorMode() as mode:
            traced = program.function()(*map(mode.from_tensor, inputs))
        real = program.function()(*inputs)
        if list(map(_significant_strides, traced)) != list(map(_significant_strides, real)):
            return True
    return False


def assert_matches_eager(program, backend="nvfuser"):
    """In values, strides, updated inputs, aliasing and gradients. Returns the report of what ran."""
    torch._dynamo.reset()
    device = _device_of(program)
    options = program.options if backend == "nvfuser" else None
    layout_differences = []
    compiled = torch.compile(
        program.function(), backend=backend, options=options, dynamic=program.dynamic, fullgraph=True
    )
    # Sizes that are equal by chance would share a symbol, and the next call would be traced anew.
    with (
        torch.fx.experimental._config.patch(use_duck_shape=False),
        reporting() as report,
    ):
        for call in program.calls:
            wanted, wanted_gradients = run(program, program.function(), call, device)
            got, gradients = run(program, compiled, call, device)

            def exact(part, name, call=call):
                return lambda: _run_in_float64(program, call, device)[part][name]

            for name in wanted:
                _assert_close(name, got[name], wanted[name], program.error_scales.get(name), exact(0, name))
            layout_differences += _layout_differences(got, wanted)
            for name, gradient in wanted_gradients.items():
                scale = max([1, magnitude(gradient), *program.error_scales.values()])
                _assert_close(f"the gradient of {name}", gradients[name], gradient, scale, exact(1, name))
    if layout_differences:
        raise LayoutError("; ".join(layout_differences))
    return report


def failure_of(program, backend="nvfuser"):
    try:
        assert_matches_eager(program, backend)
    except Exception as error:
        return error
    return None


def without_dead_lines(program):
    live, lines = set(program.outputs), []
    for line in reversed(program.lines):
        if " = " not in line or "] = " in line or names_in(line)[0] in live:
            lines.append(line)
            live.update(names_in(line))
    return dataclasses.replace(program, lines=tuple(reversed(lines)))


def _smaller_programs(program):
    def changed(**fields):
        return without_dead_lines(dataclasses.replace(program, **fields))

    defined = [line.split(" = ")[0] for line in program.lines if re.match(r"v\d+ = ", line)]
    for name in defined:
        if program.outputs != (name,):
            yield changed(outputs=(name,))
    for name in program.outputs:
        yield changed(outputs=tuple(other for other in program.outputs if other != name))
    for position, line in enumerate(program.lines):
        others = program.lines[:position] + program.lines[position + 1 :]
        name = names_in(line)[0]
        if not line.startswith(f"{name} = "):
            yield changed(lines=others)
        elif name not in program.outputs:
            # The value becomes an input.
            prefix = dataclasses.replace(program, lines=program.lines[: position + 1], outputs=(name,))
            fresh = f"x{1000 + int(name[1:])}"
            calls = [c | {fresh: run(prefix, prefix.function(), c)[0][name]} for c in program.calls]
            yield changed(lines=tuple(re.sub(rf"\b{name}\b", fresh, x) for x in others), calls=tuple(calls))


def shrink(program, failure):
    """Removes outputs and lines for as long as the program fails in the same way, and only for us."""
    for smaller in _smaller_programs(program):
        if (len(smaller.lines), len(smaller.outputs)) >= (len(program.lines), len(program.outputs)):
            continue
        with contextlib.suppress(RuntimeError):  # Eager refuses it.
            run(smaller, smaller.function(), smaller.calls[0])
            error = failure_of(smaller)
            if type(error) is type(failure) and failure_of(smaller, "aot_eager") is None:
                return shrink(smaller, error)
    return program, failure

"""The options of ``torch.compile(..., options={...})``, and their defaults from the environment."""

import functools
import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {"autotune": True},
    "max-autotune-no-cudagraphs": {"autotune": True, "cuda_graphs": False},
}

# Those of Inductor's options that have a meaning here, and what each of their values sets.
_FROM_INDUCTOR: dict[str, dict[bool, dict[str, Any]]] = {
    "max_autotune": {False: {"autotune": False}, True: {"autotune": True}},
    "triton.cudagraphs": {False: {"cuda_graphs": False}, True: {"cuda_graphs": True}},
    "epilogue_fusion": {False: {"generate_products": False}, True: {}},
    "fallback_random": {False: {"fallback_random": False}, True: {"fallback_random": True}},
}

_BOOLEAN_WORDS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


@dataclass(frozen=True)
class Options:
    """Each lists its valid values, the default first. Once tensors are at hand, `target` is never "auto"."""

    target: str = field(metadata={"valid": ("auto", "cuda", "emulator", "aten")})
    cuda_graphs: str | bool = field(metadata={"valid": ("auto", True, False)})
    fuse_resize_with_index: bool = field(metadata={"valid": (True, False)})
    generate_products: str | bool = field(metadata={"valid": ("auto", True, False)})
    autotune: bool = field(metadata={"valid": (False, True)})
    fallback_random: bool = field(metadata={"valid": (False, True)})
    strict: bool = field(metadata={"valid": (False, True)})
    # For tests: the emulator describes a GPU so small that small tensors reach every schedule.
    _tiny_device: bool = field(metadata={"valid": (False, True)})
    # For tests: without Hopper's products, kernels take the instructions that other GPUs have.
    _warpgroups: bool = field(metadata={"valid": (True, False)})


_CHOICES = {option.name: option.metadata["valid"] for option in fields(Options)}


def _checked(value: object, choices: Collection[str | bool], given_as: str) -> Any:
    if not isinstance(value, str | bool) or value not in choices:
        raise ValueError(f"{given_as} is {value!r}; the valid values are {', '.join(map(repr, choices))}")
    return value


def _default(name: str) -> Any:
    variable = f"NVFUSER_{name.upper()}"
    text = os.environ.get(variable, "").strip().lower()
    if not text:
        return _CHOICES[name][0]
    return _checked(_BOOLEAN_WORDS.get(text, text), _CHOICES[name], variable)


@functools.cache
def _inductors_names() -> frozenset[str]:
    from torch._inductor import list_options

    return frozenset(list_options())


@functools.cache  # Each graph of a model brings the same options.
def _say_ignored(names: tuple[str, ...]) -> None:
    logging.getLogger(__package__).warning("nvfuser ignores these options of Inductor: %s", ", ".join(names))


def _in_own_terms(options: Mapping[str, Any]) -> dict[str, Any]:
    """Checks them too. An option under our own name wins over what one of Inductor's implies."""
    own, implied, ignored = {}, {}, []
    for name, value in options.items():
        inductors = str(name).replace("-", "_")  # It takes either spelling.
        if name in _CHOICES:
            own[name] = _checked(value, _CHOICES[name], f"the option {name}")
        elif meanings := _FROM_INDUCTOR.get(inductors):
            implied.update(meanings[_checked(value, meanings, f"the option {name}")])
        elif inductors in _inductors_names():
            ignored.append(name)
        else:
            valid = ", ".join(option for option in _CHOICES if not option.startswith("_"))
            raise ValueError(f"unknown option {name!r}, here and in Inductor; the valid options are {valid}")
    if ignored:
        _say_ignored(tuple(sorted(ignored)))
    return implied | own


def resolve_options(mode: str | None = None, options: Mapping[str, Any] | None = None) -> Options:
    if mode is not None and mode not in _MODES:
        raise ValueError(f"unknown mode {mode!r}; the valid modes are {', '.join(_MODES)}")
    given = _MODES[mode or "default"] | _in_own_terms(options or {})
    return Options(**given, **{name: _default(name) for name in _CHOICES if name not in given})


def options_still_valid(saved: Mapping[str, Any]) -> Options:
    """From those of another release. What this one does not know gets its default."""
    return resolve_options(None, {name: x for name, x in saved.items() if x in _CHOICES.get(name, ())})

"""Lets scaled_dot_product_attention reach its fastest kernel.

Models that are traced build masks and repeat heads where in eager they would not. Dynamo's graph shows what a
call could do without. Whether that helps depends on autocast and on the kernels allowed at that point of the
program, so it is decided while AOTAutograd traces the call, which is when PyTorch picks the kernel.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.backends import cuda
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false, has_free_symbols, statically_known_true
from torch.nn.attention import SDPBackend

from .editing import arguments_of, example_of, redirect, reshaped_in_place, storages_of
from .few_queries import generated_attention, has_few_queries
from .layouts import ANY_LAYOUT, keep_layout, last_in_any_layout
from .mask_patterns import Pattern, pattern_of
from .tiled_attention import autograd_allows, has_small_windows, sparse_attention, tiled_attention

_ATTENTION = torch.nn.functional.scaled_dot_product_attention
_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_HARMLESS = (*ANY_LAYOUT, "expand", "view", "unsqueeze", operator.getitem, _ATTENTION)
_UNFUSED = (SDPBackend.MATH, SDPBackend.ERROR)

_Call = dict[str, Any]


def _as_autocast(x: Any) -> Any:
    is_eligible = isinstance(x, Tensor) and x.is_floating_point() and x.dtype != torch.float64
    if is_eligible and torch.is_autocast_enabled(x.device.type):
        return x.to(torch.get_autocast_dtype(x.device.type))
    return x


def _kernel_for(call: _Call) -> SDPBackend:
    """Asks the device's own chooser, as attention does. For fake tensors the dispatcher always says MATH."""
    device = torch.DispatchKeySet(getattr(torch.DispatchKey, call["query"].device.type.upper()))
    order, has_math = torch._C._get_sdp_priority_order(), cuda.math_sdp_enabled()
    try:
        if not has_math:  # Without a last resort, the chooser prints why each kernel refuses.
            torch._C._set_sdp_priority_order(sorted(order, key=lambda each: each == SDPBackend.MATH.value))
            cuda.enable_math_sdp(True)
        kernel = SDPBackend(torch.ops.aten._fused_sdp_choice.default.redispatch(device, **call))
    except RuntimeError:
        return SDPBackend.ERROR
    finally:
        if not has_math:
            torch._C._set_sdp_priority_order(order)
            cuda.enable_math_sdp(False)
    return kernel if has_math or kernel != SDPBackend.MATH else SDPBackend.ERROR


def _unless_slower(changed: _Call, call: _Call) -> _Call:
    """The math kernel stores every score, and may be switched off."""
    kernel = _kernel_for(changed)
    return changed if kernel not in _UNFUSED or kernel == SDPBackend.MATH == _kernel_for(call) else call


def _with_dense_rows(mask: Tensor) -> Tensor:
    """Fused kernels need a last stride of 1. The other expanded dimensions stay free."""
    index = [
        slice(0, 1) if statically_known_true(stride == 0) else slice(None) for stride in mask.stride()[:-1]
    ]
    return mask[tuple(index)].contiguous().expand(mask.shape)


def _free_to_update(generated: Tensor, call: _Call) -> Tensor:
    """A generated kernel saves its result for the backward pass, which the math kernel does not."""
    return (
        generated.clone() if generated.requires_grad and _kernel_for(call) == SDPBackend.MATH else generated
    )


def _attend(pattern: Pattern | None, unrepeated: dict[str, Tensor], generates: bool, **given: Any) -> Tensor:
    """`pattern` is that of the mask, if it may be changed."""
    # Kernels that scale after they mask, or after they find a row's maximum, assume a positive scale.
    if given.get("scale") is not None and not guard_or_false(given["scale"] > 0):
        return _ATTENTION(**given)
    call = {name: _as_autocast(x) for name, x in given.items()}
    mask: Any = call.get("attn_mask")
    shared = {name: _as_autocast(x.squeeze(2)) for name, x in unrepeated.items()}
    grouped = call | shared | {"enable_gqa": True} if shared else call
    if generates and (generated := generated_attention(grouped)) is not None:
        return generated
    blind_rows = None
    if pattern in ("open", "causal") and mask.dtype in (torch.bool, call["query"].dtype):
        call = _unless_slower(call | {"attn_mask": None, "is_causal": pattern == "causal"}, call)
    elif pattern == "sparse" and generates and (generated := sparse_attention(grouped)) is not None:
        return _free_to_update(generated, call)
    elif pattern and mask.dtype == torch.bool and not statically_known_true(mask.stride(-1) == 1):
        dense = call | {"attn_mask": _with_dense_rows(mask)}
        if _kernel_for(call) in _UNFUSED and _kernel_for(dense) not in _UNFUSED:
            # A query that sees no key gets zeros from the math kernel, but not from cuDNN's.
            call, blind_rows = dense, ~mask.any(-1, keepdim=True)
    if shared:
        call = _unless_slower(call | shared | {"enable_gqa": True}, call)
    result = tiled_attention(call, _kernel_for(call) == SDPBackend.MATH) if generates else None
    result = _ATTENTION(**call) if result is None else _free_to_update(result, call)
    return result if blind_rows is None else result.masked_fill(blind_rows, 0)


def _mask_pattern(module: GraphModule, given: _Call, known: dict[Any, Pattern]) -> Pattern | None:
    mask = given.get("attn_mask")
    if mask is None or given.get("is_causal", False) is not False:
        return None
    scores = *example_of(given["query"]).shape[:-1], example_of(given["key"]).shape[-2]
    sizes = zip(reversed(example_of(mask).shape), reversed(scores), strict=False)
    if not 2 <= example_of(mask).ndim <= len(scores) or not all(
        guard_or_false(own == 1) or guard_or_false(own == wanted) for own, wanted in sizes
    ):
        return None
    known_as = mask, str(scores[-2:])
    if known_as not in known:
        known[known_as] = pattern_of(module, mask, *scores[-2:])
    return known[known_as]


def _before_repeating(heads: Node, call: Node) -> Node | None:
    """For `x.expand(batch, groups, times, length, width).reshape(batch, -1, length, width)`, `x`."""
    if heads.target != "reshape" or not isinstance(heads.args[0], Node) or len(heads.users) > 1:
        return None
    expand = heads.args[0]
    if expand.target != "expand" or not isinstance(expand.args[0], Node):
        return None
    source, spread, merged = example_of(expand.args[0]), example_of(expand), example_of(heads)
    if spread.ndim != 5 or has_free_symbols((spread, merged)):
        return None
    batch, groups, times, length, width = spread.shape
    node = expand.next
    while node is not call and node.target in _HARMLESS:
        node = node.next  # Anything else might change the source, or whether its gradient is recorded.
    repeats = source.shape == (batch, groups, 1, length, width)
    fits = node is call and repeats and merged.shape == (batch, groups * times, length, width)
    return expand.args[0] if fits else None


def _unrepeated(call: Node, given: _Call) -> dict[str, Node]:
    keys, values = (_before_repeating(given[name], call) for name in ("key", "value"))
    query = example_of(given["query"])
    if keys is None or values is None or query.ndim != 4 or has_free_symbols(query):
        return {}
    heads = {example_of(given[name]).shape[1] for name in ("query", "key", "value")}
    fits = len(heads) == 1 and example_of(keys).shape[1] == example_of(values).shape[1]
    return {"key": keys, "value": values} if fits else {}


def _may_be_generated(call: Node, given: _Call) -> bool:
    example = {name: example_of(x) for name, x in given.items()}
    query, key = example["query"], example["key"]
    return (
        (has_few_queries(query) and not example_of(call).requires_grad)
        or has_small_windows(query, key)
        or (
            query.element_size() == 2
            and not has_free_symbols((query, key))
            and _kernel_for(example) == SDPBackend.MATH
        )
    )


def simplify_attention(module: GraphModule, eager_draws: bool = False, generates: bool = False) -> None:
    """With `eager_draws`, calls with dropout keep their kernel, since each draws in its own way."""
    known: dict[Any, Pattern] = {}
    changes = []
    reshaped = reshaped_in_place(module.graph)
    for call in module.graph.find_nodes(op="call_function", target=_ATTENTION):
        given = arguments_of(call, _PARAMETERS)
        examples = map(example_of, call.all_input_nodes)
        if (
            all(isinstance(x, FakeTensor | torch.SymInt | torch.SymFloat | torch.SymBool) for x in examples)
            and example_of(call).device.type in ("cpu", "cuda")
            and not any(reshaped & storages_of(x) for x in (*call.all_input_nodes, last_in_any_layout(call)))
            and not (eager_draws and given.get("dropout_p"))
        ):
            pattern = _mask_pattern(module, given, known)
            may_generate = (
                generates
                and (pattern == "sparse" or _may_be_generated(call, given))
                and autograd_allows(call, call.all_input_nodes)
            )
            savings = pattern, _unrepeated(call, given), may_generate
            changes.append((call, savings, given))
    for call, savings, given in reversed(changes):  # A later call may name an earlier one's result.
        if any(savings):
            keep_layout(call)
            redirect(call, _attend, savings, given)
    if changes:
        module.recompile()

"""Calls AOTAutograd as Dynamo's `aot_autograd` does. That imports much of Inductor, only for a log."""

from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo import disable
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch.aot_autograd import aot_module_simplified

from .._running.program import Compiled


def through_aot_autograd(
    module: Any, example_inputs: Sequence[Any], bw_compiler: Callable[..., Compiled], **settings: Any
) -> Compiled:
    """`settings` are those of `aot_module_simplified`."""

    # Dynamo keeps out of what a back end returns, but a backward pass may start in a frame that it watches.
    @disable
    def compile_backward(*args: Any) -> Any:
        return disable(bw_compiler(*args))

    def compile_flat(flat_module: Any, inputs: Sequence[Any]) -> Compiled:
        counters["aot_autograd"]["total"] += 1  # DDP tells by this that a piece needs a first, fake call.
        compiled = aot_module_simplified(flat_module, inputs, bw_compiler=compile_backward, **settings)
        counters["aot_autograd"]["ok"] += 1
        return compiled

    if any(isinstance(x, list | tuple | dict) for x in example_inputs):  # As compiled autograd's are.
        return flatten_graph_inputs(module, example_inputs, compile_flat)
    return compile_flat(module, example_inputs)

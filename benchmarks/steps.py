"""Wall time, cold first call and peak memory of steps as users write them, by the method of models.py.

    python steps.py --backends inductor,inductor:reduce-overhead,nvfuser --jobs 12

The first result counts as right within 5% of eager's, in norm, which catches only gross faults.
"""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from common import compile_with, relative_error
from models import DEVICE, main


class StepWorkload:
    """One case under one back end. Weights and inputs depend on the seed alone."""

    def __init__(self, case, backend: str) -> None:
        self.case, self.backend, self.wrapping_s = case, backend, 0.0
        self.first_result: Tensor | None = None
        torch.manual_seed(0)
        self.run = case.build(self.wrap, DEVICE)

    def wrap(self, program: Callable) -> Callable:
        begin = time.perf_counter()
        compiled = compile_with(program, self.backend)
        self.wrapping_s += time.perf_counter() - begin
        return compiled

    def step(self) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        result = self.run()
        if self.first_result is None:
            self.first_result = result.detach().clone()
        return result

    def is_right(self) -> bool:
        eager = StepWorkload(self.case, "eager").step().detach().float()
        return relative_error(self.first_result, eager) < 0.05


if __name__ == "__main__":
    main(StepWorkload, "step_cases", __doc__)

"""PyTorch's OpInfo database, without the package that only its own test classes need."""

import importlib.util
import sys
import types
import unittest

if importlib.util.find_spec("expecttest") is None:
    sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)

from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core

_BATCH_NORMS = """
    native_batch_norm _native_batch_norm_legit _batch_norm_with_update nn.functional.batch_norm
    nn.functional.instance_norm
"""
# Cases that pass under aot_eager and may fail here, with the reason.
EXCEPTIONS = {
    "__rmod__-int64": "A sample divides by zero, which is undefined on CUDA, and gets another value than eager's",
    **dict.fromkeys(
        ["index_fill-float32", "index_fill-bfloat16"],
        "The gradient of a tensor `value` raises an error: PyTorch traces its `_unique` as one element long",
    ),
    **dict.fromkeys(
        [f"{name}-bfloat16" for name in _BATCH_NORMS.split()],
        "Where the gradient cancels, rounding the saved statistics to bfloat16 leaves errors up to 0.02",
    ),
    **dict.fromkeys(
        ["nn.functional.normalize-bfloat16", "masked.log_softmax-bfloat16", "masked.softmin-bfloat16"],
        "A few gradient elements round another way. The largest error against float64 is the same as eager's",
    ),
}

__all__ = ["EXCEPTIONS", "core", "op_db"]

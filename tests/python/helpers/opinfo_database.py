"""PyTorch's OpInfo database, without the package that only its own test classes need."""

import importlib.util
import sys
import types
import unittest

if importlib.util.find_spec("expecttest") is None:
    sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)

from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core

from support import DEVICE


def _in_bfloat16(names):
    return [f"{name}-bfloat16" for name in names.split()]


# Cases that pass under aot_eager and may fail here, with the reason.
EXCEPTIONS = dict.fromkeys(
    ["index_fill-float32", "index_fill-bfloat16"],
    "The gradient of a tensor `value` raises an error: PyTorch traces its `_unique` as one element long",
)
if DEVICE == "cuda":
    EXCEPTIONS["__rmod__-int64"] = "A sample divides by zero, which is undefined. The value is not eager's"
else:
    EXCEPTIONS |= dict.fromkeys(
        _in_bfloat16("_batch_norm_with_update _native_batch_norm_legit native_batch_norm"),
        "On the CPU, PyTorch's decomposition saves its statistics in bfloat16, and the gradient cancels",
    )

# Cases that may fail, but only with a RoundingError.
ROUNDED_DIFFERENTLY = _in_bfloat16("""
    cummax logsumexp masked.log_softmax masked.logsumexp masked.softmax masked.softmin
    nn.functional.batch_norm nn.functional.group_norm nn.functional.instance_norm nn.functional.normalize
    nn.functional.softmin softmax tanh
""")

__all__ = ["EXCEPTIONS", "ROUNDED_DIFFERENTLY", "core", "op_db"]

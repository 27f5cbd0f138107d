"""Rewrites of FX graphs that must come before the fusion IR, each at the stage that it needs."""

from .attention import simplify_attention
from .identities import remove_identities
from .input_aliases import view_updated_inputs
from .interpolation import replace_interpolations
from .matmul_padding import pad_matmuls
from .relu_masks import recompute_relu_masks
from .saved_inputs import copy_saved_inputs, updated_inputs
from .untraceable_updates import untraceable_update

__all__ = [
    "copy_saved_inputs",
    "pad_matmuls",
    "recompute_relu_masks",
    "remove_identities",
    "replace_interpolations",
    "simplify_attention",
    "untraceable_update",
    "updated_inputs",
    "view_updated_inputs",
]

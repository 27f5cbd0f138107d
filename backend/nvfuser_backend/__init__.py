"""A fusion compiler for NVIDIA GPUs: ``torch.compile(model, backend="nvfuser")``."""

from ._definition.fusion_definition import FusionDefinition, compute_tensor_descriptor
from ._explain.collect import explain
from ._explain.report import Report
from ._explain.segments import Launch, Segment
from ._running.session import stats

__all__ = ["FusionDefinition", "Launch", "Report", "Segment", "compute_tensor_descriptor", "explain", "stats"]

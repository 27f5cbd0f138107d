"""The ATen ops that have generated kernels, each as calls of the IR's builders."""

# They register themselves.
from . import (  # noqa: F401
    attention,
    bags,
    cat,
    elementwise,
    factories,
    indexing,
    movement,
    ragged,
    reductions,
    scatters,
    sorting,
)

"""Pads large matrix products whose rows miss the 16 bytes that tensor cores load at a time.

The pads and the slice of the result are generated, so they fuse with what comes before and after.
"""

from typing import cast

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .editing import add_call

aten = torch.ops.aten

_ALIGNED_ELEMENTS = 8
# A product with misaligned rows takes at least this much longer for each multiplication, in the time
# that moving one element takes.
_LOSS_PER_MULTIPLICATION = 1 / 200
_FEWEST_MULTIPLICATIONS = 2**28


def _value(node: Node) -> Tensor:
    value: Tensor = node.meta["val"]
    return value


def _shortfall(size: int | torch.SymInt) -> int:
    return -size % _ALIGNED_ELEMENTS if isinstance(size, int) else 0


def _is_column_major(matrix: Tensor) -> bool:
    return isinstance(matrix.stride(0), int) and matrix.stride(0) == 1


def _widths(a: Tensor, b: Tensor) -> tuple[int, int, int]:
    """What to add to m, k and n: only sizes that some operand is contiguous along matter."""
    (m, k), n = a.shape, b.shape[1]
    along_k = not _is_column_major(a) or _is_column_major(b)
    return _shortfall(m) if _is_column_major(a) else 0, _shortfall(k) if along_k else 0, _shortfall(n)


def _pays(a: Tensor, b: Tensor, widths: tuple[int, int, int]) -> bool:
    m, k, n = (x if isinstance(x, int) else x.node.hint or 0 for x in (*a.shape, b.shape[1]))
    pad_m, pad_k, pad_n = widths
    copied = m * k * bool(pad_m or pad_k) + k * n * bool(pad_k or pad_n) + m * n * bool(pad_m or pad_n)
    return m * k * n >= _FEWEST_MULTIPLICATIONS and 0 < 2 * copied < m * k * n * _LOSS_PER_MULTIPLICATION


class _Padder:
    def __init__(self, module: GraphModule) -> None:
        self._graph = module.graph
        self._padded: dict[tuple[Node, int, int], Node] = {}

    def _transposed(self, matrix: Node) -> Node:
        """Without a new node where it undoes one, so that a matrix and its transpose share their pad."""
        return (
            matrix.all_input_nodes[0] if matrix.target is aten.t.default else add_call(aten.t.default, matrix)
        )

    def _pad(self, matrix: Node, rows: int, columns: int) -> Node:
        if rows == 0 and columns == 0:
            return matrix
        if _is_column_major(_value(matrix)) and _value(matrix).stride(1) != 1:
            return add_call(aten.t.default, self._pad(self._transposed(matrix), columns, rows))
        if (matrix, rows, columns) not in self._padded:
            self._padded[matrix, rows, columns] = add_call(
                aten.constant_pad_nd.default, matrix, [0, columns, 0, rows]
            )
            if rows == 0:
                self._sum_padded_columns(matrix, self._padded[matrix, rows, columns], columns)
        return self._padded[matrix, rows, columns]

    def _sum_padded_columns(self, matrix: Node, padded: Node, columns: int) -> None:
        """A bias gradient then comes from the kernel that pads, and the unpadded matrix is never stored."""
        for total in list(matrix.users):
            if total.target is aten.sum.dim_IntList and total.args[1] == [0] and total > padded:
                wider = add_call(total.target, padded, *total.args[1:], **total.kwargs)
                total.replace_all_uses_with(
                    add_call(
                        aten.clone.default,
                        add_call(aten.slice.Tensor, wider, -1, 0, -columns),
                        memory_format=torch.contiguous_format,
                    )
                )
                self._graph.erase_node(total)

    def rewrite(self, product: Node) -> None:
        *bias, a, b = cast(tuple[Node, ...], product.args)
        result = _value(product)
        widths = pad_m, pad_k, pad_n = _widths(_value(a), _value(b))
        plain_bias = all(
            isinstance(x, Node)
            and _value(x).ndim == 1
            and statically_known_true(_value(x).numel() == result.shape[1])
            for x in bias
        )
        if result.dtype not in (torch.float16, torch.bfloat16) or product.kwargs or not plain_bias:
            return
        if not _pays(_value(a), _value(b), widths):
            return
        with self._graph.inserting_before(product):
            bias = [add_call(aten.constant_pad_nd.default, x, [0, pad_n]) if pad_n else x for x in bias]
            padded = add_call(product.target, *bias, self._pad(a, pad_m, pad_k), self._pad(b, pad_k, pad_n))
            for dim, width in enumerate((pad_m, pad_n)):
                padded = add_call(aten.slice.Tensor, padded, dim, 0, -width) if width else padded
            if pad_m or pad_n:
                padded = add_call(aten.clone.default, padded, memory_format=torch.contiguous_format)
        product.replace_all_uses_with(padded)
        self._graph.erase_node(product)


def pad_matmuls(module: GraphModule) -> None:
    padder = _Padder(module)
    for node in list(module.graph.nodes):
        if node.target in (aten.mm.default, aten.addmm.default):
            padder.rewrite(node)

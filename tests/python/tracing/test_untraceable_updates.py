"""Updates that AOTAutograd would trace to wrong values run in eager, and their harmless neighbours fuse."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from support import DEVICE, check, compiled, leaf, quarters


@torch.library.custom_op("untraceable_updates::double", mutates_args=["target"])
def double(factor: int, target: torch.Tensor) -> None:
    target.mul_(factor)


def add_in_place(view):
    view += 1


def assign(view):
    view[..., 0] = 1


VIEWS = {
    "unfold": lambda x: x.unfold(1, 2, 3),
    "expand": lambda x: x.expand(3, -1, -1)[1],
    "expand_as": lambda x: x.expand_as(x),
    "broadcast_to": lambda x: torch.broadcast_to(x, (1, *x.shape)),
    "broadcast_tensors": lambda x: torch.broadcast_tensors(x, x[None])[0],
    "meshgrid": lambda x: torch.meshgrid(x[0], x[1], indexing="ij")[0][:, 0],
}
UPDATES = {
    "method": lambda view: view.fill_(0.25),
    "operator": add_in_place,
    "item": assign,
    "out": lambda view: torch.neg(view[1, 1], out=view[0, 0]),
    "inplace": lambda view: F.relu(view, inplace=True),
    "foreach": lambda view: torch._foreach_mul_([view], 2),
    "overload": lambda view: torch.ops.aten.mul_.Scalar(view, 2),
    "custom": lambda view: double(2, view),
    "second": lambda view: view.chunk(2)[1].detach().neg_(),
}


def with_infinity():
    x = quarters(4, 7)
    x[0, 0] = torch.inf
    return x


def warnings_in(caplog):
    return [record.message for record in caplog.records if record.name == "nvfuser_backend"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_an_update_through_a_lossy_view(view, dynamic, caplog):
    def program(x):
        VIEWS[view](x).fill_(0.25)
        return x * 2

    (segment,) = check(program, with_infinity(), aten=["graph"], dynamic=dynamic).segments
    (warning,) = warnings_in(caplog)
    for text in (warning, f"{segment.reason} {segment.lines}"):
        assert f"an update through `{view}`" in text
        assert ".fill_(0.25)" in text


@pytest.mark.parametrize("update", UPDATES)
def test_each_spelling_of_an_update(update):
    def program(x):
        y = x * 2
        UPDATES[update](VIEWS["unfold"](y))
        return y

    check(program, quarters(4, 7), aten=["graph"])


def test_an_update_in_a_checkpointed_region():
    def region(x):
        y = x * 2
        VIEWS["unfold"](y).mul_(3)
        return y * y

    check(lambda x: checkpoint(region, x, use_reentrant=False), leaf(4, 7), aten=["graph"])


def test_overlapping_windows_which_aot_autograd_refuses():
    check(lambda x: x.unfold(0, 3, 1)[1].add_(1).sum(), quarters(7), aten=["graph"])


def test_updates_before_a_broadcast_and_to_its_copy_are_fused(caplog):
    def program(x):
        wide = (x * 4).long().relu_().expand(3, -1, -1)
        return wide.clone().add_(1), wide & 1 > 0

    check(program, quarters(4, 8), kernels_are=["PointWise"])
    assert warnings_in(caplog) == []


def strided_view_then_update(x):
    corner = x.as_strided((2, 2), x.stride())
    x.mul_(2)
    return corner + 1


def test_as_strided_of_an_updated_input_with_gaps(caplog):
    check(strided_view_then_update, quarters(4, 12)[:, 2:8], aten=["graph"])
    (warning,) = warnings_in(caplog)
    assert "x.as_strided((2, 2), x.stride())" in warning


def test_as_strided_of_an_updated_dense_input_is_compiled():
    check(strided_view_then_update, quarters(4, 6), kernels_are=["PointWise"] * 2, aten=["as_strided"])


IDENTITIES = {
    "eval": lambda x: F.dropout(x, 0.5, training=False),
    "never": lambda x: F.dropout(x, p=0.0),
    "module": torch.nn.Dropout().eval(),
    "twice": lambda x: torch.dropout(torch.ops.aten.dropout(x, 0.0, True), 0.5, train=False),
    "relatives": lambda x: F.alpha_dropout(F.feature_alpha_dropout(F.dropout1d(x, 0.0))),
}


@pytest.mark.parametrize(("name", "dynamic"), [*((name, False) for name in IDENTITIES), ("never", True)])
def test_an_update_through_an_identity_is_compiled(name, dynamic):
    check(lambda x: IDENTITIES[name](x).relu_() * 2, quarters(4, 8), dynamic=dynamic)


def test_an_identity_sees_an_update_of_its_operand():
    def region(x):
        y = x * 2
        same = IDENTITIES["eval"](y)
        y += 1
        return same * x

    check(lambda x: region(x) + checkpoint(region, x, use_reentrant=False), leaf(4, 8))


@pytest.mark.parametrize("identity", [IDENTITIES["eval"], lambda x: x])
def test_a_function_that_updates_its_result_gets_its_gradient(identity):
    class Affine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            y = x * 2
            identity(y).add_(1)
            return y

        @staticmethod
        def backward(context, incoming):
            return incoming * 2

    check(lambda x: Affine.apply(x), leaf(4, 8), kernels_are=["PointWise"] * 2)


def test_an_identity_returns_its_input():
    x = quarters(4, 8)
    assert compiled(lambda x: (IDENTITIES["eval"](x), x + 1))(x)[0].data_ptr() == x.data_ptr()


def test_an_identity_does_not_hide_a_lossy_view():
    check(lambda x: IDENTITIES["eval"](VIEWS["unfold"](x))[0].fill_(1) * 2, quarters(4, 7), aten=["graph"])


def test_an_identity_does_not_hide_an_update_of_a_mask():
    def program(q, bias):
        mask = torch.zeros(8, 8, device=DEVICE)
        IDENTITIES["eval"](mask)[1:].add_(bias)
        return F.scaled_dot_product_attention(q, q, q, mask)

    args = quarters(1, 2, 8, 8), quarters(8)
    torch.testing.assert_close(compiled(program)(*args), program(*args))


def test_as_strided_of_an_updated_permuted_tensor():
    def program(x):
        y = (x * 2).cumsum_(0)
        return y.as_strided((4,), (1,)) + 1

    check(program, quarters(4, 4).t(), aten=["graph"])


# Each is traced as a new contiguous tensor, whatever the strides of the old one.
RESTRIDING = {
    "cumsum_": lambda x: x.cumsum_(0),
    "masked_fill_": lambda x: x.masked_fill_(x > 0, 1),
    "index_copy_": lambda x: x.index_copy_(1, torch.arange(2, device=x.device), x[:, 2:] * 3),
}


def between_updates(update, possible_view):
    def program(x):
        RESTRIDING[update](x)
        y = possible_view(x)
        y.add_(1)
        x.mul_(3)
        return y.flatten() + 0

    return program


@pytest.mark.parametrize("update", RESTRIDING)
def test_contiguous_between_updates_copies_only_where_eager_does(update):
    check(between_updates(update, lambda x: x.t().contiguous()), quarters(4, 4).t())
    check(between_updates(update, lambda x: x.transpose(1, -1).contiguous()), quarters(4, 6)[:, :4])
    check(between_updates(update, lambda x: torch.reshape(x[None], (-1,))), quarters(4, 4).t())


def test_a_reshape_between_updates_that_cannot_be_traced_as_a_view(caplog):
    check(between_updates("cumsum_", lambda x: x.t().flatten()), quarters(4, 4).t(), aten=["graph"])
    (warning,) = warnings_in(caplog)
    assert "an update through `flatten`" in warning

"""PyTorch's own machinery around a compiled function: modes, transforms, subclasses and DDP's tracing."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nvfuser_backend import FusionDefinition
from nvfuser_backend._extension import _C
from support import DEVICE, aten_ops, compiled, kernels, leaf, quarters, randn, reporting


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_validation_of_a_model_that_ddp_cuts_into_pieces(mode):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(
                *[m for _ in range(3) for m in (nn.LayerNorm(600), nn.Linear(600, 600))]
            )

        def forward(self, x):
            return self.layers(x)

    model, x = Model().to(DEVICE), randn(2, 600)
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        parallel = torch.compile(
            nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1), backend="nvfuser"
        )
        with mode(), reporting() as report:
            torch.testing.assert_close(parallel(x), model(x), atol=1e-4, rtol=1e-4)
    finally:
        torch.distributed.destroy_process_group()
    assert kernels(report).count("SkinnyProduct") == 3 and not aten_ops(report), report


def test_a_selective_checkpoint_recomputes_what_it_saw():
    layer, x = nn.Linear(8, 8, device=DEVICE), leaf(4, 8)

    def program(x):
        return layer(x).tanh()

    def keep_products():
        return checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])

    with reporting() as report:
        y = checkpoint.checkpoint(compiled(program), x, use_reentrant=False, context_fn=keep_products)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (y, program(x))))
    assert kernels(report) == ["PointWise"]


def test_no_mode_sees_the_meta_tensors_of_planning(monkeypatch):
    devices = []

    def watch(_mode, function, _types, args=(), kwargs=None):
        devices.extend(x.device.type for x in tree_leaves(args) if isinstance(x, torch.Tensor))
        return function(*args, **kwargs or {})

    dispatch_mode = type("Watch", (TorchDispatchMode,), {"__torch_dispatch__": watch})
    function_mode = type("Watch", (TorchFunctionMode,), {"__torch_function__": watch})

    def run_watched(executor, args, run=_C.Executor.run):
        with dispatch_mode(), function_mode():
            return run(executor, args)

    monkeypatch.setattr(_C.Executor, "run", run_watched)
    x = quarters(4, 4)
    torch.testing.assert_close(compiled(lambda x: (x @ x).relu())(x), (x @ x).relu())
    assert set(devices) == {DEVICE}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_dual_input_gets_its_tangent_and_a_plain_one_its_kernel(dynamic):
    def program(x):
        return (x * x).view(-1)[1:] * x.shape[0]

    fused, x, tangent = compiled(program, dynamic), quarters(3, 4), quarters(3, 4)
    with forward_ad.dual_level(), reporting() as report:
        fused(x)
        dual = forward_ad.make_dual(x, tangent)
        torch.testing.assert_close(*(tuple(forward_ad.unpack_dual(f(dual))) for f in (fused, program)))
    assert (kernels(report), aten_ops(report)) == (["PointWise"], ["graph"])


def test_a_dual_input_that_needs_a_gradient_is_refused():
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward mode"):
        compiled(torch.sin)(forward_ad.make_dual(leaf(3), quarters(3)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_batched_gradients(dynamic):
    def program(x):
        return F.layer_norm(x @ x.t(), (3,))[1:].softmax(0) * x.sum()

    x, jacobian = randn(3, 4), torch.autograd.functional.jacobian
    found = jacobian(compiled(program, dynamic), x, vectorize=True)
    torch.testing.assert_close(found, jacobian(program, x), atol=1e-4, rtol=1e-4)


def _freed(x):
    x.untyped_storage().resize_(0)
    return x


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda f, x: f(TwoTensor(x, x.clone())), "a tensor subclass"),
        (lambda f, x: torch.vmap(f)(x[None]), "a batched tensor"),
        (lambda f, x: torch.func.grad(lambda x: f(x).sum())(x), "a tensor subclass or wrapper"),
        (lambda f, x: f(forward_ad.make_dual(x, x.clone())), "a dual tensor"),
        (lambda f, x: f(x.to_sparse()), "a tensor without strides"),
        (lambda f, x: f(_freed(x)), "a tensor whose memory has been freed"),
    ],
    ids=["subclass", "batched", "wrapped", "dual", "sparse", "freed"],
)
def test_a_definition_refuses_what_kernels_cannot_read(call, kind):
    fd, x = FusionDefinition(), quarters(4)
    fd.add_output(fd.ops.neg(fd.define_tensor([-1])))
    torch.testing.assert_close(fd.execute([x]), [-x])
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match=f"input 0 is {kind}"):
        call(lambda x: fd.execute([x])[0], x)


def test_a_subclass_from_a_custom_op_is_refused():
    library = torch.library.Library("contracts", "FRAGMENT")
    library.define("doubled(Tensor x) -> Tensor")
    library.impl("doubled", lambda x: TwoTensor(x.clone(), x.clone()), DEVICE.upper())
    library.impl("doubled", torch.empty_like, "Meta")
    with pytest.raises(RuntimeError, match="contracts::doubled returned a tensor subclass"):
        compiled(lambda x: torch.ops.contracts.doubled(x) + 1)(quarters(4))


def test_attention_follows_a_change_of_the_allowed_kernels():
    def program(q):
        return F.scaled_dot_product_attention(q, q, q)

    fused, q = compiled(program), randn(1, 2, 16, 64)
    for backends, is_fused in (([SDPBackend.MATH], False), (list(SDPBackend.__members__.values())[1:], True)):
        with sdpa_kernel(backends), reporting() as report:
            torch.testing.assert_close(fused(q), program(q), atol=1e-4, rtol=1e-4)
        assert any("scaled_dot_product" in op for op in aten_ops(report)) == is_fused

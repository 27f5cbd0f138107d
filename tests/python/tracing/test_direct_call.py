"""A pure inference graph skips AOTAutograd's wrappers, and any graph that needs one keeps them all."""

import traceback

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from nvfuser_backend._extension import _C
from support import DEVICE, assert_same, compiled, quarters


@pytest.fixture
def wrapped(monkeypatch):
    """For each fusion that runs, whether AOTAutograd called it."""
    calls, run = [], _C.Executor.run

    def watch(executor, args):
        calls.append(any("_aot_autograd" in frame.filename for frame in traceback.extract_stack()))
        return run(executor, args)

    monkeypatch.setattr(_C.Executor, "run", watch)
    return calls


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_pure_graph_is_called_directly(wrapped, mode):
    def program(x, unused, y):
        difference = y - x
        return (x @ y.T).T, difference

    args = quarters(3, 5), quarters(2), quarters(3, 5)
    with mode():
        assert_same(compiled(program)(*args), program(*args))
    assert wrapped == [False]


def test_parameters_get_no_gradient_under_no_grad(wrapped):
    layer, x = torch.nn.Linear(5, 4, device=DEVICE), quarters(3, 5)
    with torch.no_grad():
        result = compiled(layer)(x)
    assert_same(result, layer(x).detach())
    assert not result.requires_grad
    assert wrapped == [False]


def test_autocast_is_not_applied_twice(wrapped):
    def program(x):
        with torch.autocast(DEVICE, enabled=False):
            exact = x @ x
        return exact, x @ x

    x = quarters(4, 4)
    with torch.autocast(DEVICE):
        assert_same(compiled(program)(x), program(x))
    assert wrapped == [False]


def test_a_constant_is_not_taken_for_an_argument():
    def program(x):
        return x * torch.tensor([1.0, 2.0, 3.0], device=DEVICE)

    x = quarters(3)
    assert_same(compiled(program)(x), program(x))


def test_a_graph_with_a_python_step_keeps_them(wrapped):
    def program(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    x = quarters(3)
    assert_same(compiled(program)(x), program(x))
    assert wrapped == [True, True]  # The predicate, and the branch.


def test_an_update_raises_the_version(wrapped):
    x = quarters(5)
    version = x._version
    compiled(lambda x: x.add_(1) * 2)(x)
    assert x._version > version
    assert wrapped == [True]


def test_a_view_of_an_input_has_it_as_its_base(wrapped):
    x = quarters(5).clone()
    view, _ = compiled(lambda x: (x[1:], x * 2))(x)
    assert view._base is x
    assert wrapped == [True]


def test_a_change_of_grad_mode_lasts(wrapped):
    def program(x):
        torch.set_grad_enabled(False)
        return x * 2

    with torch.enable_grad():
        compiled(program)(quarters(5))
        assert not torch.is_grad_enabled()
    assert wrapped == [True]


def test_a_dynamic_output_is_marked_for_the_next_graph(wrapped):
    def program(x):
        return x.sum(), x * 2, x.sum(1)

    x = quarters(3, 5)
    torch._dynamo.mark_dynamic(x, 1)
    results = compiled(program, dynamic=None)(x)
    assert_same(results, program(x))
    assert wrapped == [False]
    assert [getattr(y, "_dynamo_weak_dynamic_indices", None) for y in results] == [None, {1}, None]

    following = compiled(lambda y: y + 1, dynamic=None)
    following(results[1])
    with torch.compiler.set_stance("fail_on_recompile"):
        following(quarters(3, 7))


def test_marking_one_output_leaves_the_next_as_it_was():
    function, x = compiled(lambda x: x.sum(0, keepdim=True), dynamic=True), quarters(3, 5)
    torch._dynamo.maybe_mark_dynamic(function(x), 0)
    assert function(x)._dynamo_weak_dynamic_indices == {1}


def test_a_subclass_is_taken_apart(wrapped):
    a, b = quarters(5), quarters(5)
    result = compiled(lambda x: x * 2)(TwoTensor(a, b))
    assert_same((result.a, result.b), (a * 2, b * 2))
    assert wrapped == [True]


def test_a_subclass_made_in_the_graph_is_put_together(wrapped):
    x = quarters(5)
    result = compiled(lambda x: TwoTensor(x * 2, x * 3))(x)
    assert_same((result.a, result.b), (x * 2, x * 3))
    assert wrapped == [True]

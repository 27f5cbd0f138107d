"""Modes, options, their defaults from the environment, and what happens when the compiler fails."""

import pytest
import torch

from nvfuser_backend import _options, explain
from nvfuser_backend._options import resolve_options
from nvfuser_backend._running import targets
from nvfuser_backend._running.targets import resolve_target
from support import assert_same, check, compiled, counting, kernels, randn, reporting


def program(x):
    return (x + 1).relu().sum(-1)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_the_modes_of_torch_compile_are_taken(mode):
    x = randn(3, 8)
    with reporting() as report:
        assert_same(torch.compile(program, backend="nvfuser", mode=mode)(x), program(x))
    assert kernels(report) == ["Reduction"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "fast"}, "unknown mode 'fast'; the valid modes are default, reduce-overhead"),
        (
            {"options": {"stritc": True}},
            "valid options are target, cuda_graphs, fuse_resize_with_index, generate_products, "
            "autotune, fallback_random, strict\n",
        ),
        (
            {"options": {"target": "tpu"}},
            "target is 'tpu'; the valid values are 'auto', 'cuda', 'emulator', 'aten'",
        ),
        ({"options": {"strict": 1}}, "strict is 1; the valid values are False, True"),
        (
            {"options": {"cuda_graphs": "yes"}},
            "cuda_graphs is 'yes'; the valid values are 'auto', True, False",
        ),
        ({"options": {"triton.cudagraph": True}}, "unknown option 'triton.cudagraph', here and in Inductor"),
        ({"options": {"max_autotune": 1}}, "max_autotune is 1; the valid values are False, True"),
        ({"options": {"target": "cuda"}}, "the graph has no CUDA tensor"),
    ],
)
def test_a_wrong_setting_is_an_error_that_lists_the_right_ones(settings, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(program, backend="nvfuser", **settings)(randn(3, 8, device="cpu"))


@pytest.mark.parametrize(
    ("inductors", "ours"),
    [
        ({"triton.cudagraphs": True}, {"cuda_graphs": True}),
        ({"triton.cudagraphs": False}, {"cuda_graphs": False}),
        ({"epilogue_fusion": False}, {"generate_products": False}),
        ({"epilogue_fusion": True, "max_autotune": False}, {}),
        (
            {"fallback-random": True, "epilogue-fusion": False},
            {"fallback_random": True, "generate_products": False},
        ),
        ({"triton.cudagraphs": True, "cuda_graphs": False}, {"cuda_graphs": False}),
        ({"generate_products": True, "epilogue_fusion": False}, {"generate_products": True}),
    ],
)
def test_inductors_options_set_ours_unless_those_are_given(inductors, ours, caplog, monkeypatch):
    monkeypatch.delattr(_options, "_inductors_names")  # These need no look at Inductor.
    assert resolve_options(None, inductors) == resolve_options(None, ours)
    assert not caplog.text


def test_max_autotune_is_the_mode_of_that_name():
    assert resolve_options(None, {"max_autotune": True}) == resolve_options("max-autotune")
    assert resolve_options("max-autotune") == resolve_options(None, {"autotune": True}) != resolve_options()


def test_without_epilogue_fusion_the_library_keeps_a_product(monkeypatch):
    monkeypatch.setenv("NVFUSER_GENERATE_PRODUCTS", "1")
    x, weight = randn(4, 64), randn(64, 64)

    def schedulers(options):
        return kernels(explain(lambda x, weight: (x @ weight.t()).relu(), x, weight, options=options))

    assert schedulers({"epilogue_fusion": True}) == ["SkinnyProduct"]
    assert schedulers({"epilogue_fusion": False}) == ["PointWise"]


def test_inductors_other_options_cost_one_warning_for_all_graphs(caplog):
    _options._say_ignored.cache_clear()
    options = {"shape_padding": True, "max_autotune": True, "trace.enabled": False, "max-fusion-size": 8}
    function = torch.compile(program, backend="nvfuser", options=options)
    for x in (randn(3, 8), randn(2, 3, 8)):
        assert_same(function(x), program(x))
    assert caplog.messages == [
        "nvfuser ignores these options of Inductor: max-fusion-size, shape_padding, trace.enabled"
    ]


def test_explain_checks_its_options():
    with pytest.raises(ValueError, match="unknown option 'fuse'"):
        explain(program, randn(3, 8), options={"fuse": True})


def test_the_environment_sets_a_default_and_an_option_overrides_it(monkeypatch):
    monkeypatch.setenv("NVFUSER_TARGET", "aten")
    x = randn(3, 8, device="cpu")
    assert kernels(explain(program, x)) == []
    assert kernels(explain(program, x, options={"target": "emulator"})) == ["Reduction"]


def test_a_wrong_variable_is_an_error_that_names_it(monkeypatch):
    monkeypatch.setenv("NVFUSER_FALLBACK_RANDOM", "maybe")
    with pytest.raises(RuntimeError, match="NVFUSER_FALLBACK_RANDOM is 'maybe'"):
        compiled(program)(randn(3, 8))


def test_the_aten_target_generates_nothing():
    x = randn(3, 8).requires_grad_()
    with counting() as grown:
        check(
            lambda x: x.sin() * 2, x, options={"target": "aten"}, aten=["cos", "mul", "sin"], kernels_are=[]
        )
    assert grown["kernel_launches"] == 0


def test_cpu_tensors_run_through_aten_by_default_and_that_is_said_once(caplog):
    targets._say_no_cuda.cache_clear()
    for shape in [(3, 8), (2, 3, 8)]:
        x = randn(*shape, device="cpu")
        check(program, x, options={"target": "auto"}, aten=["add", "relu", "sum"], kernels_are=[])
    assert caplog.text.count("no CUDA tensor") == 1


@pytest.mark.parametrize("target", ["auto", "cuda"])
def test_a_graph_with_no_tensors_suits_every_target(target, caplog):
    targets._say_no_cuda.cache_clear()
    doubled = torch.compiler.allow_in_graph(lambda size: 2 * size)
    function = compiled(lambda size: doubled(size) + 1, dynamic=True, target=target)
    assert [function(5), function(7)] == [11, 15]
    assert "no CUDA tensor" not in caplog.text


@pytest.mark.parametrize(("capability", "target"), [((7, 5), "aten"), ((8, 0), "cuda"), ((12, 1), "cuda")])
def test_a_gpu_too_old_for_kernels_gets_aten_and_one_warning(capability, target, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _device: "Tesla T4")
    described = torch.device("cuda", 100 + capability[0])
    assert [resolve_target(asked, described) for asked in ("auto", "cuda")] == [target] * 2
    assert caplog.text.count("Tesla T4") == (target == "aten")

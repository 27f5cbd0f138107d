"""Small real models under combinations of PyTorch's features, for long enough that CUDA graphs replay.

A few chosen cases always run. NVFUSER_TEST_COMBINATIONS=0:60 adds those seeds' cases, which hold every pair
of settings.
"""

import contextlib
import copy
import itertools
import os
import random
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

from support import DEVICE, counting, randint, randn

WIDTH = 64
DROPOUT = 0.25
BUCKET_BYTES = 16 << 10


class Stack(nn.Sequential):
    def forward(self, x):  # Under DDP, Dynamo starts no trace in torch's own code.
        return super().forward(x)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


# No model has a ReLU: one input that rounds to the other side of 0 would move a gradient past any tolerance.
class Encoder(Stack):
    def __init__(self, block, dropout, attention_dropout):
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout, "gelu", batch_first=True)
        layer.self_attn.dropout = attention_dropout
        super().__init__(nn.Linear(WIDTH, WIDTH), block(layer), nn.Linear(WIDTH, WIDTH), nn.Tanh())

    @staticmethod
    def draw_input(batch, length):
        return randn(batch, length, WIDTH)


class ConvNet(Stack):
    def __init__(self, block, dropout, _attention_dropout):
        first, second = (nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False) for _ in range(2))
        # The norm is outside the checkpoint, where eager would update its statistics twice.
        super().__init__(first, nn.BatchNorm2d(WIDTH), block(nn.SiLU(), nn.Dropout(dropout), second))
        self.to(memory_format=torch.channels_last)

    @staticmethod
    def draw_input(batch, length):
        return randn(batch, length, 16, WIDTH).permute(0, 3, 1, 2)


class Llama(nn.Module):
    def __init__(self, block, dropout, attention_dropout):
        super().__init__()
        transformers = pytest.importorskip("transformers")
        config = transformers.LlamaConfig(
            vocab_size=96,
            hidden_size=WIDTH,
            intermediate_size=2 * WIDTH,
            num_hidden_layers=1,
            num_attention_heads=2,
            num_key_value_heads=1,
            attention_dropout=attention_dropout,
            initializer_range=0.1,
            use_cache=False,
        )
        self.body = transformers.LlamaModel(config)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(WIDTH, config.vocab_size))
        if block is Checkpointed:
            self.body.gradient_checkpointing_enable({"use_reentrant": False})

    def forward(self, tokens):
        return self.head(self.body(tokens).last_hidden_state)

    @staticmethod
    def draw_input(batch, length):
        return randint(96, batch, length)


MODELS = {"encoder": Encoder, "convnet": ConvNet, "llama": Llama}
MODES = {"train": torch.enable_grad, "no_grad": torch.no_grad, "inference_mode": torch.inference_mode}


class Case(NamedTuple):
    model: str
    mode: str
    autocast: str | None = None
    checkpoint: bool = False
    ddp: bool = False
    dropout: str | None = None
    dynamic: bool = False
    flag: str | None = None  # It is on for the first half of the calls, and off for the second.
    graphs: str | bool = True

    def __str__(self):
        settings = [(name, value) for name, value in self._asdict().items() if value or name == "graphs"]
        return "-".join(f"{name}={value}" for name, value in settings)


SETTINGS = Case(
    model=list(MODELS),
    mode=list(MODES),
    autocast=[None, "bfloat16", "float16"],
    checkpoint=[False, True],
    ddp=[False, True],
    dropout=[None, "fallback_random", "generated"],
    dynamic=[False, True],
    flag=[None, "matmul_tf32", "cudnn_tf32", "deterministic", "math_attention"],
    graphs=["auto", True, False],
)
CHOSEN = [
    Case("convnet", "train", flag="cudnn_tf32"),
    Case("convnet", "inference_mode", "float16", dropout="generated", dynamic=True),
    Case("encoder", "train", dropout="generated", graphs="auto"),
    Case("encoder", "no_grad", ddp=True, flag="matmul_tf32"),
    Case("encoder", "train", "bfloat16", checkpoint=True, dropout="fallback_random"),
]


def drawn(seed):
    return Case(*map(random.Random(str(seed)).choice, SETTINGS))


def test_sixty_seeds_hold_every_pair_of_settings():
    cases = [drawn(seed) for seed in range(60)]
    for a, b in itertools.combinations(range(len(SETTINGS)), 2):
        assert {(case[a], case[b]) for case in cases} == set(itertools.product(SETTINGS[a], SETTINGS[b]))


@contextlib.contextmanager
def only_flag(flag):
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32, torch.are_deterministic_algorithms_enabled()
    matmul.allow_tf32, cudnn.allow_tf32 = flag == "matmul_tf32", flag == "cudnn_tf32"
    torch.use_deterministic_algorithms(flag == "deterministic")
    try:
        with sdpa_kernel(SDPBackend.MATH) if flag == "math_attention" else contextlib.nullcontext():
            yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32, deterministic = before
        torch.use_deterministic_algorithms(deterministic)


@pytest.fixture
def one_rank(monkeypatch):
    # Dynamo splits a graph at the buckets, of which the first would otherwise hold any of these models.
    monkeypatch.setattr(dist, "_DEFAULT_FIRST_BUCKET_BYTES", BUCKET_BYTES)
    dist.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    yield
    dist.destroy_process_group()


def build(case, dropout):
    """With the same parameters each time."""
    torch.manual_seed(0)
    # A trace keeps the attention kernel that it chose, and each kernel draws other masks.
    draws_differ = (case.flag, case.dropout) == ("math_attention", "fallback_random")
    block = Checkpointed if case.checkpoint else nn.Sequential
    model = MODELS[case.model](block, dropout, 0.0 if draws_differ else dropout)
    return model.to(DEVICE).train(case.mode == "train" or case.dropout is not None)


def compile_for(case, model, graphs):
    if case.ddp:
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=BUCKET_BYTES / 2**20)
        model.register_comm_hook(None, noop_hook)  # The fake group's all_reduce gives no result.
    options = {"cuda_graphs": graphs, "fallback_random": case.dropout == "fallback_random"}
    return torch.compile(model, backend="nvfuser", options=options, dynamic=case.dynamic)


def step(case, model, forward, x, seed):
    """The output, gradients and buffers, by name. The buffers are put back, so errors do not add up."""
    buffers = [buffer.clone() for buffer in model.buffers()]
    model.zero_grad()
    x = x.clone().requires_grad_(case.mode == "train" and x.is_floating_point())
    torch.manual_seed(seed)
    autocast = torch.autocast(DEVICE, getattr(torch, case.autocast or "bfloat16"), bool(case.autocast))
    with MODES[case.mode](), autocast:
        y = forward(x)
    results = {"output": y.detach()} | {name: buffer.clone() for name, buffer in model.named_buffers()}
    if case.mode == "train":
        y.backward(torch.randn(y.shape, generator=torch.Generator().manual_seed(seed)).to(y))
        leaves = [("input", x), *model.named_parameters()]
        results |= {f"gradient of {name}": leaf.grad for name, leaf in leaves if leaf.requires_grad}
    for buffer, old in zip(model.buffers(), buffers, strict=True):
        buffer.copy_(old)
    return results


def distances(results, expected):
    """Relative, in norm. They come from the device together, since workers that share a GPU wait long."""
    pairs = [(results[name].double(), wanted.double()) for name, wanted in expected.items()]
    ratios = torch.stack([(got - wanted).norm() / wanted.norm().clamp_min(1e-30) for got, wanted in pairs])
    return dict(zip(expected, ratios.tolist(), strict=True))


def tolerance_for(case, flag, x):
    """A few times eager's own distance from float64, without dropout, whose masks depend on the type.

    Float32 gets about 3e-5, where TF32 errs by 3e-4. A stale input or seed errs by more than 0.25.
    """
    narrow = build(case, dropout=0.0)
    wide = copy.deepcopy(narrow).double()
    exact = step(case._replace(autocast=None), wide, wide, x.double() if x.is_floating_point() else x, 0)
    noise = max(distances(step(case, narrow, narrow, x, 0), exact).values())
    # Where TF32 is allowed, a library may use it for the compiled model's layouts and not for eager's.
    tolerance = 4 * noise + (3e-3 if flag in ("matmul_tf32", "cudnn_tf32") else 2e-5)
    assert tolerance < 0.2, "eager is too inexact to compare with"
    return tolerance


def assert_near(results, expected, tolerance, when):
    kinds = [{name: (x.shape, x.dtype) for name, x in each.items()} for each in (results, expected)]
    assert kinds[0] == kinds[1], when
    far = {name: error for name, error in distances(results, expected).items() if not error <= tolerance}
    assert not far, f"{when}, the tolerance is {tolerance:.1e}"


def must_replay(case):
    """ATen's random ops forbid it. They serve fallback_random, attention and checkpoints."""
    draws_in_kernels = case.dropout == "generated" and case.model == "convnet" and not case.checkpoint
    return DEVICE == "cuda" and case.graphs is True and (case.dropout is None or draws_in_kernels)


_SEEDS = range(*map(int, os.environ.get("NVFUSER_TEST_COMBINATIONS", "0:0").split(":")))


@pytest.mark.parametrize(
    "case", [*CHOSEN, *(pytest.param(drawn(seed), id=f"{seed}-{drawn(seed)}") for seed in _SEEDS)], ids=str
)
def test_combination(case, request, monkeypatch):
    # The encoder's one-op path for inference steps aside for CUDA's autocast, but fails under the CPU's.
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", case.autocast is None)
    if case.ddp:
        request.getfixturevalue("one_rank")
    has_graphs = DEVICE == "cuda" and case.graphs is not False
    model, twin = (build(case, DROPOUT if case.dropout else 0.0) for _ in range(2))
    compiled, reference = compile_for(case, model, case.graphs), (twin, twin)
    if case.dropout == "generated":  # Its draws are not eager's.
        reference = (twin, compile_for(case, twin, graphs=False)) if has_graphs else (model, compiled)
    sizes = [(3, 16), (5, 24)] if case.dynamic else [(3, 16)]
    calls = sizes * {"auto": 20, True: 8}[case.graphs] if has_graphs else [sizes[0], sizes[-1]]
    seeds = itertools.count(1)
    counters.clear()

    with counting() as grown:
        for flag in dict.fromkeys([case.flag, None]):
            with only_flag(flag):
                tolerance = tolerance_for(case, flag, model.draw_input(*sizes[0]))
                for size, seed in zip(calls, seeds, strict=False):
                    torch.manual_seed(-seed)
                    x = model.draw_input(*size)
                    results = step(case, model, compiled, x, seed)
                    assert_near(results, step(case, *reference, x, seed), tolerance, f"at call {seed}")
                if case.dropout == "generated":
                    assert_near(step(case, model, compiled, x, seed), results, tolerance, "with a seed again")
                    reseeded = step(case, model, compiled, x, seed + 1)
                    assert distances(reseeded, results)["output"] > 0.1, "the seed is ignored"

    assert grown["kernel_launches"] > 0
    assert (counters["aot_autograd"]["ok"] > counters["stats"]["unique_graphs"]) == case.ddp, "graphs split"
    assert grown["graph_replays"] > 0 or not must_replay(case)
    assert grown["graph_replays"] == 0 or has_graphs

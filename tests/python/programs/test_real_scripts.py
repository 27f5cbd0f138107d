"""What training and inference scripts do around and inside the code that they compile."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

from support import (
    DEVICE,
    LIBRARY_OPS,
    assert_same,
    aten_ops,
    check,
    compiled,
    kernels,
    leaf,
    needs_gpu,
    quarters,
    randint,
    randn,
    reporting,
)


def beyond_libraries(report):
    return {op for op in aten_ops(report) if not LIBRARY_OPS.search(op)}


def test_gradients_flow_across_graph_breaks(capsys):
    def program(x):
        y = x * x
        print("between")
        return y * y if y.sum().item() > 0 else y

    x = leaf(8)
    with reporting() as report:
        result = torch.compile(program, backend="nvfuser")(x)
        result.sum().backward()
    assert_same((result, x.grad), (x**4, 4 * x**3))
    assert capsys.readouterr().out == "between\n"
    assert (kernels(report).count("PointWise"), aten_ops(report)) == (4, []), report


def test_autocast_around_the_call_with_a_region_that_opts_out():
    def program(x, weight):
        y = F.linear(x, weight).relu()
        with torch.autocast(DEVICE, enabled=False):
            return y, y.float() @ weight

    def step(function):
        with torch.autocast(DEVICE, torch.bfloat16):
            narrow, wide = function(x, weight)
        return narrow, wide, torch.autograd.grad(wide.sum(), [x, weight])

    # Bfloat16 holds these integers and their sums, but not the fraction, which the opted-out product sees.
    x, weight = randint(2, 4, 4).float().requires_grad_(), randint(3, 4, 4, low=1).float().add(2**-10)
    weight.requires_grad_()
    with reporting() as report:
        results = step(compiled(program))
    torch.testing.assert_close(results[:2], step(program)[:2])
    assert_same(results[2], step(program)[2])
    assert [y.dtype for y in results[:2]] == [torch.bfloat16, torch.float32]
    assert set(aten_ops(report)) == {"mm"}, report


def saving_products(_context, op, *_args, **_kwargs):
    saved = op is torch.ops.aten.mm.default
    return CheckpointPolicy.MUST_SAVE if saved else CheckpointPolicy.PREFER_RECOMPUTE


@pytest.mark.parametrize(
    "settings",
    [
        {"use_reentrant": False},
        {"use_reentrant": True},
        {"use_reentrant": False, "context_fn": lambda: create_selective_checkpoint_contexts(saving_products)},
    ],
    ids=["plain", "reentrant", "selective"],
)
def test_checkpointing_recomputes_the_masks_that_each_forward_pass_drew(settings):
    def block(x, weight):
        return F.dropout((x @ weight).t(), 0.5)

    @compiled
    def program(x, weight):
        return checkpoint(block, x, weight, **settings), checkpoint(block, x, weight, **settings)

    x, weight = (randint(4, 16, 16, low=1).float().requires_grad_() for _ in range(2))
    with reporting() as report:
        calls = [program(x, weight), program(x, weight)]
        for results in reversed(calls):
            expected = [(x @ weight).t() * (y != 0) * 2 for y in results]
            torch.testing.assert_close(list(results), expected)
            grads = [quarters(16, 16), quarters(16, 16)]
            torch.testing.assert_close(
                *(torch.autograd.grad(y, [x, weight], grads) for y in (results, expected))
            )
    assert len({tuple(y.flatten().tolist()) for results in calls for y in results}) == 4
    in_aten = [s for s in report.segments if not s.source and s.ops[-1] in beyond_libraries(report)]
    assert all(segment.ops[0].endswith("rng_state") for segment in in_aten), report
    assert "PointWise" in kernels(report)


def test_fallback_random_keeps_a_checkpoints_draw_in_its_place_in_eagers_stream():
    def block(x):
        return x * x * torch.rand(8, device=DEVICE)

    def program(x):
        return torch.rand(8, device=DEVICE), checkpoint(block, x, use_reentrant=False)

    def step(function):
        torch.manual_seed(1)
        noise, y = function(x)
        return noise, y, torch.autograd.grad(y.sum(), x)

    x = leaf(8)
    with reporting() as report:
        assert_same(step(compiled(program, fallback_random=True)), step(program))
    in_aten = [segment.ops for segment in report.segments if not segment.source]
    assert in_aten == [["rand"], ["run_and_save_rng_state", "rand"], ["run_with_rng_state", "rand"]], report


@torch.library.custom_op("real_scripts::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda context, grad: 3 * grad * context.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.library.custom_op("real_scripts::accumulate", mutates_args=["totals"])
def accumulate(totals: list[torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    for total in totals:
        total += x
    return totals[0] * totals[1]


accumulate.register_fake(lambda totals, x: torch.empty_like(x))

LOG = []


@torch.library.custom_op("real_scripts::log", mutates_args=())
def log(x: torch.Tensor) -> None:
    LOG.append(x.tolist())


@torch.library.custom_op("real_scripts::mark", mutates_args=())
def mark(number: int) -> None:
    LOG.append(number)


for effect in (log, mark):
    effect.register_fake(lambda _: None)
torch.fx.node.has_side_effect(torch.ops.real_scripts.log.default)
torch.fx.node.has_side_effect(torch.ops.real_scripts.mark.default)


def test_a_custom_op_with_a_backward_formula():
    check(lambda x: cube(x + 1) + 1, leaf(8), kernels_are=["PointWise"] * 3, aten=["cube"])


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_custom_op_that_changes_an_input_and_a_view_of_an_intermediate(dynamic):
    def program(total, x):
        table = x + 1
        product = accumulate([total, table[1]], x[0])
        return product, table

    with reporting() as report:
        total, x = quarters(8), quarters(3, 8)
        expected_total = total.clone()
        assert_same(
            (compiled(program, dynamic)(total, x), total), (program(expected_total, x), expected_total)
        )
    assert aten_ops(report) == ["accumulate"], report


def test_side_effects_happen_in_order_on_every_call():
    def program(x):
        log(x + 1)
        mark(7)
        log(x)
        return x + 1

    function = compiled(program)
    for number in range(6):  # Enough for a CUDA graph, if one were wrongly recorded.
        LOG.clear()
        with reporting() as report:
            function(torch.full([8], float(number), device=DEVICE))
        assert [[number + 1] * 8, 7, [number] * 8] == LOG
        assert "PointWise" in kernels(report)


if DEVICE == "cuda":  # Only builds of PyTorch for GPUs bring Triton.
    import triton
    import triton.language as tl

    @triton.jit
    def add_into(source, total, count, block: tl.constexpr):
        offsets = tl.program_id(0) * block + tl.arange(0, block)
        inside = offsets < count
        tl.store(
            total + offsets, tl.load(total + offsets, inside) + tl.load(source + offsets, inside), inside
        )


@needs_gpu
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_users_triton_kernel(dynamic):
    def program(x):
        total = x * 2
        add_into[(triton.cdiv(x.numel(), 32),)](x + 1, total, x.numel(), block=32)
        return total * x

    report = check(program, quarters(100), dynamic=dynamic, aten=["triton_kernel_wrapper_functional"])
    assert set(kernels(report)) == {"PointWise"}, report


@pytest.mark.parametrize("dynamic", [False, True])
def test_cond_trains_through_the_branch_that_the_data_picks(dynamic):
    def program(x):
        return torch.cond(x.sum() > 0, lambda x: x * x, lambda x: x + 1, [x])

    function = compiled(program, dynamic)
    for sign in (1, -1):
        x = (sign * (quarters(8).abs() + 1)).requires_grad_()
        with reporting() as report:
            result = function(x)
            result.sum().backward()
        assert_same((result, x.grad), (x * x, 2 * x) if sign > 0 else (x + 1, torch.ones_like(x)))
        assert set(aten_ops(report)) == {"cond"}, report


def test_a_loop_whose_length_depends_on_data():
    def program(x):
        return torch.while_loop(lambda x: x.sum() < 100, lambda x: (x + 1,), (x,))[0]

    x = quarters(8)
    with reporting() as report:
        result = compiled(program)(x)
    assert_same(result, x + ((100 - x.sum()) / 8).ceil())
    assert aten_ops(report) == ["while_loop"], report


def test_boolean_masks_train_under_fullgraph():
    def program(x):
        kept = x[x > 0]
        return (kept * kept).sum() + kept.numel()

    function = compiled(program)
    for count in (5, 1, 0):
        x = (torch.arange(8.0, device=DEVICE) - 7 + count).requires_grad_()
        with reporting() as report:
            result = function(x)
            result.backward()
        assert_same((result, x.grad), (program(x), 2 * x.relu()))
        assert "index" in aten_ops(report), report
        assert not {"gt", "mul", "add"} & set(aten_ops(report)), report


def test_numbers_read_from_tensors_under_fullgraph():
    def program(x, lengths, scale):
        count = lengths[0].item()
        torch._check(count >= 0)
        torch._check(count <= x.shape[0])
        return x[:count] * scale.item() + torch.arange(count, device=x.device)

    function, x = compiled(program), quarters(8)
    for count, scale in [(5, 0.5), (1, -2.0), (8, 3.0)]:
        arguments = x, torch.tensor([count, 0], device=DEVICE), torch.tensor(scale, device=DEVICE)
        with reporting() as report:
            assert_same(function(*arguments), program(*arguments))
        assert kernels(report) == ["PointWise"], report
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        function(x, torch.tensor([9, 0], device=DEVICE), arguments[2])


def test_complex_rotary_embeddings_and_conjugates_train():
    def program(x, turns):
        rotated = torch.view_as_complex((x + 1).view(4, 2)) * turns.conj()
        return torch.view_as_real(rotated).flatten() + 1, turns.conj().imag + 1

    turns = torch.view_as_complex(quarters(4, 2)).requires_grad_()
    views = ["_conj", "_neg_view", "view_as_complex", "view_as_real"]
    check(program, leaf(8), turns, kernels_are=[*["PointWise"] * 3, "InnerPersistent"], aten=[*views, "add"])


def test_float8_is_scaled_and_cast_in_one_kernel():
    def program(x):
        narrow = (x * 2).to(torch.float8_e4m3fn)
        return narrow.t().view(torch.uint8), narrow.float() * 2

    check(program, randn(4, 8), kernels_are=["PointWise"])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_a_sparse_product_between_generated_kernels(layout):
    def propagate(x):
        return torch.sparse.mm(adjacency, x)

    def program(x):
        return propagate(x * 2) * 2

    adjacency, x = quarters(4, 4).relu().to_sparse(layout=layout), quarters(4, 8)
    with reporting() as report:
        result = torch.compile(program, backend="nvfuser")(x)
    torch.testing.assert_close(result, program(x))
    assert kernels(report) == ["PointWise"] * 2, report


def test_an_embedding_with_sparse_gradients():
    def program(table, tokens):
        return F.embedding(tokens, table, sparse=True) * 2

    table, tokens = leaf(6, 8), randint(6, 4)
    with reporting() as report:
        gradients = [torch.autograd.grad(f(table, tokens).sum(), table) for f in (compiled(program), program)]
    torch.testing.assert_close(*gradients)
    assert "PointWise" in kernels(report)


@needs_gpu
def test_a_graph_with_cpu_and_cuda_tensors():
    def program(on_host, on_device):
        product = on_host.cumsum(0).cuda() * on_device
        return product + on_host.sum(), product.cpu().sort().values

    function = compiled(program)
    for _ in range(6):  # Enough for a CUDA graph, if one were wrongly recorded.
        arguments = quarters(8, device="cpu"), quarters(8)
        with reporting() as report:
            assert_same(function(*arguments), program(*arguments))
        assert {"cumsum", "_to_copy", "sort"} <= set(aten_ops(report)), report
        assert not {"mul", "add"} & set(aten_ops(report)), report


def test_inference_mode_between_calls_that_train():
    def program(x, total):
        total += x.detach()
        return x * x

    function, x = compiled(program), leaf(8)
    for inferring in (False, True, False):
        with torch.inference_mode(inferring), reporting() as report:
            total = torch.ones(8, device=DEVICE)
            result = function(x, total)
        assert_same((result, total), (x * x, x + 1))
        assert (result.is_inference(), result.requires_grad) == (inferring, not inferring)
        assert (set(kernels(report)), aten_ops(report)) == ({"PointWise"}, []), report


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_deterministic_mode_repeats_the_bits_of_colliding_sums(deterministic):
    def program(table, rows):
        return (table.index_select(0, rows) * table[rows]).sum(0)

    def step(function):
        result = function(table, rows)
        return result, torch.autograd.grad(result.sum(), table)

    function = compiled(program)
    table, rows = (randn(3, 8).abs() + 1).requires_grad_(), randint(3, 64)
    with reporting() as report:
        first = step(function)
    torch.testing.assert_close(first, step(program))
    torch.testing.assert_close([step(function) for _ in range(5)], [first] * 5, rtol=0, atol=0)
    assert "Reduction" in kernels(report)


def test_deterministic_mode_fills_empty_tensors_as_eager_does(deterministic):
    check(
        lambda x: (torch.empty_like(x), x.new_empty(3, dtype=torch.int32)),
        randn(8),
        aten=["empty_like", "new_empty"],
    )


@needs_gpu
def test_a_call_on_a_side_stream_waits_for_that_streams_work():
    function, x = compiled(lambda x: (x * 2).sum(0)), torch.zeros(4096, 8, device="cuda")
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    for number in range(12):
        torch.cuda.synchronize()
        with torch.cuda.stream(streams[number % 2]), reporting() as report:
            torch.cuda._sleep(10_000_000)  # A launch on any other stream would overtake the fill.
            x.fill_(number)
            assert function(x).tolist() == [number * 8192] * 8
        assert kernels(report) == ["Reduction"], report


@needs_gpu
def test_a_side_stream_inside_the_compiled_function():
    side = torch.cuda.Stream()

    def program(x):
        y = x * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            z = y + 1
        torch.cuda.current_stream().wait_stream(side)
        return z * y

    function = torch.compile(program, backend="nvfuser")
    for _ in range(6):
        x = quarters(4096)
        with reporting() as report:
            assert_same(function(x), program(x))
        assert set(kernels(report)) == {"PointWise"}, report


GRADIENT_LAYOUTS = [
    lambda y: quarters(*y.shape),
    lambda y: quarters(*reversed(y.shape)).permute(*reversed(range(y.ndim))),
    lambda y: quarters().expand(y.shape),
    lambda y: quarters(*y.shape, 2)[..., 1],
]


@pytest.mark.parametrize(
    "view",
    [lambda y: y.t(), lambda y: y.expand(2, 4, 8), lambda y: y[1:, ::2], lambda y: (y, y.t(), y[0])],
    ids=["permuted", "expanded", "sliced", "aliases"],
)
def test_outputs_that_are_views_take_gradients_of_any_layout(view):
    def program(x):
        return view(x * x)

    function, x = compiled(program), leaf(4, 8)
    for gradient_like in GRADIENT_LAYOUTS:
        with reporting() as report:
            result, expected = function(x), program(x)
            grads = tree_map(gradient_like, expected)
            torch.testing.assert_close(*(torch.autograd.grad(y, x, grads) for y in (result, expected)))
        assert_same(result, expected)
        assert (len(kernels(report)) >= 2, aten_ops(report)) == (True, []), report


def test_hugging_face_generate_gives_eagers_tokens():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(
        vocab_size=32, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=None, eos_token_id=None
    )
    model, prompt = transformers.GPT2LMHeadModel(config).to(DEVICE).eval(), randint(32, 2, 3, low=1)

    def generate():
        settings = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
        output = model.generate(prompt, attention_mask=torch.ones_like(prompt), pad_token_id=0, **settings)
        return output.sequences, output.logits

    expected = generate()
    model.forward = torch.compile(model.forward, backend="nvfuser")
    with reporting() as report:
        torch.testing.assert_close(generate(), expected)
    assert kernels(report).count("InnerPersistent") == 3 * 5, report
    assert beyond_libraries(report) == set(), report


class TinyGpt(nn.Module):
    def __init__(self, vocabulary, length, width):
        super().__init__()
        self.tokens, self.positions = (
            nn.Embedding(vocabulary, width),
            nn.Parameter(torch.zeros(length, width)),
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.qkv, self.up = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens, targets):
        x = self.tokens(tokens) + self.positions
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + F.gelu(self.up(self.norms[1](x)))
        return F.cross_entropy(self.head(x).flatten(0, 1), targets.flatten())


def test_a_gpt_follows_eagers_loss_curve_for_200_steps():
    def train(model, forward):
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=3e-3), []
        for text in batches:
            optimizer.zero_grad()
            loss = forward(text[:, :-1], text[:, 1:])
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses)

    # Each text counts up in steps of its own, which only attention can tell.
    batches = (randint(11, 200, 2, 1) + randint(3, 200, 2, 1, low=1) * torch.arange(9, device=DEVICE)) % 11
    model = TinyGpt(11, 8, 16).to(DEVICE)
    twin = copy.deepcopy(model)
    with reporting() as report:
        losses = train(model, compiled(model))
    torch.testing.assert_close(losses, train(twin, twin), rtol=1e-3, atol=0)
    assert losses[-20:].mean() < losses[:20].mean() / 2
    assert beyond_libraries(report) == set()

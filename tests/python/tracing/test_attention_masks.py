"""Masks that hide nothing, or are exactly causal, are not built. All others stay exact."""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from nvfuser_backend._tracing.rewrites import attention
from nvfuser_backend._tracing.rewrites.attention import simplify_attention
from support import DEVICE, assert_same, aten_ops, check, compiled, needs_gpu, randn, reporting

LENGTH = 16
# Two attention kernels round their 16-bit weights differently.
OTHER_KERNEL = {"atol": 2e-2, "rtol": 2e-2}


def positions(length=LENGTH):
    return torch.arange(length, device=DEVICE)


def causal(length=LENGTH):
    return positions(length)[:, None] >= positions(length)


class LastAttention(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is F.scaled_dot_product_attention:
            given = dict(zip(("query", "key", "value", "attn_mask"), args, strict=False))
            self.arguments = (
                {"attn_mask": None, "is_causal": False, "enable_gqa": False} | given | (kwargs or {})
            )
        return function(*args, **kwargs or {})


def rewritten(program, *calls, dynamic=False, eager_draws=False, **tolerances):
    """Asserts eager's results, and returns the arguments that attention is left with."""
    last = LastAttention()

    def backend(module, _inputs):
        simplify_attention(module, eager_draws)

        def watched(*inputs):
            with last:
                return module(*inputs)

        return watched

    compiled = torch.compile(program, backend=backend, dynamic=dynamic, fullgraph=True)
    for args in calls:
        torch.manual_seed(0)
        expected = program(*args)
        torch.manual_seed(0)
        assert_same(compiled(*args), expected, **tolerances)
    return last.arguments


def simplified(module, _inputs):
    simplify_attention(module)
    return module


def attend(make_mask):
    return lambda q: F.scaled_dot_product_attention(q, q, q, make_mask())


def changed_through_a_view():
    mask = causal()
    mask[3, 5:7] = True
    return mask


def changed_through_data():
    mask = torch.zeros(LENGTH, LENGTH, device=DEVICE)
    mask.data[:, 9:] = -math.inf
    return mask


def changed_by_a_list_op():
    mask = torch.zeros(LENGTH, LENGTH, device=DEVICE)
    torch._foreach_add_([mask], [causal() * 3.0])
    return mask


@pytest.mark.parametrize(
    ("make_mask", "is_causal"),
    [
        (lambda: (positions()[:, None] >= 0).expand(2, 1, LENGTH, LENGTH), False),
        (lambda: torch.zeros(LENGTH, LENGTH, device=DEVICE), False),
        (causal, True),
        (lambda: torch.where(causal(), 0.0, -math.inf), True),
    ],
)
def test_masks_that_say_nothing_new_are_dropped(make_mask, is_causal):
    arguments = rewritten(attend(make_mask), [randn(2, 2, LENGTH, 8)])
    assert (arguments["attn_mask"], arguments["is_causal"]) == (None, is_causal)


@pytest.mark.parametrize(
    "make_mask",
    [
        lambda: causal() & (positions()[:, None] - positions() < 15),
        lambda: torch.where(causal(), 0.0, -3.0),
        lambda: causal() | (torch.rand(LENGTH, LENGTH, device=DEVICE) > 1 - 1e-9),
        changed_through_a_view,
        changed_through_data,
        changed_by_a_list_op,
    ],
    ids=["window", "soft", "random", "view", "data", "list op"],
)
def test_other_masks_stay(make_mask):
    assert rewritten(attend(make_mask), [randn(2, 2, LENGTH, 8)])["attn_mask"] is not None


def test_a_padding_mask_stays_though_it_first_hides_nothing():
    def program(q, kept):
        return F.scaled_dot_product_attention(q, q, q, attn_mask=positions()[None] < kept)

    calls = [(randn(2, 2, LENGTH, 8), torch.tensor(kept, device=DEVICE)) for kept in (LENGTH, 5)]
    assert rewritten(program, *calls)["attn_mask"] is not None


def ones(length, dtype=torch.bool):
    return torch.ones(length, length, dtype=dtype, device=DEVICE)


def distance(length):
    return positions(length)[:, None] - positions(length)


def unpacked(length, before=1):
    """How Hugging Face keeps the sequences of a packed row apart."""
    ids = positions(length)[None]
    sequence = (torch.diff(ids, prepend=ids[:, :1] - before) != 1).cumsum(-1)[0]
    return sequence[positions(length)[:, None]] == sequence[positions(length)]


OF_ANY_LENGTH = {
    "expanded": (lambda n: (positions(n)[:, None] >= 0).expand(2, 1, n, n), "open"),
    "zeros": (lambda n: torch.zeros(1, n, device=DEVICE), "open"),
    "compared": (causal, "causal"),
    "strict": (lambda n: ~(positions(n)[None] + 1 > positions(n + 3)[1:-2, None]), "causal"),
    "tril": (lambda n: ones(n, torch.float32).tril().bool(), "causal"),
    "triu": (lambda n: torch.full((n, n), -math.inf, device=DEVICE).triu(1), "causal"),
    "filled": (lambda n: ones(n, torch.float32).new_zeros(n, n).masked_fill(~causal(n), -math.inf), "causal"),
    "chosen": (lambda n: torch.where(causal(n), 0.0, -math.inf), "causal"),
    "unpacked": (lambda n: causal(n) & unpacked(n), "causal"),
    "window": (lambda n: causal(n) & (distance(n) < 8), "other"),
    "short": (lambda n: distance(n) < 8, "other"),
    "ahead": (lambda n: ones(n).tril(1), "other"),
    "reversed": (lambda n: ones(n).triu(), "other"),
    "transposed": (lambda n: causal(n).t(), "other"),
    "reshaped": (lambda n: (positions(n * n) >= 0).view(n, n) & ones(n).triu(), "other"),
    "strided": (lambda n: positions(2 * n)[::2, None] >= positions(n), "other"),
    "from the end": (lambda n: positions(n + 1)[-n:, None] >= positions(n), "other"),
    "first row": (lambda n: causal(n)[:1], "other"),
    "first column": (lambda n: causal(n)[:, 1][:, None] & causal(n), "other"),
    "one row at first": (lambda n: causal(n)[: n // 4].expand(n, n) if n < 8 else ~ones(n).triu(2), "other"),
    "soft": (lambda n: torch.where(causal(n), 0.0, -3.0), "other"),
    "added ones": (lambda n: ones(n, torch.float32).tril(), "other"),
    "narrow": (lambda n: (positions(n)[:, None] + 120).to(torch.int8) - 120 >= positions(n), "other"),
    "wrapping": (lambda n: positions(n)[None] + (2**63 - 9) >= 0, "other"),
    "broken range": (
        lambda n: torch.cat([positions(1) + 5, positions(n)[1:]])[:, None] >= positions(n),
        "other",
    ),
    "counted": (lambda n: causal(n) & unpacked(n, before=2), "other"),
    "sorted": (lambda n: positions(n).sort(descending=True)[0][:, None] >= positions(n), "other"),
}


@pytest.mark.parametrize("name", OF_ANY_LENGTH)
def test_a_mask_of_dynamic_size_is_dropped_only_if_that_is_right_at_every_size(name):
    make_mask, pattern = OF_ANY_LENGTH[name]

    def program(q):
        return F.scaled_dot_product_attention(q, q, q, make_mask(q.shape[2]))

    arguments = rewritten(program, *([randn(2, 2, length, 8)] for length in (6, 20)), dynamic=True)
    assert (arguments["attn_mask"] is None) == (pattern != "other")
    assert arguments["is_causal"] == (pattern == "causal")


@pytest.mark.parametrize(("family", "is_causal"), [("bert", False), ("gpt2", True), ("llama", True)])
def test_hugging_face_models_of_dynamic_size_get_no_mask(family, is_causal):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "use_cache": False}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **sizes))
    model = model.eval().to(DEVICE)
    calls = [[positions(batch * length).reshape(batch, length).clone()] for batch, length in ((3, 5), (4, 9))]
    arguments = rewritten(lambda ids: model(ids).last_hidden_state, *calls, dynamic=True)
    assert (arguments["attn_mask"], arguments["is_causal"]) == (None, is_causal)


def multiplied_positions():
    position = torch.arange(300.0, device=DEVICE)[:, None] @ torch.ones(1, 1, device=DEVICE)
    return position.float() >= position.float().t()


def under_autocast():
    with torch.autocast(DEVICE, torch.bfloat16):
        return multiplied_positions()


def with_another_default_type():
    torch.set_default_dtype(torch.bfloat16)
    position = positions(300) * 1.0
    torch.set_default_dtype(torch.float32)
    return position[:, None] >= position


@pytest.mark.parametrize("make_mask", [under_autocast, with_another_default_type, multiplied_positions])
def test_a_mask_that_depends_on_settings_stays(make_mask):
    assert rewritten(attend(make_mask), [randn(1, 1, 300, 8)])["attn_mask"] is not None


def test_a_mask_with_a_larger_batch_stays_for_attention_to_refuse():
    with pytest.raises(RuntimeError, match=r"broadcast|expand"):
        torch.compile(attend(lambda: causal().expand(3, 1, -1, -1)), backend=simplified)(
            randn(1, 2, LENGTH, 8)
        )


@pytest.mark.parametrize("scale", [0.3, 0.0, -0.5])
def test_only_a_positive_scale_is_left_to_a_causal_kernel(scale):
    def program(q):
        return F.scaled_dot_product_attention(q, q, q, causal(), scale=scale)

    assert rewritten(program, [randn(2, 2, LENGTH, 8)])["is_causal"] == (scale > 0)


@pytest.mark.parametrize(("queries", "keys"), [(8, LENGTH), (LENGTH, 8)])
@pytest.mark.parametrize("from_the_end", [False, True])
def test_causal_means_from_the_first_key(queries, keys, from_the_end):
    def program(q, k):
        mask = positions(queries)[:, None] + from_the_end * abs(keys - queries) >= positions(keys)
        return F.scaled_dot_product_attention(q, k, k, mask)

    assert rewritten(program, [randn(2, 2, queries, 8), randn(2, 2, keys, 8)])["is_causal"] != from_the_end


def test_one_attention_feeding_another():
    def program(q):
        return attend(causal)(attend(causal)(q))

    assert rewritten(program, [randn(2, 2, LENGTH, 8)])["is_causal"]


def test_dropout_keeps_its_kernel_where_eagers_draws_are_wanted():
    def program(q):
        return F.scaled_dot_product_attention(q, q, q, causal(), 0.5)

    assert rewritten(program, [randn(2, 2, LENGTH, 8)], eager_draws=True)["attn_mask"] is not None


@pytest.fixture
def fused_kernels_need_dense_rows(monkeypatch):
    """As on a GPU."""

    def kernel_for(call, ask=attention._kernel_for):
        return ask(call) if call["attn_mask"].stride(-1) == 1 else SDPBackend.MATH

    monkeypatch.setattr(attention, "_kernel_for", kernel_for)


@pytest.mark.usefixtures("fused_kernels_need_dense_rows")
def test_a_mask_that_is_expanded_along_the_keys_gets_dense_rows():
    def program(q, sees):
        return F.scaled_dot_product_attention(q, q, q, sees.expand(2, 2, LENGTH, LENGTH))

    args = randn(2, 2, LENGTH, 64, dtype=torch.float16), positions()[:, None] < 11
    assert rewritten(program, args, **OTHER_KERNEL)["attn_mask"].stride() == (0, 0, LENGTH, 1)


@pytest.mark.skipif(DEVICE == "cuda", reason="a GPU has a fused kernel for this mask")
def test_the_result_keeps_the_layout_of_eagers_kernel():
    def program(x):
        # A mask of three dimensions gets the math kernel, whose result is contiguous.
        result = attend(lambda: causal()[None])(x.transpose(1, 2))
        return result, result.view(4, LENGTH, 8) * 2

    x = randn(2, LENGTH, 2, 8)
    with reporting() as report:
        assert_same(compiled(program)(x), program(x))
    assert "scaled_dot_product" in aten_ops(report)[0]


def repeated(x):
    return x[:, :, None].expand(1, 2, 3, LENGTH, 64).reshape(1, 6, LENGTH, 64)


def grouped(q, k, v, mask=None):
    return F.scaled_dot_product_attention(q, repeated(k), repeated(v), mask, is_causal=mask is None)


def heads(dtype=torch.float16):
    return [randn(1, count, LENGTH, 64, dtype=dtype) for count in (6, 2, 2)]


def test_repeated_heads_are_left_to_the_kernel():
    assert rewritten(grouped, heads())["enable_gqa"]


def test_repeated_heads_stay_if_their_source_changes():
    def program(q, k, v):
        k = k + 1
        keys, values = repeated(k), repeated(v)
        k.zero_()
        return F.scaled_dot_product_attention(q, keys, values)

    assert not rewritten(program, heads())["enable_gqa"]


@pytest.mark.parametrize("inside", [False, True])
def test_masks_and_repeats_go_under_autocast(inside):
    def program(q, k, v):
        with torch.autocast(DEVICE, torch.bfloat16) if inside else contextlib.nullcontext():
            return grouped(q, k, v.bfloat16(), torch.where(causal(), 0.0, -math.inf))

    with torch.autocast(DEVICE, torch.bfloat16, enabled=not inside):
        arguments = rewritten(program, heads(torch.float32), **OTHER_KERNEL)
    assert (arguments["is_causal"], arguments["enable_gqa"]) == (True, True)


def test_gradients_of_shared_heads():
    args = [x.requires_grad_() for x in heads(torch.float32)]
    kernel = "efficient_attention" if DEVICE == "cuda" else "flash_attention_for_cpu"
    ops = [f"_scaled_dot_product_{kernel}{phase}" for phase in ("", "_backward")]
    check(lambda *args: grouped(*args, causal()), *args, aten=ops)


def test_repeated_heads_stay_where_sharing_would_lose_the_fused_kernel(monkeypatch):
    monkeypatch.setattr(
        attention,
        "_kernel_for",
        lambda call: SDPBackend.MATH if call.get("enable_gqa") else SDPBackend.EFFICIENT_ATTENTION,
    )
    assert not rewritten(grouped, heads())["enable_gqa"]


def test_the_kernel_is_asked_for_under_the_calls_own_settings(monkeypatch, capfd):
    found = []

    def kernel_for(call, ask=attention._kernel_for):
        found.append((ask(call), ask(call | {"query": call["query"].repeat(1, 1, 1, 2)[..., ::2]})))
        return found[-1][0]

    def program(q, k, v):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return grouped(q, k, v)

    monkeypatch.setattr(attention, "_kernel_for", kernel_for)
    args = heads()
    assert_same(compiled(program)(*args), program(*args), **OTHER_KERNEL)
    assert set(found) == {(SDPBackend.FLASH_ATTENTION, SDPBackend.ERROR)}
    assert "not used because" not in capfd.readouterr().err


@needs_gpu
@pytest.mark.parametrize(
    "order",
    [
        ["EFFICIENT_ATTENTION"],
        ["CUDNN_ATTENTION"],
        ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH", "CUDNN_ATTENTION"],
    ],
)
def test_grouped_heads_with_a_mask_keep_a_fused_kernel(order):
    backends = [getattr(SDPBackend, name) for name in order]

    def program(*args):
        with sdpa_kernel(backends, set_priority=True):
            return grouped(*args)

    args = *heads(), (randn(LENGTH, LENGTH) > 0) | causal()
    with reporting() as report:
        assert_same(compiled(program)(*args), program(*args), **OTHER_KERNEL)
    assert "scaled_dot_product" in aten_ops(report)[-1]


def test_the_back_end_builds_no_causal_mask():
    q = randn(2, 2, LENGTH, 8)
    with reporting() as report:
        result = torch.compile(attend(causal), backend="nvfuser")(q)
    assert_same(result, attend(causal)(q))
    assert "arange" not in str(report)

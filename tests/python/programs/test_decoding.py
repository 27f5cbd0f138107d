"""Steps of decoding with unmodified Hugging Face models and a static cache."""

import copy

import pytest
import torch

from support import DEVICE, aten_ops, compiled, kernels, randint, reporting

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}


@pytest.mark.parametrize(
    ("family", "batch", "kernels_a_layer"),
    [("llama", 1, 5), ("llama", 3, 5), ("qwen2", 1, 5), ("qwen3", 2, 7)],
)
@torch.no_grad()
def test_a_layer_is_few_kernels_and_no_library_call(family, batch, kernels_a_layer):
    config = transformers.AutoConfig.for_model(family, **SIZES, **HEADS)
    model = transformers.AutoModelForCausalLM.from_config(config).to(DEVICE, torch.bfloat16).eval()
    precise = copy.deepcopy(model).float()
    steps = [compiled(model, generate_products=True), model, precise]
    caches = [transformers.StaticCache(config=config, max_cache_len=48) for _ in steps]
    prompt = randint(96, batch, 20)
    for each, cache in zip((model, model, precise), caches, strict=True):
        each(prompt, past_key_values=cache)

    # On a GPU, enough steps to be recorded and replayed.
    for token in randint(96, 12 if DEVICE == "cuda" else 2, batch, 1):
        with reporting() as report:
            ours, eager, exact = (
                step(token, past_key_values=cache).logits for step, cache in zip(steps, caches, strict=True)
            )
        assert (ours - exact).norm() <= 2 * (eager - exact).norm()
        assert not aten_ops(report), report
        assert kernels(report).count("Attention") == 2, report
        # Beside the layers: the rotation's angles, the mask, the caches' lengths, and the head.
        assert len(kernels(report)) <= 2 * kernels_a_layer + 4, report

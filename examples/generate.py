"""Generates text with Hugging Face's generate(), a static cache and a compiled forward pass.

    python examples/generate.py "Once upon a time" --tokens 200 --dtype bfloat16 --int8

Needs transformers, and downloads 350 MB the first time. With no GPU it uses the emulator, and is slow.
"""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import nvfuser_backend

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("prompt", nargs="?", default="A compiler is a program that")
parser.add_argument("--tokens", type=int, default=8, help="how many to add")
parser.add_argument(
    "--model", default="distilbert/distilgpt2", help="a causal language model's name or folder"
)
parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
parser.add_argument("--int8", action="store_true", help="keep the layers' weights in 8 bits")
args = parser.parse_args()


class Int8Linear(torch.nn.Module):
    """Plain PyTorch. Compiled, it converts each weight as the product reads it."""

    def __init__(self, weight, bias):
        super().__init__()
        scales = weight.float().abs().amax(1, keepdim=True).clamp_min(1e-8) / 127
        self.register_buffer("codes", (weight / scales).round().to(torch.int8).contiguous())
        self.register_buffer("scales", scales.to(weight.dtype))
        self.bias = bias

    def forward(self, x):
        return torch.nn.functional.linear(x, self.codes.to(x.dtype) * self.scales, self.bias)


def quantize(model):
    for name, layer in list(model.base_model.named_modules()):
        if isinstance(layer, torch.nn.Linear | Conv1D):
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            model.base_model.set_submodule(name, Int8Linear(weight.detach(), layer.bias))


device, options = ("cuda", None) if torch.cuda.is_available() else ("cpu", {"target": "emulator"})
tokenizer = AutoTokenizer.from_pretrained(args.model)
model = AutoModelForCausalLM.from_pretrained(args.model, dtype=args.dtype).to(device).eval()
if args.int8:
    quantize(model)
prompt = tokenizer(args.prompt, return_tensors="pt").to(device)


def generate():
    tokens = model.generate(
        **prompt,
        max_new_tokens=args.tokens,
        do_sample=False,
        pad_token_id=tokenizer.eos_token_id,
        # Every step then has the same sizes, and can replay one CUDA graph.
        cache_implementation="static",
        # Otherwise transformers compiles it too, with Inductor.
        disable_compile=True,
    )
    return tokens[0].tolist()


def show(name):
    # Calls compile until the cache is reused, and CUDA graphs are recorded after that.
    for _ in range(2 if device == "cuda" else 0):
        generate()
    start = time.perf_counter()
    tokens = generate()
    rate = (len(tokens) - prompt.input_ids.shape[1]) / (time.perf_counter() - start)
    print(f"{name + ':':9}{tokenizer.decode(tokens)!r}")
    return rate


eager_rate = show("eager")
model.forward = torch.compile(model.forward, backend="nvfuser", options=options)
rate = show("nvfuser")
print(f"{nvfuser_backend.stats()['kernel_launches']} launches of generated kernels")
if device == "cuda":
    print(f"{rate:.0f} tokens a second; eager {eager_rate:.0f}")

"""Generated matrix products with nothing around them, beside cuBLAS, in turns and on random data.

python plain_products.py --json out.json
"""

import argparse
import functools
import json
import re
import statistics
from pathlib import Path

import torch

from common import as_accurate
from kernels import gpu_microseconds

# The tokens of a step, and the inputs and outputs of a linear layer, in the models of model_cases.py.
LAYERS = {
    "vit.up": (12608, 768, 3072),
    "bert.attention": (8192, 768, 768),
    "bert.down": (8192, 3072, 768),
    "gpt2.qkv": (8192, 768, 2304),
    "gpt2.head": (8192, 768, 50264),
    "llama.query": (4096, 2048, 2048),
    "llama.key": (4096, 2048, 512),
    "llama.up": (4096, 2048, 8192),
    "llama.down": (4096, 8192, 2048),
}


def operands(tokens: int, inputs: int, outputs: int) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    randn = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    x, weight, gradient = randn(tokens, inputs), randn(outputs, inputs), randn(tokens, outputs)
    return {"forward": (x, weight.T), "input": (gradient, weight), "weight": (gradient.T, x)}


def measure(left: torch.Tensor, right: torch.Tensor, turns: int = 3) -> dict:
    torch._dynamo.reset()
    options = {"generate_products": True, "strict": True}
    generated = torch.compile(lambda a, b: a @ b, backend="nvfuser", dynamic=False, options=options)
    correct = as_accurate(generated(left, right), left @ right, left.float() @ right.float())
    steps = [functools.partial(product, left, right) for product in (torch.mm, generated)]
    times = [[gpu_microseconds(step, repeats=3) for step in steps] for _ in range(turns)]
    library, ours = map(statistics.median, zip(*times, strict=True))
    return {"cublas_us": library, "us": ours, "correct": correct}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="regular expression on 'layer/pass'")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    rows = {}
    print(f"{'microseconds':24}{'cuBLAS':>9}{'nvfuser':>9}")
    for layer, sizes in LAYERS.items():
        for name, pair in operands(*sizes).items():
            if re.search(args.k, name := f"{layer}/{name}"):
                row = rows[name] = measure(*pair)
                print(f"{name:24}{row['cublas_us']:9.1f}{row['us']:9.1f}", "" if row["correct"] else "WRONG")
    share = statistics.geometric_mean(row["cublas_us"] / row["us"] for row in rows.values())
    print(f"{share:.1%} of cuBLAS's speed over {len(rows)} products")
    if args.json:
        machine = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
        args.json.write_text(json.dumps({**machine, "cases": rows}, indent=1))
    if not all(row["correct"] for row in rows.values()):
        raise SystemExit("some products are wrong")


if __name__ == "__main__":
    main()

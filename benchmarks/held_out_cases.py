"""Other programs of the families of kernel_cases.py, in the same numbers. Do not tune on them."""

import torch
import torch.nn.functional as F

from kernel_cases import Case, affine, both, layer_norm, nhwc, randn, rms_norm, rotate


def squared_relu(x, bias):
    return F.relu(x + bias).square()


def highway(x, update, gate):
    return torch.lerp(x, update.tanh(), gate.sigmoid())


def merge_heads(x, gate):
    return x.transpose(1, 2).flatten(2) * gate.sigmoid()


def tokens_to_image(tokens, image):
    return image + tokens.mT.unflatten(-1, image.shape[2:])


def latent_rope(q, cos, sin):
    plain, positional = q.transpose(1, 2).split((128, 64), dim=-1)
    return torch.cat((plain, rotate(positional, cos.detach(), sin.detach())), dim=-1)


def token_shift(x, mix):
    return x + (F.pad(x, (0, 0, 1, -1)) - x) * mix


def prepend_token(patches, token, position):
    return torch.cat((token.expand(len(patches), -1, -1), patches), dim=1) + position


def embed_scale_norm(ids, table, weight):
    return rms_norm(F.embedding(ids, table) * 48.0, weight)


def weighted_loss(logits, labels, weights):
    return (F.cross_entropy(logits.float(), labels, reduction="none") * weights.detach()).sum()


def sequence_log_probability(logits, tokens):
    return logits.float().log_softmax(-1).gather(-1, tokens[..., None]).sum((1, 2))


def norm_then_gelu(x, weight, bias):
    return F.gelu(layer_norm(x, weight, bias), approximate="tanh")


def deep_norm(x, update, weight, bias):
    return layer_norm(1.86 * x + update, weight, bias)


def norm_then_add(x, residual, weight):
    return residual + rms_norm(x, weight)


def drop_path_norm(x, residual, weight):
    keep = torch.empty_like(x[:, :1, :1]).bernoulli_(0.9)
    return rms_norm(residual + x * keep / 0.9, weight)


def biased_softmax(scores, bias):
    return (scores.float() + bias.detach()).softmax(-1).to(scores.dtype)


def batch_norm_add_relu(x, shortcut, weight, bias):
    return (F.batch_norm(x, None, None, weight, bias, training=True) + shortcut).relu()


def batch_norm_leaky(x, weight, bias):
    return F.leaky_relu(F.batch_norm(x, None, None, weight, bias, training=True), 0.1)


def group_norm_mish(x, weight, bias):
    return F.mish(F.group_norm(x, 8, weight, bias))


def group_norm_relu(x, weight, bias):
    return F.group_norm(x, 16, weight, bias).relu()


def pair(*shape: int) -> list[torch.Tensor]:
    return [randn(*shape), randn(*shape)]


CASES: list[Case] = [
    *both("squared_relu", "pointwise", squared_relu, lambda: [randn(12288, 9216), randn(9216)]),
    *both("highway", "pointwise", highway, lambda: [*pair(40960, 1280), randn(40960, 1280)]),
    Case(
        "moving_average",
        "pointwise",
        lambda average, x: 0.999 * average + 0.001 * x.float(),
        lambda: [randn(50257, 1023, dtype=torch.float32), randn(50257, 1023)],
    ),
    Case("merge_heads", "transpose", merge_heads, lambda: [randn(16, 20, 2048, 96), randn(16, 2048, 1920)]),
    Case(
        "tokens_to_image",
        "transpose",
        tokens_to_image,
        lambda: [randn(48, 2304, 640), randn(48, 640, 48, 48)],
    ),
    *both(
        "latent_rope",
        "resize",
        latent_rope,
        lambda: [randn(2, 4096, 64, 192), *pair(4096, 64)],
        linear=True,
    ),
    *both("token_shift", "resize", token_shift, lambda: [randn(16, 2048, 2560), randn(2560)]),
    Case(
        "prepend_token",
        "resize",
        prepend_token,
        lambda: [randn(384, 256, 1024), randn(1, 1, 1024), randn(257, 1024)],
    ),
    Case(
        "embed_scale_norm",
        "index",
        embed_scale_norm,
        lambda: [torch.randperm(40960).view(10, 4096), randn(40960, 2304), randn(2304)],
    ),
    *both(
        "weighted_loss_32003",
        "index",
        weighted_loss,
        lambda: [randn(8192, 32003), torch.randint(32003, (8192,)), torch.rand(8192)],
    ),
    *both(
        "sequence_log_probability",
        "index",
        sequence_log_probability,
        lambda: [randn(4, 768, 102400), torch.randint(102400, (4, 768))],
    ),
    Case("row_peaks", "reduction", lambda x: x.abs().amax(-1), lambda: [randn(40960, 5120)]),
    Case("column_variances", "reduction", lambda x: x.float().var(0), lambda: [randn(131072, 1536)]),
    Case(
        "mean_squared_error",
        "reduction",
        lambda x, y: F.mse_loss(x.float(), y.float()),
        lambda: pair(128, 3, 512, 512),
    ),
    Case("pool_images", "reduction", lambda x: x.mean((2, 3)), lambda: [nhwc(512, 1536, 16, 16)]),
    *both("norm_then_gelu_512", "row_norm", norm_then_gelu, lambda: affine(randn(64, 3000, 512))),
    *both("deep_norm_2560", "row_norm", deep_norm, lambda: [randn(24576, 2560), *affine(randn(24576, 2560))]),
    *both("rms_norm_7168", "row_norm", rms_norm, lambda: [randn(16384, 7168), randn(7168)]),
    *both(
        "norm_then_add_3584",
        "row_norm",
        norm_then_add,
        lambda: [*pair(16384, 3584), randn(3584)],
        spared=2,
    ),
    Case(
        "drop_path_norm.train",
        "row_norm",
        drop_path_norm,
        lambda: [*pair(192, 257, 1408), randn(1408)],
        train=True,
        random=True,
    ),
    *both(
        "biased_softmax_577",
        "row_norm",
        biased_softmax,
        lambda: [randn(24, 16, 577, 577), randn(16, 577, 577)],
    ),
    *both("log_softmax_49152", "row_norm", lambda x: x.log_softmax(-1), lambda: [randn(3072, 49152)]),
    *both("unit_rows_1536", "row_norm", lambda x: F.normalize(x, dim=-1), lambda: [randn(81920, 1536)]),
    *both(
        "batch_norm_add_relu_nchw",
        "channel_norm",
        batch_norm_add_relu,
        lambda: [randn(192, 512, 28, 28), *affine(randn(192, 512, 28, 28), 1)],
    ),
    *both(
        "batch_norm_leaky_nhwc", "channel_norm", batch_norm_leaky, lambda: affine(nhwc(64, 128, 104, 104), 1)
    ),
    *both(
        "group_norm_mish_nchw", "channel_norm", group_norm_mish, lambda: affine(randn(256, 256, 32, 32), 1)
    ),
    *both("group_norm_relu_nhwc", "channel_norm", group_norm_relu, lambda: affine(nhwc(32, 256, 96, 96), 1)),
]

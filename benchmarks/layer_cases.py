"""What lies between the products of transformers, diffusers and timm models, at their sizes and layouts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from kernel_cases import Case, affine, both, layer_norm, nhwc, randn, rms_norm, rotate


def floats(*shape: int) -> Tensor:
    return randn(*shape, dtype=torch.float32)


def cos_sin(*shape: int, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    angles = 100 * torch.rand(shape)
    return [angles.cos().to(dtype), angles.sin().to(dtype)]


def padding_mask(batch: int, length: int) -> Tensor:
    return (torch.arange(length) < torch.randint(length // 4, length + 1, (batch, 1))).long()


def plain_norm(x):
    return F.layer_norm(x, x.shape[-1:], eps=1e-6)


def dit_gate_modulate(x, update, conditioning):
    _, _, gate, shift, scale, _ = conditioning[:, None].chunk(6, dim=-1)
    x = x + gate * update
    return x, plain_norm(x) * (1 + scale) + shift


def sd3_dual_modulate(x, conditioning):
    shift, scale, *_, shift2, scale2, _ = conditioning[:, None].chunk(9, dim=-1)
    x = plain_norm(x)
    return x * (1 + scale) + shift, x * (1 + scale2) + shift2


def wan_modulate(x, update, table, time):
    _, _, _, shift, scale, _ = (table + time.float()).chunk(6, dim=1)
    x = x + update
    return x, (plain_norm(x.float()) * (1 + scale) + shift).type_as(x)


def gemma_norm(x, weight):
    y = x.float()
    return (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6) * (1 + weight.float())).type_as(x)


def gemma_norm_pair(update, residual, post_weight, pre_weight):
    x = residual + gemma_norm(update, post_weight)
    return x, gemma_norm(x, pre_weight)


def mamba2_gated_norm(x, gate, weight):
    y = x.float() * F.silu(gate.float())
    return weight * (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def qwen3_next_gated_norm(x, gate, weight):
    return (rms_norm(x, weight) * F.silu(gate.float())).to(x.dtype).flatten(2)


def flux_norm_rope(text, image, text_weight, image_weight, cos, sin):
    """Queries of both streams are normalised by head, joined, and rotated in neighbouring pairs."""
    streams = ((text, text_weight), (image, image_weight))
    q = torch.cat([F.rms_norm(x.unflatten(-1, (24, 128)), (128,), w, 1e-6) for x, w in streams], dim=1)
    real, imaginary = q.unflatten(-1, (-1, 2)).unbind(-1)
    turned = torch.stack((-imaginary, real), dim=-1).flatten(3)
    return (q.float() * cos.detach()[:, None] + turned.float() * sin.detach()[:, None]).to(q.dtype)


def wan_norm_rope(q, weight, cos, sin):
    """The norm spans all heads. The tables hold the angles of frame, row and column side by side."""
    q = F.rms_norm(q, q.shape[-1:], weight, 1e-6).unflatten(2, (-1, 128))
    even, odd = q.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = cos.detach()[..., 0::2], sin.detach()[..., 1::2]
    rotated = torch.empty_like(q)
    rotated[..., 0::2] = even * cos - odd * sin
    rotated[..., 1::2] = even * sin + odd * cos
    return rotated


def neox_partial_rope(q, k, cos, sin):
    cos, sin, width = cos.detach(), sin.detach(), cos.shape[-1]
    return tuple(torch.cat((rotate(x[..., :width], cos, sin), x[..., width:]), dim=-1) for x in (q, k))


def qwen_vl_vision_rope(q, k, angles):
    angles = torch.cat((angles, angles), dim=-1).detach()[:, None]
    return tuple(rotate(x.float(), angles.cos(), angles.sin()).to(x.dtype) for x in (q, k))


def gpt_oss_swiglu(x):
    gate, up = x[..., ::2].clamp(max=7.0), x[..., 1::2].clamp(-7.0, 7.0)
    return (up + 1) * (gate * torch.sigmoid(1.702 * gate))


def sdxl_geglu(x):
    value, gate = x.chunk(2, dim=-1)
    return value * F.gelu(gate)


def dac_snake(x, alpha):
    return x + (alpha + 1e-9).reciprocal() * torch.sin(alpha * x).pow(2)


def flux_join_branches(attended, hidden):
    return torch.cat((attended.transpose(1, 2).flatten(2), F.gelu(hidden, approximate="tanh")), dim=2)


def convnext_layer_scale(shortcut, x, gamma):
    return shortcut + (gamma * x).permute(0, 3, 1, 2)


def swin_merge_patches(x, weight, bias):
    corners = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
    return layer_norm(torch.cat(corners, dim=-1).flatten(1, 2), weight, bias)


def swin_shift_windows(x, weight, bias):
    batch, height, width, channels = x.shape
    shifted = layer_norm(x, weight, bias).roll((-3, -3), (1, 2))
    windows = shifted.view(batch, height // 7, 7, width // 7, 7, channels).transpose(2, 3)
    return windows.reshape(-1, 49, channels)


def dc_ae_upsample(convolved, x):
    return F.pixel_shuffle(convolved, 2) + F.pixel_shuffle(x.repeat_interleave(2, dim=1), 2)


def convnext_layer_norm_2d(x, weight, bias):
    return layer_norm(x.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2)


def convnext_gelu_grn(x, weight, bias):
    x = F.gelu(x)
    response = x.norm(p=2, dim=(1, 2), keepdim=True)
    return x + torch.addcmul(bias, weight, x * (response / (response.mean(-1, keepdim=True) + 1e-6)))


def evo_norm_s0(x, weight, bias, v):
    groups = x.unflatten(1, (32, -1))
    variance = groups.float().var((2, 3, 4), correction=0, keepdim=True)
    std = (variance + 1e-5).sqrt().to(x.dtype).expand(groups.shape).reshape(x.shape)
    weight, bias, v = (p.view(1, -1, 1, 1).to(x.dtype) for p in (weight, bias, v))
    return x * (x * v).sigmoid() / std * weight + bias


def instance_norm_relu(x, weight, bias):
    return F.instance_norm(x, weight=weight, bias=bias).relu()


def wan_vae_norm_silu(x, gamma):
    return F.silu(F.normalize(x, dim=1) * x.shape[1] ** 0.5 * gamma)


def dino_weight_norm(direction, magnitude):
    return direction * (magnitude / direction.norm(dim=1, keepdim=True))


def router_balance_loss(logits):
    experts, probabilities = logits.shape[-1], logits.softmax(-1)
    load = F.one_hot(probabilities.topk(8).indices, experts).float().mean(0)
    return probabilities, experts * (load * probabilities.mean(0)).sum()


def kl_distillation(student, teacher, labels):
    student, teacher = (F.log_softmax(x.float() / 2, dim=-1) for x in (student, teacher.detach()))
    divergence = F.kl_div(student, teacher, reduction="none", log_target=True).sum(-1)
    counted = labels != -100
    return 4 * (divergence * counted).sum() / counted.sum()


def label_smoothing(logits, labels):
    log_probabilities = logits.float().log_softmax(-1)
    chosen = log_probabilities.gather(-1, labels[:, None]).squeeze(1)
    return -(0.9 * chosen + 0.1 * log_probabilities.mean(-1)).mean()


def grpo_log_probs_entropy(logits, tokens):
    logits = logits[:, :-1].float() / 0.7
    chosen = logits.gather(-1, tokens[..., None]).squeeze(-1) - logits.logsumexp(-1)
    log_probabilities = logits.log_softmax(-1)
    return chosen, -(log_probabilities.exp() * log_probabilities).sum(-1)


def rescaled_guidance(predictions, latents):
    """Classifier-free guidance on a video's latents, and the Euler step that follows."""
    free, prompted = predictions.chunk(2)
    guided = free + 5.0 * (prompted - free)
    prompted_std, guided_std = (x.std((1, 2, 3, 4), keepdim=True) for x in (prompted, guided))
    return latents - 0.02 * (0.7 * guided * (prompted_std / guided_std) + 0.3 * guided)


def masked_mean_pool(x, mask):
    mask = mask[..., None].expand(x.shape).to(x.dtype)
    return F.normalize((x * mask).sum(1) / mask.sum(1).clamp(min=1e-9), dim=1)


CASES: list[Case] = [
    *both(
        "dit_gate_modulate",
        "row_norm",
        dit_gate_modulate,
        lambda: [randn(128, 256, 1152), randn(128, 256, 1152), randn(128, 6 * 1152)],
    ),
    Case(
        "sd3_dual_modulate", "row_norm", sd3_dual_modulate, lambda: [randn(8, 4096, 1536), randn(8, 9 * 1536)]
    ),
    *both(
        "wan_modulate",
        "row_norm",
        wan_modulate,
        lambda: [randn(1, 32760, 1536), randn(1, 32760, 1536), floats(1, 6, 1536), randn(1, 6, 1536)],
        spared=2,
    ),
    *both(
        "gemma_norm_pair",
        "row_norm",
        gemma_norm_pair,
        lambda: [randn(2, 4096, 5376), randn(2, 4096, 5376), randn(5376), randn(5376)],
    ),
    *both(
        "mamba2_gated_norm",
        "row_norm",
        mamba2_gated_norm,
        lambda: [randn(4, 2048, 5120), randn(4, 2048, 10576)[..., :5120], randn(5120)],
    ),
    *both(
        "qwen3_next_gated_norm",
        "row_norm",
        qwen3_next_gated_norm,
        lambda: [randn(4, 4096, 32, 128), randn(4, 4096, 32, 128), randn(128)],
    ),
    *both(
        "flux_norm_rope",
        "row_norm",
        flux_norm_rope,
        lambda: [randn(4, 512, 3072), randn(4, 4096, 3072), randn(128), randn(128), *cos_sin(4608, 128)],
    ),
    Case(
        "wan_norm_rope",
        "row_norm",
        wan_norm_rope,
        lambda: [randn(1, 32760, 1536), randn(1536), *cos_sin(1, 32760, 1, 128)],
    ),
    Case("dino_weight_norm", "row_norm", dino_weight_norm, lambda: [floats(131072, 384), floats(131072, 1)]),
    *both("gpt_oss_swiglu", "pointwise", gpt_oss_swiglu, lambda: [3 * randn(16384, 5760)]),
    *both("sdxl_geglu", "pointwise", sdxl_geglu, lambda: [randn(4, 4096, 5120)]),
    *both("dac_snake", "pointwise", dac_snake, lambda: [floats(16, 96, 16896), 0.5 + torch.rand(1, 96, 1)]),
    *both(
        "neox_partial_rope",
        "layout",
        neox_partial_rope,
        lambda: [
            *randn(4, 2048, 32, 3 * 128).transpose(1, 2).chunk(3, dim=-1)[:2],
            *cos_sin(2048, 32, dtype=torch.bfloat16),
        ],
        linear=True,
    ),
    Case(
        "qwen_vl_vision_rope",
        "layout",
        qwen_vl_vision_rope,
        lambda: [*randn(32768, 3, 16, 80).unbind(1)[:2], 64 * torch.rand(32768, 40)],
    ),
    Case(
        "flux_join_branches",
        "layout",
        flux_join_branches,
        lambda: [randn(1, 4608, 24, 128).transpose(1, 2), randn(1, 4608, 12288)],
    ),
    *both(
        "convnext_layer_scale",
        "layout",
        convnext_layer_scale,
        lambda: [floats(128, 256, 28, 28), randn(128, 28, 28, 256), floats(256)],
        spared=2,
    ),
    *both(
        "swin_merge_patches",
        "layout",
        swin_merge_patches,
        lambda: [randn(128, 56, 56, 128), randn(512), randn(512)],
    ),
    *both("swin_shift_windows", "layout", swin_shift_windows, lambda: affine(randn(128, 56, 56, 128))),
    Case(
        "dc_ae_upsample",
        "layout",
        dc_ae_upsample,
        lambda: [randn(1, 1024, 256, 256), randn(1, 512, 256, 256)],
    ),
    *both(
        "convnext_layer_norm_2d",
        "channel_norm",
        convnext_layer_norm_2d,
        lambda: affine(nhwc(256, 96, 56, 56), 1),
    ),
    *both("convnext_gelu_grn", "channel_norm", convnext_gelu_grn, lambda: affine(randn(128, 28, 28, 768))),
    *both(
        "evo_norm_s0",
        "channel_norm",
        evo_norm_s0,
        lambda: [nhwc(64, 256, 56, 56), floats(256), floats(256), floats(256)],
    ),
    Case(
        "instance_norm_relu", "channel_norm", instance_norm_relu, lambda: affine(randn(16, 64, 256, 256), 1)
    ),
    Case(
        "wan_vae_norm_silu",
        "channel_norm",
        wan_vae_norm_silu,
        lambda: [randn(1, 192, 4, 240, 416), randn(192, 1, 1, 1)],
    ),
    # In bfloat16 many logits would tie, and back ends may break ties differently.
    *both("router_balance_loss", "loss", router_balance_loss, lambda: [floats(48 * 4096, 128)]),
    *both(
        "kl_distillation",
        "loss",
        kl_distillation,
        lambda: [
            randn(512, 151936),
            randn(512, 151936),
            torch.randint(151936, (512,)).masked_fill(torch.arange(512) < 32, -100),
        ],
    ),
    *both(
        "label_smoothing",
        "loss",
        label_smoothing,
        lambda: [randn(4096, 21843), torch.randint(21843, (4096,))],
    ),
    *both(
        "grpo_log_probs_entropy",
        "loss",
        grpo_log_probs_entropy,
        lambda: [randn(4, 257, 151936), torch.randint(151936, (4, 256))],
    ),
    Case(
        "rescaled_guidance",
        "reduction",
        rescaled_guidance,
        lambda: [randn(8, 16, 21, 90, 160), floats(4, 16, 21, 90, 160)],
    ),
    Case(
        "masked_mean_pool",
        "reduction",
        masked_mean_pool,
        lambda: [randn(256, 512, 1024), padding_mask(256, 512)],
    ),
]

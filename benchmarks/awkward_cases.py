"""Common ops at shapes and layouts that a scheduler easily gets wrong. For kernels.py."""

import functools

import torch
import torch.nn.functional as F

from kernel_cases import Case, nhwc, randn

ELEMENTS = 1 << 25


def trained(name, family, program, *makers):
    return Case(f"{name}.train", family, program, lambda: [make() for make in makers], train=True)


def contiguous(*shape, dtype=torch.bfloat16):
    return functools.partial(randn, *shape, dtype=dtype)


def channels_last(*shape):
    return functools.partial(nhwc, *shape)


def rotate_at(x, cos, sin, positions):
    return x * cos[positions][:, None] + x.flip(-1) * sin[positions][:, None]


def rotation_inputs(width):
    tokens = ELEMENTS // 8 // width
    return lambda: [
        randn(tokens, 8, width),
        *(randn(8192, width, dtype=torch.float32) for _ in range(2)),
        torch.randint(8192, (tokens,)),
    ]


def edge_inputs(width):
    edges = ELEMENTS // width
    return lambda: [randn(edges // 8, width), *(torch.randint(edges // 8, (edges,)) for _ in range(2))]


def along_edges(x, sources, targets):
    return x[sources] * x[targets]


def reflect(x):
    return F.pad(x.relu(), (1, 1, 1, 1), mode="reflect")


def bilinear(scale):
    return lambda x: F.interpolate(x, scale_factor=scale, mode="bilinear")


def spatial_gate(x):
    return x * (x.amax(1, keepdim=True) + x.mean(1, keepdim=True)).sigmoid()


CASES = [
    Case(
        "widen_and_scale",
        "pointwise",
        lambda x, scales: x.float() * scales[:, None],
        lambda: [randn(32768, 1024), randn(32768, dtype=torch.float32)],
    ),
    Case("rotate_at_64", "gather", rotate_at, rotation_inputs(64)),
    Case("rotate_at_1024", "gather", rotate_at, rotation_inputs(1024)),
    Case("along_edges", "gather", along_edges, edge_inputs(64)),
    Case("along_edges.train", "gather", along_edges, edge_inputs(64), train=True),
    trained(
        "transpose_16",
        "transpose",
        lambda x, y: x.t() * y,
        contiguous(16, ELEMENTS // 16, dtype=torch.float32),
        contiguous(ELEMENTS // 16, 16, dtype=torch.float32),
    ),
    trained("reflect_nchw", "image", reflect, contiguous(64, 32, 112, 112)),
    trained("reflect_nhwc", "image", reflect, channels_last(64, 32, 112, 112)),
    trained("bilinear_2_nchw", "image", bilinear(2.0), contiguous(64, 32, 112, 112)),
    trained("bilinear_2_nhwc", "image", bilinear(2.0), channels_last(128, 60, 57, 57)),
    trained("bilinear_8_nchw", "image", bilinear(8.0), contiguous(8, 24, 64, 64)),
    trained("average_pool_57", "image", lambda x: F.avg_pool2d(x.relu(), 2), contiguous(128, 60, 57, 57)),
    trained("spatial_gate_7", "norm", spatial_gate, contiguous(512, 1280, 7, 7)),
    trained("softmax_above_3", "norm", lambda x: x.softmax(1), contiguous(ELEMENTS // 192, 64, 3)),
]

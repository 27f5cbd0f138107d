"""Fusions that are written by hand, and the layouts that they declare."""

import pytest
import torch
import torch.nn.functional as F

from nvfuser_backend import FusionDefinition, compute_tensor_descriptor, explain
from nvfuser_backend._running import targets
from support import DEVICE, assert_same, counting, kernels, quarters, randint, randn

T, N = True, None


def rebuilt(fd):
    scope = {}
    exec(str(fd), scope)
    return scope["fd"]


def doubling(*args, **declaration):
    fd = FusionDefinition()
    fd.add_output(fd.ops.mul(fd.define_tensor(*args, **declaration), 2))
    return fd


@pytest.mark.parametrize(
    ("sizes", "strides", "contiguity", "stride_order"),
    [
        ([2, 2, 2, 2], [8, 4, 2, 1], [T, T, T, T], [3, 2, 1, 0]),
        ([2, 1, 3, 1, 4], [24, 4, 8, 4, 2], [T, T, N, N, False], [4, 2, 3, 1, 0]),
        ([2, 2, 2, 2], [8, 4, 0, 2], [T, T, N, False], [3, 2, 1, 0]),
        ([2, 3, 4, 5], [60, 1, 15, 3], [T, T, T, T], [3, 0, 2, 1]),
        ([3, 4], [5, 1], [False, T], [1, 0]),
        ([], [], [], []),
    ],
)
def test_a_descriptor_describes_its_tensor(sizes, strides, contiguity, stride_order):
    assert compute_tensor_descriptor(sizes, strides) == (contiguity, stride_order)

    x = randn(200).as_strided(sizes, strides)
    fd = doubling(sizes, contiguity=contiguity, stride_order=stride_order)
    assert torch.equal(fd.execute([x])[0], x * 2)


def test_a_descriptor_needs_a_stride_for_each_size():
    with pytest.raises(RuntimeError, match="2 sizes but 1 strides"):
        compute_tensor_descriptor([2, 3], [1])


def test_a_norm_is_one_kernel_for_any_number_of_rows():
    fd = FusionDefinition()
    x, weight = fd.define_tensor([-1, -1], contiguity=True), fd.define_tensor([-1], dtype=torch.bfloat16)
    variance, mean = fd.ops.var_mean(x, -1, keepdim=True, correction=0)
    fd.add_output(
        fd.ops.mul(fd.ops.mul(fd.ops.sub(x, mean), fd.ops.rsqrt(fd.ops.add(variance, 1e-5))), weight)
    )

    for rows in (5, 7, 1, 0):
        inputs = [randn(rows, 24), randn(24, dtype=torch.bfloat16)]
        assert_same(fd.execute(inputs), [F.layer_norm(inputs[0], [24], inputs[1].float())])
    inputs = [randn(5, 24), randn(24, dtype=torch.bfloat16)]
    with counting() as grown:
        report = explain(fd.execute, inputs)
    assert kernels(report) == ["InnerPersistent"]
    assert {"var_mean", "rsqrt"} <= set(report.segments[0].ops)
    assert grown["runtimes_built"] == 0


BINARY = (
    "add atan2 copysign div eq floor_divide fmod ge gt hypot le lt maximum minimum mul ne pow remainder sub"
)
UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc erfinv exp exp2 expm1 floor isnan
    lgamma log log10 log1p log2 logical_not neg reciprocal round rsqrt sigmoid sign signbit sin sinh sqrt
    tan tanh trunc"""
ON_INTEGERS = """bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor logical_and
    logical_or logical_xor"""

# The calls that fd.ops spells as torch does, on float x and y, and integer i.
AS_IN_TORCH = {
    "elementwise": [
        *(f"{name}(x)" for name in UNARY.split()),
        *(f"{name}(x, y)" for name in BINARY.split()),
        *(f"{name}(i, i)" for name in ON_INTEGERS.split()),
        "bitwise_not(i)",
        "add(i, 0.5)",
        "sub(1, x)",
    ],
    "reductions": [
        *(f"{name}(x, 1)" for name in ("sum", "prod", "mean", "amax", "amin", "argmax", "argmin")),
        "sum(x, [0, 1], True)",
        "amax(i)",
    ],
    "movement": [
        "permute(x, [1, 0])",
        "reshape(x, [3, -1])",
        "select(x, 1, -2)",
        "cat([x, i, y], 1)",
        "gather(x, 0, i)",
        "take_along_dim(x, i, 1)",
        "scatter(x, 1, i, 0.5)",
    ],
}


@pytest.mark.parametrize("family", AS_IN_TORCH)
def test_ops_mean_what_they_do_in_torch(family):
    tensors = {"x": quarters(4, 6), "y": quarters(4, 6), "i": randint(4, 4, 6)}
    fd = FusionDefinition()
    values = {name: fd.define_tensor([-1, 6], dtype=x.dtype) for name, x in tensors.items()}
    for call in AS_IN_TORCH[family]:
        fd.add_output(eval(f"ops.{call}", {"ops": fd.ops, **values}))

    results = dict(zip(AS_IN_TORCH[family], rebuilt(fd).execute([*tensors.values()]), strict=True))
    assert_same(results, {call: eval(f"ops.{call}", {"ops": torch, **tensors}) for call in results})


def test_sorts_and_combining_scatters():
    fd = FusionDefinition()
    x, index = fd.define_tensor([-1, -1]), fd.define_tensor([-1], dtype=torch.int64)
    ops = fd.ops
    ranked = [*ops.sort(x, 0, True), *ops.topk(x, 3), *ops.kthvalue(x, 2, 0), *ops.median(x, 1, True)]
    wide = ops.expand(ops.reshape(index, [-1, 1]), [ops.size(x, 0), ops.size(x, 1)])
    codes = ops.bitcast(ops.cast(x, torch.float8_e5m2), torch.uint8)
    for result in (*ranked, ops.index_add(x, 0, index, x), ops.scatter_reduce(x, 0, wide, x, "amin"), codes):
        fd.add_output(result)

    x, index = torch.randperm(35, device=DEVICE).view(5, 7).float(), randint(5, 5)
    ranked = [*x.sort(0, True), *x.topk(3), *x.kthvalue(2, 0), *x.median(1, True)]
    combined = x.index_add(0, index, x), x.scatter_reduce(0, index[:, None].expand(5, 7), x, "amin")
    assert_same(
        rebuilt(fd).execute([x, index]), [*ranked, *combined, x.to(torch.float8_e5m2).view(torch.uint8)]
    )
    with pytest.raises(RuntimeError, match="topk: k is out of range"):
        fd.execute([x[:, :2], index])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda ops, x, codes, index: ops.add(codes, 1), "add is not defined for float8_e4m3fn"),
        (lambda ops, x, codes, index: ops.sort(codes), "sort is not defined for float8_e4m3fn"),
        (lambda ops, x, codes, index: ops.where(ops.gt(x, 0), codes, x), "have no common type"),
        (lambda ops, x, codes, index: ops.bitcast(x, torch.int16), "numbers of one size"),
        (lambda ops, x, codes, index: ops.scatter_reduce(x, 0, index, x, "mean"), "not by 'mean'"),
    ],
)
def test_what_float8_views_and_scatters_cannot_do_is_refused(build, message):
    fd = FusionDefinition()
    inputs = [
        fd.define_tensor([4], dtype=dtype) for dtype in (torch.float32, torch.float8_e4m3fn, torch.int64)
    ]
    with pytest.raises(RuntimeError, match=message):
        build(fd.ops, *inputs)


@pytest.mark.parametrize("declared", [[-1, -1], [3, 0]])
def test_a_softmax_over_nothing_is_empty(declared):
    fd = FusionDefinition()
    fd.add_output(fd.ops.softmax(fd.define_tensor(declared), 1))
    x = randn(3, 0)
    assert_same(fd.execute([x]), [x.softmax(1)])


def test_cpu_tensors_run_through_aten_by_default_and_that_is_said(caplog):
    targets._say_no_cuda.cache_clear()
    fd = FusionDefinition(options={"target": "auto"})
    fd.add_output(fd.ops.neg(fd.define_tensor([4])))
    x = randn(4, device="cpu")
    assert_same(fd.execute([x]), [-x])
    assert "no CUDA tensor" in caplog.text


def test_the_other_ops_with_symbolic_sizes():
    fd = FusionDefinition()
    ops, x, index = fd.ops, fd.define_tensor([-1, -1]), fd.define_tensor([-1], dtype=torch.int32)
    rows, columns = ops.size(x, 0), ops.size(x, -1)
    for output in (
        ops.where(ops.lt(ops.arange(columns), rows), x, -float("inf")),
        ops.cast(ops.reshape(ops.flip(x, 1), [columns, rows]), torch.float16),
        ops.add(ops.expand(x, [2, -1, -1]), ops.full([rows, 1], columns, torch.float32)),
        ops.pad(ops.slice(x, 1, -4, None, 2), [rows, -1], 0.5),
        ops.index_select(x, 1, index),
    ):
        fd.add_output(output)

    for rows, columns in [(3, 8), (5, 7)]:
        x, index = quarters(rows, columns), randint(columns, 4, dtype=torch.int32)
        assert_same(
            rebuilt(fd).execute([x, index]),
            [
                torch.where(torch.arange(columns, device=DEVICE) < rows, x, -float("inf")),
                x.flip(1).reshape(columns, rows).half(),
                x.expand(2, -1, -1) + columns,
                F.pad(x[:, -4::2], [rows, -1], value=0.5),
                x.index_select(1, index),
            ],
        )


def test_a_slice_broadcasts_in_the_calls_where_its_length_is_one():
    fd = FusionDefinition()
    x, y = fd.define_tensor([-1]), fd.define_tensor([5])
    fd.add_output(fd.ops.add(fd.ops.slice(x, 0, 2), y))
    y = quarters(5)
    for length in (7, 3, 7):
        x = quarters(length)
        assert_same(fd.execute([x, y]), [x[2:] + y])
    with pytest.raises(RuntimeError, match="does not broadcast"):
        fd.execute([quarters(4), y])


@pytest.mark.parametrize(("fuse", "count"), [(True, 1), (False, 2)])
def test_options_apply_and_are_printed(fuse, count):
    fd = FusionDefinition(options={"fuse_resize_with_index": fuse})
    x, index = fd.define_tensor([6, 9]), fd.define_tensor([1, 8], dtype=torch.int64)
    fd.add_output(fd.ops.take_along_dim(x, fd.ops.pad(index, [1, 0]), 0))
    assert kernels(explain(rebuilt(fd).execute, [randn(6, 9), randint(6, 1, 8)])) == ["PointWise"] * count


def test_a_definition_prints_as_python():
    fd = FusionDefinition()
    x = fd.ops.neg(fd.define_tensor(sizes=[4, 1, 6], strides=[1, 24, 4], dtype=torch.float16))
    fd.add_output(fd.ops.sum(fd.ops.add(x, fd.define_tensor([6], contiguity=True)), -1))
    assert str(fd).splitlines()[3:] == [
        "fd = FusionDefinition()",
        "T0 = fd.define_tensor(shape=[-1, 1, -1], contiguity=[None, True, True], stride_order=[0, 2, 1], "
        "dtype=torch.float16)",
        "T1 = fd.define_tensor(shape=[6], contiguity=True, stride_order=[], dtype=torch.float32)",
        "V0 = fd.ops.neg(T0)",
        "V1 = fd.ops.add(V0, T1)",
        "V2 = fd.ops.sum(V1, [-1], False)",
        "fd.add_output(V2)",
    ]
    assert str(rebuilt(fd)) == str(fd)


def test_sizes_and_strides_are_kept_static_or_made_symbolic():
    example, other = randn(6, 4).t(), randn(3, 5).t()
    symbolic = doubling(sizes=example.shape, strides=example.stride())
    static = doubling(sizes=example.shape, strides=example.stride(), static_sizes=True)
    assert_same(symbolic.execute([other]), [other * 2])
    assert_same(static.execute([example]), [example * 2])
    with pytest.raises(RuntimeError, match="has size 5 in dimension 0, where 4 is expected"):
        static.execute([other])


def test_negative_entries_of_a_stride_order_wrap():
    x = randn(6, 4).t()
    assert_same(doubling([-1, -1], contiguity=True, stride_order=[-2, -1]).execute([x]), [x * 2])


@pytest.mark.parametrize(
    ("declaration", "error", "message"),
    [
        ({"shape": [-1, -2]}, RuntimeError, "below -1"),
        ({"shape": [-1, 3], "stride_order": [1, -1]}, RuntimeError, "duplicate"),
        ({"shape": [-1, 3], "stride_order": [0, 2]}, RuntimeError, "out of range"),
        ({"shape": [-1, 3], "stride_order": [-3, 0]}, RuntimeError, "out of range"),
        ({"shape": [-1, 3], "stride_order": [0]}, RuntimeError, "1 entries for 2 dimensions"),
        ({"shape": [-1, 3], "contiguity": [True]}, RuntimeError, "1 entries for 2 dimensions"),
        ({"shape": [-1], "dtype": torch.complex64}, RuntimeError, "kernels do not handle torch.complex64"),
        ({"shape": [2], "sizes": [2], "strides": [1]}, TypeError, "or else sizes and strides"),
        ({"sizes": [2]}, TypeError, "or else sizes and strides"),
    ],
)
def test_a_wrong_declaration_is_refused(declaration, error, message):
    with pytest.raises(error, match=message):
        FusionDefinition().define_tensor(**declaration)


@pytest.mark.parametrize(
    ("contiguity", "make", "message"),
    [
        (True, lambda: randn(4, 9)[:, :6], r"\(T1\) is declared contiguous in dimension 0, .* of 6, .* is 9"),
        ([N, T], lambda: randn(4, 6), r"\(T1\) is declared expanded in dimension 0, .* of 0, .* is 6"),
        (True, lambda: randn(4, 6).double(), r"\(T1\) is declared as float32, but is Double"),
        (True, lambda: randn(24), r"\(T1\) has 1 dimensions, not 2"),
        (True, lambda: randn(4, 5), "does not broadcast"),
    ],
)
def test_an_input_that_contradicts_its_declaration_is_refused(contiguity, make, message):
    fd = FusionDefinition()
    first = fd.ops.add(fd.define_tensor([6]), 1)
    fd.add_output(fd.ops.add(first, fd.define_tensor([-1, -1], contiguity=contiguity)))
    with pytest.raises(RuntimeError, match=message):
        fd.execute([randn(6), make()])


def test_a_refused_call_leaves_the_definition_as_it_was():
    fd = FusionDefinition()
    x = fd.define_tensor([-1, 4])
    for mistake, error, message in [
        (lambda: fd.define_tensor([-1, -1], stride_order=[0, 0]), RuntimeError, "duplicate"),
        (lambda: fd.ops.cat([fd.ops.reshape(x, [-1]), x]), RuntimeError, "dimensions"),
        (lambda: fd.ops.sum(x, 2), RuntimeError, "out of range"),
        (lambda: fd.ops.size(x, 2), RuntimeError, "out of range"),
        (lambda: fd.ops.slice(x, 0, step=0), RuntimeError, "must be positive"),
        (lambda: fd.ops.neg(FusionDefinition().define_tensor([4])), RuntimeError, "another FusionDefinition"),
        (lambda: fd.ops.sum(None), TypeError, "expected a tensor of the definition"),
        (lambda: fd.ops.add(x, randn(4)), TypeError, "expected a value of the definition"),
        (lambda: fd.execute(randn(1, 3, 4)), TypeError, "a list of tensors"),
        (lambda: fd.execute([]), RuntimeError, "takes 1 inputs, not 0"),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    fd.add_output(fd.ops.neg(x))
    x = randn(3, 4)
    assert_same(fd.execute([x]), [-x])


def test_a_definition_can_grow_after_it_has_run():
    fd, inputs = FusionDefinition(), [randn(8)]
    x = fd.define_tensor([8])
    fd.add_output(fd.ops.neg(x))
    assert_same(fd.execute(inputs), [-inputs[0]])
    fd.add_output(fd.ops.abs(x))
    assert_same(fd.execute(inputs), [-inputs[0], inputs[0].abs()])

"""Every family of operators against ONNX Runtime, many to a model."""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import Model, assert_agrees, ints, reals

FAMILIES = []
END = 2**63 - 1


def family(opset, *, rtol=1e-4, atol=1e-5, **sizes):
    """Registers a function that fills a model. Open dimensions get the given sizes."""

    def register(fill):
        name = "-".join([fill.__name__, str(opset), *map(str, sizes.values())])
        FAMILIES.append(pytest.param(fill, opset, sizes, rtol, atol, id=name))
        return fill

    return register


@family(21, n=3)
def unary(m):
    x, small, positive = m.input("n", 7), m.input("n", 7, low=-0.9, high=0.9), m.input("n", 7, low=1.1, high=9)
    for op in ["Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Exp", "Erf", "Sin", "Cos", "Atan", "Sinh", "Cosh"]:
        getattr(m, op)(x)
    for op in ["Tanh", "Asinh", "Relu", "Sigmoid", "Softplus", "Softsign", "Mish", "Gelu", "HardSwish", "Selu"]:
        getattr(m, op)(x)
    for op in ["Asin", "Acos", "Atanh", "Tan", "Identity", "Dropout"]:
        getattr(m, op)(small)
    for op in ["Log", "Sqrt", "Acosh", "Reciprocal"]:
        getattr(m, op)(positive)
    for op in ["Elu", "Celu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu"]:
        getattr(m, op)(x, alpha=0.7)
    m.Gelu(x, approximate="tanh"), m.Shrink(x, bias=0.3), m.PRelu(x, m.weight(7))
    m.Clip(x, -0.5, 1.0), m.Clip(x, "", 1.0), m.Clip(x, 1.0, -1.0)
    odd = m.given(reals(np.nan, np.inf, -np.inf, 1))
    m.IsNaN(odd), m.IsInf(odd), m.IsInf(odd, detect_positive=0)


@family(21, n=3)
def binary_and_logic(m):
    x, y = m.input("n", 1, 5), m.input(4, 1, low=0.5)
    i, j = m.input("n", 5, low=-99, high=99, dtype=np.int64), m.given(ints(3, -4, 7, -1, 2))
    for op, operands in product(["Add", "Sub", "Mul", "Div", "Min", "Max", "Less", "GreaterOrEqual"], [(x, y), (i, j)]):
        getattr(m, op)(*operands)
    m.Sum(x, y, x), m.Mean(x, y, x), m.Pow(y, x), m.Pow(x, 3), m.Pow(i, 2), m.Mod(i, j), m.Mod(x, y, fmod=1)
    p, q = m.Greater(x, y), m.LessOrEqual(x, 0.0)
    m.And(p, q), m.Or(p, q), m.Xor(p, m.Not(q)), m.Where(p, x, y), m.Equal(i, j)
    m.BitwiseAnd(i, j), m.BitwiseOr(i, j), m.BitwiseXor(i, m.BitwiseNot(j))
    for direction in ["LEFT", "RIGHT"]:
        m.BitShift(m.input(4, low=0, high=255, dtype=np.uint8), np.uint8([0, 1, 3, 7]), direction=direction)
    m.Cast(x, to=TensorProto.INT32), m.Cast(i, to=TensorProto.BOOL), m.CastLike(i, x), m.Cast(x, to=TensorProto.FLOAT16)


@family(21, n=3, h=7)
@family(21, n=1, h=2)
def movement(m):
    x = m.input("n", 8, "h", 6)
    m.Reshape(x, ints(0, -1, 3)), m.Flatten(x, axis=-2), m.Flatten(x, axis=0), m.Transpose(x), m.Concat(x, x, axis=2)
    (
        m.Squeeze(m.Unsqueeze(x, ints(-1, 1)), ints(1)),
        m.Expand(m.input("h", 1), ints(2, 1, 3)),
        m.Tile(x, ints(2, 1, 3, 1)),
    )
    m.Split(x, num_outputs=3, axis=1, results=3), m.Split(x, ints(1, 0, 5), axis=-1, results=3)
    for start, end, step in [(1, END, 1), (-3, -1, 1), (0, 5, 2), (-1, -END, -1), (4, 0, -2), (5, 2, 1), (-99, 99, 3)]:
        m.Slice(x, ints(start), ints(end), ints(2), ints(step))
    for mode in ["constant", "edge", "reflect", "wrap"]:
        m.Pad(x, ints(1, 3, 1, 2), 0.5, ints(2, -1), mode=mode)
    m.Pad(x, ints(0, -2, 1, -1, 0, 1, 0, -2)), m.CenterCropPad(x, ints(4, 9), axes=[2, 3])
    m.DepthToSpace(x, blocksize=2), m.SpaceToDepth(m.DepthToSpace(x, blocksize=2, mode="CRD"), blocksize=2)


@family(9)
def attributes_of_old_opsets(m):
    x = m.input(2, 3, 4, 6)
    m.Slice(x, starts=[1, -3], ends=[99, -1], axes=[1, 3]), m.Split(x, split=[1, 3], axis=2, results=2)
    m.Squeeze(m.Unsqueeze(x, axes=[0, 3]), axes=[0]), m.Pad(x, pads=[0, 0, 1, 2, 0, 0, 2, 1], value=1.5)
    m.Clip(x, min=-0.5), m.ReduceSum(x, axes=[1], keepdims=0), m.Softmax(x), m.LogSoftmax(x, axis=2), m.Hardmax(x)
    m.Upsample(x, reals(1, 1, 2, 1.5)), m.Upsample(x, reals(1, 1, 2, 1.5), mode="linear")


@family(21, n=3, length=5)
def indexing(m):
    x = m.input("n", "length", 4)
    m.Gather(x, -1, axis=1), m.Gather(x, ints(2), axis=2), m.Gather(x, m.given(ints([0, -1], [2, 1])), axis=1)
    m.GatherElements(x, m.input("n", 2, 3, low=-5, high=5, dtype=np.int64), axis=1)
    m.GatherND(x, m.given(ints([0, -1], [2, 3]))), m.GatherND(x, m.given(ints([1], [-2], [4])), batch_dims=1)
    m.OneHot(m.given(ints([0, -1], [7, 2])), 4, reals(-1, 3), axis=1), m.Trilu(x), m.Trilu(x, -1, upper=0)
    m.EyeLike(m.input("n", 4), k=1), m.ReverseSequence(x, m.given(ints(5, 1, 3)), batch_axis=0, time_axis=1)


@family(21, n=2, h=10, w=7)
@family(21, n=1, h=3, w=14)
def shape_arithmetic(m):
    x = m.input("n", 4, "h", "w")
    shape = m.Shape(x)
    n, h, w = (m.Gather(shape, ints(axis)) for axis in (0, 2, 3))
    m.Reshape(x, m.Concat(m.Mul(n, ints(2)), ints(-1), m.Mul(h, w), axis=0))
    m.Reshape(x, m.Concat(ints(-1), m.ReduceProd(m.Shape(x, start=-2)), axis=0)), m.Size(x)
    # As PyTorch exports expand(n, -1, -1).
    target = m.Concat(n, ints(-1, -1), axis=0)
    ones = m.ConstantOfShape(m.Shape(target), value=numpy_helper.from_array(ints(1)))
    m.Expand(m.weight(1, 2, 3), m.Where(m.Equal(target, m.Mul(ones, -1)), ones, target))
    # Padding to whole windows, as Swin has.
    extra = m.Mod(m.Sub(ints(7), m.Mod(h, ints(7))), ints(7))
    padded = m.Pad(x, m.Concat(ints(0), extra, axis=0), "", ints(2))
    m.Reshape(padded, m.Concat(n, ints(4), m.Div(m.Add(h, extra), ints(7)), ints(7), w, axis=0))
    m.Slice(padded, ints(0), h, ints(2)), m.Slice(x, m.Sub(h, ints(5)), m.Neg(n), ints(3))
    scaled = m.Floor(m.Mul(m.Cast(m.Shape(x, start=2), to=TensorProto.FLOAT), 1.5))
    m.Resize(x, "", "", m.Concat(n, ints(4), m.Cast(scaled, to=TensorProto.INT64), axis=0), mode="linear")
    count = m.Squeeze(w)
    m.Range(0, count, 1), m.Range(count, -1, -3), m.Range(0.5, m.Cast(count, to=TensorProto.FLOAT), 0.25)
    m.ConstantOfShape(m.Max(m.Sub(shape, 3), 0)), m.Mul(x, m.Sqrt(m.Cast(h, to=TensorProto.FLOAT))), m.Less(h, w)


@family(21, n=3, h=5)
def reductions_and_norms(m):
    x, positive = m.input("n", 6, "h", 4), m.input("n", 6, low=0.1)
    for op in ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]:
        getattr(m, "Reduce" + op)(x, ints(-1, 2), keepdims=0)
    m.ReduceLogSum(positive), m.ReduceSum(x, noop_with_empty_axes=1), m.GlobalAveragePool(x), m.GlobalMaxPool(x)
    ties = m.input("n", 9, dtype=np.int32)
    m.ArgMax(ties, axis=1), m.ArgMin(ties, axis=1, select_last_index=1, keepdims=0), m.ReduceMean(ties, ints(1))
    m.Softmax(x, axis=1), m.LogSoftmax(x), m.Hardmax(x, axis=2), m.GlobalLpPool(x, p=3)
    scale, shift = m.weight(6), m.weight(6)
    m.BatchNormalization(x, scale, shift, m.weight(6), m.weight(6, low=0.1), epsilon=0.01)
    m.InstanceNormalization(x, scale, shift), m.GroupNormalization(x, scale, shift, num_groups=2)
    m.LayerNormalization(x, m.weight(4), m.weight(4), results=3), m.MeanVarianceNormalization(x)
    m.LpNormalization(x, p=1, axis=1), m.LpNormalization(x), m.LRN(x, size=3, alpha=0.5)
    m.SoftmaxCrossEntropyLoss(positive, m.given(ints(5, 2, 0)), m.weight(6, low=0.1), ignore_index=2)


@family(21, n=3)
def products(m):
    a, b, cube = m.input("n", 5), m.input(4, 5), m.input("n", 5, 5)
    m.Gemm(a, b, m.weight(4), transB=1, alpha=0.5, beta=2.0), m.Gemm(b, m.weight(4, 2), transA=1)
    m.MatMul(cube, m.weight(5)), m.MatMul(b, cube), m.MatMul(m.weight(5), cube)
    m.Einsum(a, b, equation="ij,kj"), m.Einsum(cube, equation="...ii->...i"), m.Einsum(cube, equation="bij->jb")
    m.Einsum(a, cube, b, equation="bi,bij,kj->kb"), m.Einsum(a, b, equation="bi,ki->bki")


@family(21, n=2, h=9)
@family(21, n=1, h=6)
def windows(m):
    x = m.input("n", 4, "h", 7)
    m.Conv(x, m.weight(6, 2, 3, 2), m.weight(6), group=2, pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2])
    for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
        m.Conv(x, m.weight(3, 4, 3, 2), auto_pad=mode, strides=[2, 1])
        m.ConvTranspose(x, m.weight(4, 2, 3, 3), auto_pad=mode, strides=[2, 2])
        m.AveragePool(x, kernel_shape=[3, 2], auto_pad=mode, strides=[2, 1])
    m.ConvTranspose(
        x, m.weight(4, 3, 3, 2), m.weight(6), group=2, strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2]
    )
    for ceil in [0, 1]:
        window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 0, 0], "ceil_mode": ceil}
        m.AveragePool(x, count_include_pad=1, **window), m.LpPool(x, p=3, **window)
        m.MaxPool(x, storage_order=ceil, results=2, **window)
    m.Col2Im(m.input("n", 12, 9), ints(5, 4), ints(3, 2), strides=[2, 1], pads=[1, 0, 1, 0])


@family(19, h=6)
def resizing(m):
    x = m.input(1, 2, "h", 8)
    modes = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for coordinates, mode in product(modes, ["nearest", "linear", "cubic"]):
        m.Resize(x, "", reals(1, 1, 1.75, 0.625), mode=mode, coordinate_transformation_mode=coordinates)
    for rounding in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]:
        m.Resize(x, "", "", ints(1, 2, 12, 4), nearest_mode=rounding, coordinate_transformation_mode="asymmetric")
    m.Resize(x, "", "", ints(1, 2, 1, 5), mode="linear", coordinate_transformation_mode="pytorch_half_pixel")
    m.Resize(x, "", "", ints(9, 9), axes=[2, 3], keep_aspect_ratio_policy="not_smaller")
    for mode in ["linear", "cubic"]:
        m.Resize(x, "", "", ints(1, 2, 4, 3), mode=mode, antialias=1, exclude_outside=1)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0, "mode": "linear"}
    m.Resize(x, reals(0, 0, 0.2, 0.3, 1, 1, 1.3, 0.8), "", ints(1, 2, 4, 3), **crop)


@family(20, n=2)
def sampling_and_signals(m):
    x, grid = m.input("n", 3, 5, 4), m.input("n", 3, 2, 2, low=-1.4, high=1.4)
    for mode, padding in product(["nearest", "linear"], ["zeros", "border", "reflection"]):
        m.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=int(padding == "border"))
    m.GridSample(x, grid, mode="cubic"), m.AffineGrid(m.input(2, 2, 3), ints(2, 1, 4, 5))
    signal = m.input("n", 20, 1)
    (
        m.DFT(m.DFT(signal), inverse=1),
        m.STFT(signal, 4, m.HannWindow(8)),
        m.HammingWindow(7),
        m.BlackmanWindow(7, periodic=0),
    )


@family(21)
def quantised(m):
    x, scales, zeros = m.input(2, 3, 4), reals(0.01, 0.02, 0.3), np.int8([1, -3, 0])
    m.DequantizeLinear(m.QuantizeLinear(x, scales, zeros), scales, zeros), m.DynamicQuantizeLinear(x, results=3)
    blocks = m.weight(2, 3, 2, low=0.01, high=0.1)
    m.QuantizeLinear(x, blocks, np.full((2, 3, 2), 99, np.uint8), axis=2, block_size=2)
    a, b = m.input(1, 2, 5, 5, low=0, high=255, dtype=np.uint8), m.input(2, 2, 5, 5, low=0, high=255, dtype=np.uint8)
    zero = np.uint8(120)
    m.MatMulInteger(a, b, zero, zero), m.ConvInteger(a, b, zero, zero, pads=[1, 1, 1, 1])
    m.QLinearMatMul(a, 0.02, zero, b, 0.03, zero, 0.11, zero), m.QLinearConv(a, 0.02, zero, b, 0.03, zero, 0.31, zero)


@family(23, n=2, length=5, past=3)
def transformers(m):
    q, k, v = (m.input("n", heads, "length", 8) for heads in (4, 2, 2))
    (
        m.Attention(q, k, v),
        m.Attention(q, k, v, is_causal=1),
        m.Attention(q, k, v, m.input("length", "length"), scale=0.2),
    )
    cache = [m.input("n", 2, "past", 8) for _ in range(2)]
    m.Attention(q, k, v, "", *cache, softcap=2.0, results=3)
    x = m.input("n", "length", 16)
    m.Attention(x, x, x, q_num_heads=2, kv_num_heads=2), m.RMSNormalization(x, m.weight(16))
    where = m.input("n", "length", low=0, high=9, dtype=np.int64)
    m.RotaryEmbedding(q, m.weight(9, 4), m.weight(9, 4), where)
    m.RotaryEmbedding(x, m.weight(9, 2), m.weight(9, 2), where, num_heads=2, interleaved=1, rotary_embedding_dim=4)


@family(21, rtol=4e-3, atol=4e-3, n=2)
def half_precision(m):
    x = m.input("n", 4, 5, 5, dtype=np.float16)
    scale, shift = (m.weight(4, low=0.5).astype(np.float16) for _ in range(2))
    m.BatchNormalization(x, scale, shift, shift, scale), m.InstanceNormalization(x, scale, shift), m.LeakyRelu(x)
    m.Conv(x, m.weight(4, 4, 1, 1).astype(np.float16), shift), m.Softmax(x), m.Pad(x, ints(0, 0, 1, 1, 0, 0, 1, 1))
    m.ReduceL2(m.Mul(x, np.float16(512)), ints(2, 3))


@family(21, n=3)
def functions_and_branches(m):
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", helper.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    default = [helper.make_attribute("slope", 0.5)]
    opsets = [helper.make_opsetid("", 21)]
    m.functions.append(helper.make_function("local", "Leaky", ["a"], ["b"], [leaky], opsets, attribute_protos=default))
    x = m.input("n", 4)
    m.Leaky(m.Leaky(x, domain="local"), domain="local", slope=0.25)

    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, [x], [op])], op, [], [result])

    for width in [4, 5]:
        m.If(m.Equal(m.Shape(x, start=1), width), then_branch=branch("Neg"), else_branch=branch("Exp"))


@pytest.mark.parametrize(("fill", "opset", "sizes", "rtol", "atol"), FAMILIES)
def test_agrees_with_onnx_runtime(kiln, device, tmp_path, fill, opset, sizes, rtol, atol):
    model = Model(opset, **sizes)
    fill(model)
    assert_agrees(kiln, device, tmp_path, model, rtol, atol)

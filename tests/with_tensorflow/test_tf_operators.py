"""Each operator beside TensorFlow's own. One graph holds all the cases of a test, so one run checks them."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from judging import run

v1, raw = tf.compat.v1, tf.raw_ops


class Cases:
    def __init__(self):
        self.random, self.feed, self.results = np.random.default_rng(0), {}, []

    def input(self, *shape, low=-2, high=2, dtype=np.float32, open_axes=()):
        name = f"x{len(self.feed)}"
        self.feed[name] = self.random.uniform(low, high, shape).astype(dtype)
        return v1.placeholder(dtype, [None if i in open_axes else size for i, size in enumerate(shape)], name)

    def weight(self, *shape, low=-1, high=1):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def images(self, *shape):
        """A plain tensor, a result that has its channels first inside Kiln, and one with open sizes."""
        pooled = tf.nn.max_pool2d(self.input(*shape), 1, 1, "VALID")
        return self.input(*shape), pooled, self.input(*shape, open_axes=(0, 1, 2))

    def add(self, *results):
        self.results += tf.nest.flatten(results)


@pytest.fixture
def cases():
    with tf.Graph().as_default():
        yield Cases()


@pytest.fixture
def check(cases, kiln, device, tmp_path):
    def compare(as_text=False, tolerance=2e-5):
        graph = v1.get_default_graph().as_graph_def()
        tf.io.write_graph(graph, str(tmp_path), "model", as_text=as_text)
        settings = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
        with v1.Session(config=settings) as session:
            want = session.run(cases.results, {f"{name}:0": value for name, value in cases.feed.items()})
        names = [result.name.removesuffix(":0") for result in cases.results]
        options = [word for name in names for word in ("--output", name)]
        needed = [port["name"] for port in kiln.json("inspect", tmp_path / "model", *options).get("inputs", [])]
        got = run(
            kiln,
            tmp_path,
            tmp_path / "model",
            {name: cases.feed[name] for name in needed},
            *options,
            "--device",
            device,
        )
        faults = [
            f"{name} is {got[name].dtype}{got[name].shape}, and should be {value.dtype}{value.shape}"
            for name, value in zip(names, map(np.asarray, want), strict=True)
            if (got[name].dtype, got[name].shape) != (value.dtype, value.shape)
            or not np.allclose(got[name], value, tolerance, tolerance, equal_nan=True)
        ]
        assert not faults, "\n".join(faults)

    return compare


def test_elementwise(cases, check):
    unary = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Inv IsFinite IsInf IsNan Log
        Log1p Neg Reciprocal Rint Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh OnesLike ZerosLike"""
    binary = """Add AddV2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mod
        Mul MulNoNan NotEqual Pow RealDiv SquaredDifference Sub TruncateMod"""
    _, x, y = cases.images(2, 3, 4, 5)
    cases.add([getattr(raw, op)(x=x) for op in unary.split()])
    cases.add([getattr(raw, op)(x=x, y=cases.weight(4, 1)) for op in binary.split()])
    activations = ["Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Softplus", "Softsign"]
    cases.add([getattr(raw, op)(features=x * 4) for op in activations])
    i, j = cases.input(20, low=-20, high=20, dtype=np.int32), np.resize(np.int32([3, -4, 7]), 20)
    for op in ("Div", "FloorDiv", "FloorMod", "TruncateMod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        cases.add(getattr(raw, op)(x=i, y=j))
    cases.add(raw.Invert(x=i), (x > 0) & ~(y > 0) | (x > 1), tf.add_n([x, y, x]), tf.math.divide_no_nan(x, tf.floor(y)))
    cases.add(tf.cast(x * 9, tf.int8), tf.cast(x, tf.float16), tf.cast(i, tf.bool), tf.nn.bias_add(x, cases.weight(5)))
    cases.add(
        tf.where(y > 0, x, 0.5),
        v1.where([True, False], x, y),
        raw.ClipByValue(t=x, clip_value_min=-1, clip_value_max=0.5),
    )
    cases.add(tf.nn.bias_add(x, cases.weight(3), "NCHW"), tf.nn.gelu(x), tf.nn.gelu(x, approximate=True), tf.nn.silu(x))
    quantise = tf.quantization
    cases.add(
        quantise.fake_quant_with_min_max_args(x, -0.3, 1.7, 4),
        quantise.fake_quant_with_min_max_vars(x, -1.1, 1.0, narrow_range=True),
    )
    cases.add(quantise.fake_quant_with_min_max_vars_per_channel(x, cases.weight(5, high=0), cases.weight(5, low=0)))
    check(as_text=True)


def test_reductions_and_products(cases, check):
    for x in cases.images(2, 3, 4, 5):
        reducers = (tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_max, tf.reduce_min)
        for reduce, axes in zip(reducers, ([1, 2], [-1], [0, 3], None, []), strict=True):
            cases.add(reduce(x, axes), reduce(x, axes, keepdims=True))
        cases.add(tf.reduce_all(x > -1, 3), tf.reduce_any(x > 1, 1), tf.argmax(x, -1), tf.argmin(x, 1, tf.int32))
        cases.add(tf.nn.softmax(x), tf.nn.log_softmax(x), tf.nn.softmax(x, 1), tf.nn.moments(x, [1, 2]))
        cases.add(tf.cumsum(x, 1, exclusive=True, reverse=True), tf.math.cumprod(x, -1), tf.math.top_k(x, 2))
        cases.add(
            x @ cases.weight(5, 2), tf.matmul(x, x, adjoint_b=True), tf.einsum("abcd,de->aecb", x, cases.weight(5, 3))
        )
    cases.add(tf.matmul(cases.input(3, 4), cases.weight(5, 3), transpose_a=True, transpose_b=True))
    check()


def test_movement(cases, check):
    for x in cases.images(2, 4, 6, 8):
        shape = tf.shape(x)
        cases.add(shape, tf.size(x), raw.Rank(input=x), tf.shape_n([x, x[0]], tf.int64), tf.fill(shape[1:3], 1.5))
        cases.add(
            tf.reshape(x, [shape[0], -1]), tf.reshape(x, [-1, shape[1] * shape[2], 4]), tf.transpose(x, [0, 3, 1, 2])
        )
        cases.add(tf.expand_dims(x, -1), tf.squeeze(x[:, :1], [1]), tf.stack([x, -x], -2), tf.unstack(x, axis=3)[5])
        cases.add(
            tf.concat([x, -x], -1),
            raw.Concat(concat_dim=1, values=[x, x]),
            tf.split(x, 2, 2),
            tf.split(x, [1, -1, 2], 3),
        )
        cases.add(tf.slice(x, [0, 1, 2, 3], [-1, 2, -1, 4]), tf.tile(x, [1, 2, 1, 3]), tf.reverse(x, [1, -1]))
        cases.add([tf.pad(x, [[0, 0], [1, 2], [3, 0], [0, 1]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")])
        cases.add(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=3), tf.broadcast_to(x[:, :1], shape))
        cases.add(
            tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2), tf.range(shape[2], 0, -2), tf.identity_n([x, x])
        )
        cases.add(
            batched := tf.space_to_batch(x, [2, 3], [[1, 1], [0, 3]]),
            tf.batch_to_space(batched, [2, 3], [[0, 1], [2, 1]]),
        )
    cases.add(tf.range(0.5, 3.0, 0.75) + cases.input(1), v1.constant([1.0, 2.0], shape=[2, 3]) + cases.input(1))
    check(as_text=True)


def test_strided_slices(cases, check):
    """Random indices, as Python writes them, which between them set every mask."""
    random = np.random.default_rng(1)

    def index():
        bounds = [None if random.random() < 0.3 else int(random.integers(-8, 8)) for _ in range(2)]
        choices = [slice(*bounds, int(random.choice([1, 1, 2, -1, -3]))), int(random.integers(-3, 3)), None]
        return choices[random.choice([0, 0, 0, 1, 2])]

    for x in cases.images(3, 4, 5, 6):
        for _ in range(40):
            indices = [index() for _ in range(random.integers(1, 5))]
            if random.random() < 0.4:
                indices.insert(random.integers(len(indices) + 1), ...)
            cases.add(x[tuple(indices)])
        start = cases.input(low=1, high=3, dtype=np.int32)
        cases.add(x[:, start:, : tf.shape(x)[2] // 2], x[start])
    check()


def test_picking(cases, check):
    x, indices = cases.input(3, 4, 5, open_axes=[0]), cases.input(3, 2, low=0, high=3, dtype=np.int32)
    cases.add(
        tf.gather(x, indices, axis=1),
        tf.gather(x, 2, axis=-1),
        tf.gather_nd(x, indices),
        tf.one_hot(indices - 1, 4, axis=1),
    )
    cases.add([raw.GatherV2(params=x, indices=indices, axis=axis, batch_dims=1) for axis in (1, 2)])
    cases.add(tf.where(x > 0), tf.boolean_mask(x, x[:, :, 0] > 0))
    boxes, scores = cases.input(30, 4, low=0, high=1), cases.input(30, low=0, high=1)
    cases.add(
        tf.image.non_max_suppression(boxes, scores, 10, 0.2),
        tf.image.non_max_suppression_with_scores(boxes, scores, 20, 0.3, 0.5),
    )
    limits = {"max_output_size": 25, "iou_threshold": 0.1, "score_threshold": 0.2}
    cases.add(list(raw.NonMaxSuppressionV4(boxes=boxes, scores=scores, **limits, pad_to_max_output_size=True)))
    image, owners = cases.input(2, 6, 7, 3), cases.input(30, low=0, high=2, dtype=np.int32)
    for method, size in itertools.product(("bilinear", "nearest"), ((3, 4), (1, 2))):
        cases.add(tf.image.crop_and_resize(image, boxes * 1.2 - 0.1, owners, size, method, 7))
    check()


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"])
def test_resizing(cases, check, op):
    fixed, _, open_sizes = cases.images(2, 14, 26, 3)
    pixels = cases.input(1, 5, 4, 2, low=0, high=9, dtype=np.uint8)
    for corners, centres in ((False, False), (True, False), (False, True)):
        modes = {"align_corners": corners, "half_pixel_centers": centres}
        # At 14 to 46 and 26 to 22, FP32 finds another nearest pixel than exact arithmetic does.
        cases.add(
            [getattr(raw, op)(images=fixed, size=size, **modes) for size in ((28, 52), (46, 22), (1, 9), (14, 3))]
        )
        cases.add(getattr(raw, op)(images=open_sizes, size=tf.shape(open_sizes)[1:3] * 2, **modes))
        cases.add(getattr(raw, op)(images=pixels, size=(7, 8), **modes))
    check()


def test_windows(cases, check):
    for x, padding, stride in itertools.product(cases.images(2, 9, 10, 4)[::2], ("SAME", "VALID"), (1, 2, 3)):
        strides = [1, stride, stride, 1]
        cases.add([tf.nn.conv2d(x, cases.weight(*shape), strides, padding) for shape in ((3, 2, 4, 5), (1, 1, 2, 6))])
        cases.add(tf.nn.depthwise_conv2d(x, cases.weight(3, 3, 4, 2), strides, padding))
        cases.add(tf.nn.max_pool2d(x, (3, 2), strides, padding), tf.nn.avg_pool2d(x, (2, 3), strides, padding))
        for size in (1, 2, 3, 4):
            filters = cases.weight(size, size, 4, 3)
            cases.add(
                tf.nn.conv2d_transpose(
                    tf.nn.conv2d(x, filters, strides, padding), filters, tf.shape(x), strides, padding
                )
            )
    x, margins = cases.input(2, 9, 10, 4), [[0, 0], [2, 1], [0, 1], [0, 0]]
    filters = cases.weight(3, 3, 4, 4)
    cases.add(
        y := tf.nn.conv2d(x, filters, 2, margins),
        raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 2, 1, 1], padding="SAME"),
    )
    cases.add(tf.nn.conv2d_transpose(y, filters, x.shape, 2, margins), tf.nn.max_pool2d(x, 3, 2, margins))
    cases.add(tf.nn.conv2d(x, filters, 1, "SAME", dilations=(2, 3)), tf.nn.conv1d(x[0], filters[0], 2, "SAME"))
    for image, padding in itertools.product(cases.images(2, 9, 10, 4), ("SAME", "VALID")):
        cases.add(
            tf.nn.atrous_conv2d(image, filters, 2, padding),
            tf.nn.atrous_conv2d_transpose(x, filters, x.shape, 2, "SAME"),
        )
        cases.add(tf.nn.depthwise_conv2d(image, filters, [1] * 4, padding, dilations=(3, 2)))
    volume, cubes, strides = cases.input(1, 5, 6, 7, 2), cases.weight(2, 3, 3, 2, 3), [1, 2, 1, 2, 1]
    cases.add(
        y := tf.nn.conv3d(volume, cubes, strides, "SAME"), tf.nn.conv3d_transpose(y, cubes, volume.shape, strides)
    )
    cases.add(tf.nn.max_pool3d(volume, 2, 2, "SAME"), tf.nn.avg_pool3d(volume, 3, 2, "SAME"))
    check(tolerance=1e-4)


def test_norms(cases, check):
    x = cases.input(2, 5, 5, 5)
    scale, offset, mean, variance = (cases.weight(5, low=0.1) for _ in range(4))
    for layout in ("NHWC", "NCHW"):
        cases.add(v1.nn.fused_batch_norm(x, scale, offset, mean, variance, data_format=layout, is_training=False)[0])
        cases.add(v1.nn.fused_batch_norm(x, scale, offset, data_format=layout)[0])
    cases.add(tf.nn.lrn(x), tf.nn.lrn(x, 1, 2, 0.3, 0.75), tf.nn.l2_normalize(x, -1))
    cases.add(tf.nn.batch_normalization(x, *tf.nn.moments(x, [3], keepdims=True), offset, scale, 1e-3))
    check()

"""Products, windows, reductions and norms, with what tends to come before and after them."""

import math

import numpy as np

from ..net import BOOL, F16, F32, I32, I64, ints
from ..sizes import broadcast, derive, is_fixed, is_measured, least, most, need, product, replaced
from .elementwise import activation, scale_and_shift
from .movement import pad
from .table import move

MOST_MULTIPLICATIONS = 3_000_000


def is_full(x):
    return all(map(least, x.shape))


def afford(*sizes):
    need(most(product(sizes)) <= MOST_MULTIPLICATIONS)


def epilogue(net, x, axis):
    for _ in range(net.choice((0, 1, 1, 2, 3))):
        x = net.choice(
            (
                lambda x: scale_and_shift(net, x, axis),
                lambda x: activation(net, x),
                lambda x: net.map(net.choice(("Add", "Sub", "Mul")), *net.shuffled([x, net.partner(x)])),
                lambda x: batch_norm(net, x) if x.rank > 1 and is_fixed(x.shape[1]) and is_full(x) else x,
            )
        )(x)
    return x


def matmul(net, a, b):
    need(a.shape[-1] == b.shape[-min(b.rank, 2)])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), *rows, *columns)
    afford(*shape, a.shape[-1])
    return net.op("MatMul", a, b, shape=shape)


def swap_last(net, x):
    return net.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def fan_in(size):
    return 1 / math.sqrt(max(most(size), 1))


@move(9)
def products(net):
    """One, or several that share their input."""
    x = net.real(lambda x: x.rank > 0 and not is_measured(x.shape[-1]))
    if net.chance(0.2):
        x = scale_and_shift(net, x, -1)
    k = x.shape[-1]
    for _ in range(net.choice((1, 1, 1, 2, 3))):
        n, form = net.size(0.6), net.randrange(10)
        if form == 0 and x.rank > 1:
            y = matmul(net, *net.shuffled([x, swap_last(net, x)]))
        elif form == 1 and x.rank > 1:
            y = matmul(net, net.weight((n, x.shape[-2]), x.dtype, fan_in(x.shape[-2])), x)
        elif form == 2:
            y = matmul(net, x, swap_last(net, net.weight((n, k), x.dtype, fan_in(k))))
        elif form == 3:
            batch = [net.choice((1, size)) for size in x.shape[:-2]]
            y = matmul(net, x, net.weight(net.choice(((k,), (*batch, k, n), (2, *batch, k, n))), x.dtype, fan_in(k)))
        else:
            y = matmul(net, x, net.weight((k, n), x.dtype, fan_in(k)))
        epilogue(net, y, -1)


@move(2)
def gemm(net):
    x = net.real(lambda x: x.rank == 2 and is_full(x))
    flip_x, flip_w, n = net.randrange(2), net.randrange(2), net.size(0.6)
    m, k = x.shape[::-1] if flip_x else x.shape
    afford(m, n, k)
    w = net.weight((n, k) if flip_w else (k, n), x.dtype, fan_in(k))
    bias = net.weight(net.choice(((n,), (1, n), (m, 1), (m, n), ())), x.dtype) if net.chance(0.8) else None
    alpha, beta = net.choices((1.0, 1.0, -0.5, 2.0, 0.0), k=2)
    y = net.op("Gemm", x, w, bias, transA=flip_x, transB=flip_w, alpha=alpha, beta=beta, shape=(m, n))
    epilogue(net, y, 1)


def image(net):
    def suits(x):
        return 3 <= x.rank <= 5 and x.dtype in (F32, F16) and is_fixed(x.shape[1]) and is_full(x)

    if any(map(suits, net.pool)) and net.chance(0.8):
        return net.pick(suits)
    rank = net.choice((1, 2, 2, 2, 2, 2, 3))
    sides = [net.any_size(0.5 / rank, net.choice((1, 3, 7))) for _ in range(rank)]
    return net.input([net.any_size(0) if net.chance(0.5) else 1, net.size(0.7), *sides])


def window(net, x, kernels, may_dilate=True):
    """Attributes, and the span of the kernel along each axis."""
    rank = x.rank - 2

    def each(choices):
        return [net.choice(choices)] * rank if net.chance(0.75) else net.choices(choices, k=rank)

    kernel, strides, dilations = each(kernels), each((1, 1, 1, 1, 2, 2, 3)), each((1,) * 6 + (1 + may_dilate,))
    pads = net.choice(([0] * rank * 2, [k // 2 for k in kernel] * 2, [net.randrange(k) for k in kernel * 2]))
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}, spans


def slid(x, attributes, spans, ceil=False):
    sides = []
    for axis, span in enumerate(spans):
        before, after = attributes["pads"][axis :: len(spans)]
        stride = attributes["strides"][axis]
        need(least(x.shape[2 + axis]) + before + after >= span)

        def count(size, before=before, after=after, stride=stride, span=span):
            steps = (size + before + after - span + ceil * (stride - 1)) // stride
            return steps + (not ceil or steps * stride < size + before)

        sides.append(derive(count, x.shape[2 + axis]))
    return sides


def prologue(net, x):
    if net.chance(0.15):
        x = scale_and_shift(net, x, 1)
    return pad(net, x, list(range(2 - net.chance(0.1), x.rank))) if x.dtype == F32 and net.chance(0.2) else x


def filters(net, channels):
    """Groups, and output channels."""
    groups = net.choice((1, 1, 1, channels, net.choice([n for n in range(1, channels + 1) if channels % n == 0])))
    return groups, groups * (net.choice((1, 1, 1, 2, 3, 8)) if groups > 1 else net.choice((channels, net.size(0.7))))


@move(12)
def convolutions(net):
    x = prologue(net, image(net))
    need(is_fixed(x.shape[1]))
    attributes, spans = window(net, x, (1, 1, 1, 3, 3, 3, 3, 2, 5, 7))
    for _ in range(net.choice((1, 1, 1, 2, 3))):
        groups, count = filters(net, x.shape[1])
        taps = (x.shape[1] // groups, *attributes["kernel_shape"])
        shape = (x.shape[0], count, *slid(x, attributes, spans))
        afford(*shape, *taps)
        w = net.weight((count, *taps), x.dtype, fan_in(product(taps)))
        bias = net.weight((count,), x.dtype) if net.chance(0.6) else None
        y = epilogue(net, net.op("Conv", x, w, bias, group=groups, shape=shape, **attributes), 1)
    if y.rank == x.rank and is_full(y) and net.chance(0.2):
        pool(net, y)


@move(2)
def transposed_convolution(net):
    x = image(net)
    attributes, spans = window(net, x, (1, 2, 2, 3, 4))
    groups, count = filters(net, x.shape[1])
    extra = [net.randrange(stride) for stride in attributes["strides"]]
    sides = []
    for axis, span in enumerate(spans):
        rest = span + extra[axis] - sum(attributes["pads"][axis :: len(spans)])
        sides.append(
            derive(lambda n, s, rest: (n - 1) * s + rest, x.shape[2 + axis], attributes["strides"][axis], rest)
        )
    need(all(least(side) > 0 for side in sides))
    taps = (x.shape[1] // groups, *attributes["kernel_shape"])
    shape = (x.shape[0], count, *sides)
    afford(*shape, *taps)
    w = net.weight((x.shape[1], count // groups, *taps[1:]), x.dtype, fan_in(product(taps)))
    bias = net.weight((count,), x.dtype) if net.chance(0.6) else None
    epilogue(net, net.op("ConvTranspose", x, w, bias, group=groups, output_padding=extra, shape=shape, **attributes), 1)


@move(5)
def pool(net, x=None):
    x = x or prologue(net, image(net))
    op = net.choice(("MaxPool", "AveragePool"))
    if net.chance(0.2):
        return net.op(f"Global{op}", x, shape=(*x.shape[:2], *[1] * (x.rank - 2)))
    attributes, spans = window(net, x, (1, 2, 2, 3, 3, 5))
    if is_fixed(*x.shape[2:]) and net.chance(0.1):
        attributes["kernel_shape"] = spans = list(x.shape[2:])
        attributes.update(dilations=[1] * len(spans), pads=[0] * 2 * len(spans))
    # No window may hold padding alone.
    need(max(attributes["dilations"]) == 1 or max(attributes["pads"]) == 0)
    ceil = net.chance(0.3)
    shape = (*x.shape[:2], *slid(x, attributes, spans, ceil))
    afford(*shape, *spans)
    if op == "AveragePool":
        attributes["count_include_pad"] = net.randrange(2)
    return epilogue(net, net.op(op, x, ceil_mode=int(ceil), shape=shape, **attributes), 1)


@move(2)
def resize(net):
    x = image(net)
    need(x.rank == 4 and x.dtype == F32)
    # With these scales every coordinate is exact in FP32, so no runtime rounds one to another neighbour.
    scales = net.choices((2, 2, 4, 1, 0.5), k=2)
    sides = [
        derive(lambda n, scale=scale: int(n * scale), size) for size, scale in zip(x.shape[2:], scales, strict=True)
    ]
    need(all(map(least, sides)))
    mode = net.choice(("nearest", "linear"))
    attributes = {
        "coordinate_transformation_mode": net.choice(("half_pixel", "asymmetric", "pytorch_half_pixel")),
        "nearest_mode": net.choice(("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    }
    y = net.op("Resize", x, None, np.array([1, 1, *scales], F32), mode=mode, shape=(*x.shape[:2], *sides), **attributes)
    epilogue(net, y, 1)


@move(7)
def reduction(net):
    x = net.pick(lambda x: x.rank > 0 and x.dtype != BOOL)
    axes = net.subset(range(x.rank), 0.4) or [net.axis(x)]
    ops = ["ReduceSum"]
    if all(least(x.shape[axis]) for axis in axes):
        ops += ["ReduceMax", "ReduceMin"] + ["ReduceMean", "ReduceMean", "ReduceL1", "ReduceL2"] * x.is_real
    if not x.is_real:  # ONNX Runtime sums integers as doubles.
        need(x.dtype in (I32, I64))
        x = net.op("Clip", x, -1000, 1000)
    op = net.choice(ops)
    y = net.reduce(op, x, axes, keep=net.chance(0.6))
    if y.is_real and op in ("ReduceSum", "ReduceL1"):
        y = y * fan_in(product([x.shape[axis] for axis in axes]))
    if y.rank == x.rank and net.chance(0.5):
        net.map(net.choice(("Sub", "Mul")), *net.shuffled([x, y]))


@move(1)
def arg_extreme(net):
    x = net.pick(lambda x: x.dtype in (F32, I32) and is_full(x))
    axis, keep, last = net.axis(x), net.randrange(2), net.randrange(2)
    shape = replaced(x.shape, axis, *[1] * keep)
    net.op(
        net.choice(("ArgMax", "ArgMin")), x, axis=axis, keepdims=keep, select_last_index=last, shape=shape, dtype=I64
    )


@move(3)
def softmax(net):
    x = net.real()
    epilogue(net, net.op(net.choice(("Softmax", "Softmax", "LogSoftmax")), x, axis=net.axis(x)), -1)


def batch_norm(net, x):
    scale, shift, mean, spread = (net.values(x.shape[1:2], x.dtype) for _ in range(4))
    return net.op("BatchNormalization", x, scale, shift, mean, np.abs(spread) + x.dtype.type(0.25))


@move(4)
def norm(net):
    x = net.real(lambda x: x.rank > 1 and x.dtype in (F32, F16) and is_full(x))
    kind, epsilon = net.randrange(4), net.choice((1e-5, 1e-2))
    if kind < 2:
        need(kind == 0 or net.opset >= 23)
        axis = net.choice((-1, -1, net.axis(x)))
        operands = [net.weight(x.shape[axis:], x.dtype) for _ in range(net.randint(1, 2 - kind))]
        y = net.op(("LayerNormalization", "RMSNormalization")[kind], x, *operands, axis=axis, epsilon=epsilon)
    else:
        need(x.rank > 2 and is_fixed(x.shape[1]))
        operands = [net.weight(x.shape[1:2], x.dtype) for _ in range(2)]
        if least(product(x.shape[2:])) == 1:  # ONNX Runtime scales x and its mean apart, and loses digits in x - x.
            epsilon = 1.0
        groups = {"num_groups": filters(net, x.shape[1])[0]} if kind == 2 else {}
        y = net.op("GroupNormalization" if groups else "InstanceNormalization", x, *operands, epsilon=epsilon, **groups)
    epilogue(net, y, -1)


@move(1)
def einsum(net):
    x = net.real(lambda x: x.dtype == F32 and 0 < x.rank < 5 and is_full(x))
    sizes = dict(zip("abcd", x.shape, strict=False))
    left = "".join(sizes)
    sizes["e"] = net.size()
    right = net.shuffled(net.subset(sizes) or ["e"])
    result = net.shuffled(net.subset(sorted({*left, *right}), 0.7))
    afford(*sizes.values())
    w = net.weight(tuple(sizes[letter] for letter in right), F32, 0.25)
    net.op("Einsum", x, w, equation=f"{left},{''.join(right)}->{''.join(result)}", shape=[sizes[c] for c in result])


@move(1)
def embedding(net):
    rows, shape = net.size(), [net.any_size(0.2) for _ in range(net.randint(1, 2))]
    table = net.weight((rows, net.size(0.8)))
    tokens = net.input(shape, I64, lambda _, sizes: net.numbers.integers(0, rows, sizes))
    y = net.op("Gather", table, tokens, shape=(*shape, table.shape[1]))
    epilogue(net, net.op("Unsqueeze", y, ints(0), shape=(1, *y.shape)) if net.chance(0.2) else y, -1)

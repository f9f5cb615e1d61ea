"""Views, copies and arithmetic on shapes."""

import numpy as np

from ..net import F32, I32, I64, ints
from ..sizes import broadcast, derive, is_fixed, least, need, product, replaced, total
from .elementwise import activation
from .table import move

FAR = 2**63 - 1


def perhaps_activation(net, x):
    return activation(net, x) if x.is_real and net.chance(0.4) else x


@move(3)
def new_input(net):
    rank = net.choice((0, 1, 2, 2, 3, 3, 4, 4, 5))
    shape = [net.any_size(0.8 / rank) for _ in range(rank)]
    if rank and net.chance(0.04):
        shape[net.randrange(rank)] = 0
    net.input(shape, net.choice((F32,) * 12 + (I32, I64, bool, np.uint8, np.float16, np.float64)))


@move(1)
def constant_source(net):
    """Later moves on it are folded."""
    net.op("Identity", net.constant(net.values([net.size(0.1) for _ in range(net.randint(0, 4))], F32)))


@move(7)
def transposes(net):
    x = net.pick(lambda x: x.rank > 1)
    order = net.shuffled(range(x.rank))
    y = net.transpose(x, order)
    if net.chance(0.5):
        net.transpose(perhaps_activation(net, y), np.argsort(order).tolist() if net.chance(0.6) else order)


def regrouped(net, shape):
    shape = list(shape)
    for _ in range(net.randint(1, 3)):
        axis = net.randint(0, len(shape))
        size = shape[axis] if axis < len(shape) else 1
        factors = [n for n in range(2, size) if size % n == 0] if is_fixed(size) else []
        if factors and net.chance(0.6):
            factor = net.choice(factors)
            shape[axis : axis + 1] = factor, size // factor
        elif axis + 1 < len(shape) and net.chance(0.8):
            pair = shape[axis : axis + 2]
            shape[axis : axis + 2] = [product(pair)] if net.chance(0.8) else pair[::-1]
        else:
            shape.insert(axis, 1)
    return shape


@move(7)
def reshapes(net):
    x = net.pick()
    y = net.reshape(x, regrouped(net, x.shape))
    if net.chance(0.4):
        if y.rank > 1 and net.chance(0.5):
            y = net.transpose(y, net.shuffled(range(y.rank)))
        net.reshape(perhaps_activation(net, y), x.shape)


@move(2)
def squeezes(net):
    x = net.pick()
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axis = net.randint(0, x.rank)
    if ones and net.chance(0.6):
        axis = net.choice(ones)
        net.op("Squeeze", x, ints(axis), shape=replaced(x.shape, axis))
    elif net.chance(0.6):
        net.op("Unsqueeze", x, ints(axis), shape=(*x.shape[:axis], 1, *x.shape[axis:]))
    else:
        net.op("Flatten", x, axis=axis, shape=(product(x.shape[:axis]), product(x.shape[axis:])))


def sliced(net, x, axis, start, end, step=1):
    def length(size):
        if step > 0 or size == 0:
            return len(range(size)[start:end:step])
        return len(range(size)[max(start, -size) : end : step])  # Unlike Python, ONNX starts at 0 at the earliest.

    shape = replaced(x.shape, axis, derive(length, x.shape[axis]))
    return net.op("Slice", x, ints(start), ints(end), ints(axis), ints(step), shape=shape)


@move(6)
def slices(net):
    x = net.pick()
    for _ in range(net.randint(1, 2)):
        axis = net.axis(x)
        size = max(least(x.shape[axis]), 2)
        start = net.choice((0, 0, 1, net.randrange(size), -net.randint(1, size)))
        end = net.choice((FAR, FAR, -1, start + net.randint(1, size)))
        bounds = (start, end, net.choice((1, 1, 1, 2, 3)))
        if net.chance(0.2):
            bounds = (net.choice((-1, -1, size // 2)), -FAR, net.choice((-1, -1, -2)))
        x = sliced(net, x, axis, *bounds)
        need(least(x.shape[axis]) > 0 or net.chance(0.2))


def concat(net, parts, axis):
    size = total([part.shape[axis] for part in parts])
    return net.op("Concat", *parts, axis=axis, shape=replaced(parts[0].shape, axis, size))


@move(3)
def split(net):
    """The parts may be put together again, in order or not."""
    x = net.pick()
    axis = net.axis(x)
    need(is_fixed(x.shape[axis]) and x.shape[axis] > 1)
    cuts = sorted(net.randint(net.chance(0.9), x.shape[axis] - 1) for _ in range(net.randint(1, 3)))
    lengths = np.diff([0, *cuts, x.shape[axis]]).tolist()
    parts = net.node("Split", [x, ints(*lengths)], [(x.dtype, replaced(x.shape, axis, n)) for n in lengths], axis=axis)
    if net.chance(0.7):
        parts = [perhaps_activation(net, part) for part in parts] if net.chance(0.5) else parts
        concat(net, parts if net.chance(0.5) else net.shuffled(parts), axis)


@move(6)
def concats(net):
    x = net.pick()
    axis = net.axis(x)
    rest = replaced(x.shape, axis)
    alike = [y for y in net.pool if (y.dtype, y.rank) == (x.dtype, x.rank) and replaced(y.shape, axis) == rest]
    parts = [x]
    for _ in range(net.randint(0, 3)):
        if net.chance(0.75):
            parts.append(perhaps_activation(net, net.choice(alike)))
        else:
            parts.append(net.weight(replaced(x.shape, axis, net.size(0.1) * net.chance(0.9)), x.dtype))
    y = concat(net, net.shuffled(parts), axis)
    if is_fixed(x.shape[axis]) and net.chance(0.2):
        sliced(net, y, axis, net.choice((0, x.shape[axis])), net.choice((FAR, x.shape[axis] + net.randint(0, 1))))


@move(2)
def pad(net, x=None, axes=None):
    x = x or net.pick(lambda x: x.rank > 0 and x.dtype in (F32, I32, I64))
    axes = axes or net.subset(range(x.rank)) or [0]
    mode = net.choice(("constant",) * 5 + ("edge", "reflect", "wrap"))
    shape, before, after = list(x.shape), [], []
    for axis in axes:
        size = least(shape[axis])
        widths = range(-(size > 2 and net.chance(0.2)), 3) if mode == "constant" else range(min(3, size))
        need(widths and all(map(least, x.shape)))
        before.append(net.choice(widths))
        after.append(net.choice(widths))
        shape[axis] = total([shape[axis], before[-1] + after[-1]])
    value = net.choice((None, 0, 0, 1, -3)) if mode == "constant" else None
    return net.op("Pad", x, ints(*before, *after), value, ints(*axes), mode=mode, shape=shape)


@move(3)
def expand(net):
    x = net.pick()
    if x.rank and net.chance(0.3):
        counts = [net.choice((1, 1, 2, 3)) for _ in x.shape]
        net.op("Tile", x, ints(*counts), shape=[product(pair) for pair in zip(x.shape, counts, strict=True)])
        return
    others = [2, 3, *net.pick().shape]
    shape = [net.choice(others) if size == 1 else net.choice((1, size)) for size in [1] * net.chance(0.4) + [*x.shape]]
    net.op("Expand", x, net.sizes(shape), shape=broadcast(shape, x.shape))


def indices(net, shape, size):
    """Valid for an axis of `size`; constant or not."""
    bound = least(size)
    need(bound > 0)
    dtype = net.choice((I64, I64, I32))
    if is_fixed(*shape) and net.chance(0.6):
        return net.constant(np.asarray(net.numbers.integers(-bound, bound, shape), dtype))
    return net.input(shape, dtype, lambda _, sizes: net.numbers.integers(-bound, bound, sizes))


@move(4)
def gather(net):
    x = net.pick()
    axis = net.axis(x)
    if net.chance(0.2):
        positions = indices(net, replaced(x.shape, axis, net.size(0)), x.shape[axis])
        net.op("GatherElements", x, positions, axis=axis, shape=positions.shape)
        return
    if net.chance(0.3):  # Evenly spaced, or nearly: a slice in disguise.
        run = list(range(least(x.shape[axis])))[:: net.choice((1, 2, -1))]
        positions = net.constant(ints(*run, *run[: net.chance(0.3)]))
    else:
        positions = indices(net, [net.any_size(0.1) for _ in range(net.randint(0, 2))], x.shape[axis])
    net.op("Gather", x, positions, axis=axis, shape=replaced(x.shape, axis, *positions.shape))


@move(1)
def triangle(net):
    net.op("Trilu", net.pick(lambda x: x.rank > 1 and x.dtype in (F32, I64)), np.array(net.randint(-2, 2)), upper=1)


@move(1)
def depth_to_space(net):
    x = net.real(lambda x: x.rank == 4 and x.dtype == F32 and is_fixed(x.shape[1]) and x.shape[1] % 4 == 0)
    n, c, h, w = x.shape
    shape = (n, c // 4, product([h, 2]), product([w, 2]))
    net.op("DepthToSpace", x, blocksize=2, mode=net.choice(("DCR", "CRD")), shape=shape)


@move(3)
def shape_arithmetic(net):
    x = net.real(lambda x: x.rank > 0)
    axis = net.randrange(x.rank)
    size, spelled = x.shape[axis], net.op("Shape", x, start=axis, end=axis + 1, shape=(1,), dtype=I64)
    use = net.randrange(4)
    if use == 0:
        x / (net.cast(spelled, x.dtype) + 1)
    elif use == 1:
        count = net.op("Squeeze", spelled, shape=())
        ramp = net.cast(net.op("Range", 0, count, 1, shape=(size,), dtype=I64), x.dtype)
        x + net.reshape(ramp, [size] + [1] * (x.rank - 1 - axis)) * 0.125
    elif use == 2:
        x - net.op("ConstantOfShape", net.sizes(x.shape), shape=x.shape, dtype=F32) if x.dtype == F32 else need(False)
    else:
        shift, divisor = net.randint(0, 2), net.randint(2, 3)
        middle = (spelled + shift) / divisor
        head = derive(lambda n: min(n, (n + shift) // divisor), size)
        tail = derive(lambda n: n - min(n, (n + shift) // divisor), size)
        first = net.op("Slice", x, ints(0), middle, ints(axis), shape=replaced(x.shape, axis, head))
        second = net.op("Slice", x, middle, ints(FAR), ints(axis), shape=replaced(x.shape, axis, tail))
        net.op("Concat", perhaps_activation(net, second), first, axis=axis, shape=x.shape)

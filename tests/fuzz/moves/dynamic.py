"""Order, scatters, and shapes that depend on data."""

import numpy as np

from ..net import BOOL, F32, I32, I64, ints
from ..sizes import Open, broadcast, derive, is_fixed, is_measured, least, measured, need, product, replaced, runs_of
from .elementwise import condition
from .layers import epilogue, image, is_full
from .movement import indices, perhaps_activation, regrouped
from .table import move


def is_plain(x):
    return x.rank > 0 and x.dtype in (F32, I32, I64)


def given(net, *runs):
    """An i64 input with these values in the runs. A value may be a list."""
    return net.input(np.shape(runs[0]), I64, lambda run, _: runs[run])


@move(2)
def nonzero(net):
    x = net.pick(is_plain)
    mask = condition(net, x)
    need(mask.rank > 0)
    count = measured(product(mask.shape))
    found = net.op("NonZero", mask, shape=(mask.rank, count), dtype=I64)
    if mask.shape == x.shape and is_full(x):
        net.op("GatherND", x, net.transpose(found, (1, 0)), shape=(count,))


@move(2)
def compress(net):
    x = net.pick(is_plain)
    axis = net.axis(x)
    others = [other for other in range(x.rank) if other != axis % x.rank]
    if x.is_real and others and net.chance(0.5):
        keep = net.map("Greater", net.reduce("ReduceSum", x, others, keep=False), 0, dtype=BOOL)
    else:
        keep = net.input([x.shape[axis]], BOOL)
    net.op("Compress", x, keep, axis=axis, shape=replaced(x.shape, axis, measured(x.shape[axis])))


@move(2)
def top_k(net):
    x = net.pick(lambda x: is_plain(x) and is_full(x))
    axis = net.axis(x)
    if net.chance(0.3):
        counts = [net.randint(1, size) for size in runs_of(x.shape[axis])]
        count, spelled = measured(Open(tuple(counts))), given(net, *([n] for n in counts))
    else:
        count = net.choice((1, x.shape[axis], net.randint(1, least(x.shape[axis]))))
        spelled = net.sizes([count])
    shape = replaced(x.shape, axis, count)
    net.node("TopK", [x, spelled], [(x.dtype, shape), (I64, shape)], axis=axis, largest=net.randrange(2))


@move(2)
def cumulative_sum(net):
    x = net.pick(is_plain)
    y = net.op("CumSum", x, np.array(net.axis(x)), exclusive=net.randrange(2), reverse=net.randrange(2))
    perhaps_activation(net, y)


@move(3)
def scatter(net):
    x = net.pick(lambda x: is_plain(x) and is_full(x))
    reduction, by_element = net.choice(("none", "none", "add", "mul", "max", "min")), net.chance(0.5)
    axis = net.axis(x) % x.rank if by_element else 0
    size = least(x.shape[axis])
    count = net.randint(1, size) if reduction == "none" else net.size(0)
    shape = replaced(x.shape, axis, count)
    places = shape if by_element else (count, 1)

    def distinct(_, sizes):
        order = np.argsort(net.numbers.random(replaced(sizes, axis, size)), axis)
        return np.take(order, range(count), axis)

    positions = net.input(places, I64, distinct) if reduction == "none" else indices(net, places, size)
    need(positions.dtype == I64)
    updates = net.choice(
        [y for y in net.pool if (y.shape, y.dtype) == (shape, x.dtype)] or [net.weight(shape, x.dtype)]
    )
    op, attributes = ("ScatterElements", {"axis": axis}) if by_element else ("ScatterND", {})
    perhaps_activation(net, net.op(op, x, positions, updates, reduction=reduction, **attributes))


def boxes_in(net, shape, side):
    """Corners at random, so that no overlap or sample lies exactly on a threshold."""

    def make(_, sizes):
        start = net.numbers.uniform(-1, side * 0.7, [*sizes, 2])
        return np.concatenate([start, start + net.numbers.uniform(0.2, side * 0.6, start.shape)], -1)

    return net.input([*shape, 4], F32, lambda run, sizes: make(run, sizes[:-1]))


@move(1)
def suppress(net):
    batch, classes, count = net.randint(1, 2), net.randint(1, 3), net.any_size(0.6)
    boxes = boxes_in(net, [batch, count], 10)
    scores = net.input([batch, classes, count], F32, lambda _, sizes: net.numbers.random(sizes))
    limits = ints(net.choice((1, 5, 2**40))), np.array([net.random()], F32), np.array([net.choice((0, 0.5, 2))], F32)
    kept = measured(product([batch, classes, count]))
    found = net.op("NonMaxSuppression", boxes, scores, *limits, shape=(kept, 3), dtype=I64)
    which = net.op("Gather", found, np.array(2), axis=1, shape=(kept,))
    net.op("Gather", boxes, which, axis=1, shape=(batch, kept, 4))


@move(1)
def roi_align(net):
    x = image(net)
    need(x.rank == 4 and x.dtype == F32 and net.opset < 22)  # ONNX Runtime has no later version.
    count, height, width = net.any_size(0), net.randint(1, 4), net.randint(1, 4)
    images = net.input([count], I64, lambda _, sizes: net.numbers.integers(0, least(x.shape[0]), sizes))
    attributes = {"output_height": height, "output_width": width, "sampling_ratio": net.randrange(3)}
    operands = x, boxes_in(net, [count], least(x.shape[2]) + 1), images
    epilogue(net, net.op("RoiAlign", *operands, shape=(count, x.shape[1], height, width), **attributes), 1)


@move(2)
def slice_at_run_time(net):
    x = net.pick(lambda x: x.rank > 0)
    axis = net.axis(x)
    starts, ends = ([[net.randint(low, high)] for _ in net.feeds] for low, high in ((-4, 2), (-2, 40)))
    steps = given(net, [1], [2], [1]) if net.chance(0.15) else ints(net.choice((1, 1, 2)))
    shape = replaced(x.shape, axis, measured(x.shape[axis]))
    net.op("Slice", x, given(net, *starts), given(net, *ends), ints(axis), steps, shape=shape)


@move(2)
def reshape_at_run_time(net):
    x = net.pick(lambda x: is_full(x))
    shape = regrouped(net, x.shape)
    spelled = [list(sizes) for sizes in zip(*map(runs_of, shape), strict=True)]
    spelled[0][net.randrange(len(shape))] = -1
    if net.chance(0.5):
        net.op("Reshape", x, given(net, *spelled), shape=shape)
    else:
        y = net.op("Reshape", x, given(net, *spelled), shape=[measured(size) for size in shape])
        net.reshape(perhaps_activation(net, y), x.shape)


@move(1)
def expand_at_run_time(net):
    x = net.pick(lambda x: not is_measured(*x.shape))
    shape = [Open(tuple(net.randint(1, 4) for _ in net.feeds)) if size == 1 else size for size in (1, *x.shape)]
    spelled = [list(sizes) for sizes in zip(*map(runs_of, shape), strict=True)]
    net.op("Expand", x, given(net, *spelled), shape=broadcast(shape, x.shape))


@move(2)
def open_size_of_one(net):
    """An open size that broadcasts in some runs only."""
    x = net.real(lambda x: not is_measured(*x.shape) and not is_fixed(*x.shape))
    sometimes = Open(tuple(net.shuffled((0, 1, net.randrange(2)))))
    shape = [size if is_fixed(size) else derive(lambda n, full: n if full else 1, size, sometimes) for size in x.shape]
    with net.aside():
        other = net.input(shape, x.dtype)
    net.op(net.choice(("Add", "Sub", "Mul", "Max")), *net.shuffled([x, other]), shape=x.shape)

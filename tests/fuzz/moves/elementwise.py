"""Arithmetic, comparisons and casts. Operands stay where ONNX defines the result and it is finite."""

import numpy as np

from ..net import BOOL, F16, F32, F64, I32, I64
from ..sizes import is_fixed, need
from .table import move

ANYWHERE = "Relu Relu Relu Neg Abs Tanh Sigmoid Erf Softplus Softsign HardSwish Mish Sin Cos Atan Identity Selu"
STEPS = "Floor Ceil Round Sign"


def is_number(x):
    return x.dtype != BOOL


def positive(net, x):
    return net.choice((lambda: net.op("Abs", x), lambda: x * x, lambda: net.op("Relu", x)))() + 0.5


@move(12)
def activation(net, x=None):
    x = x or net.real()
    if x.dtype == F64:  # ONNX Runtime has few functions of doubles.
        return net.op(net.choice(("Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Sin", "Floor")), x)
    low, high = sorted((net.uniform(-2, 1), net.uniform(-1, 2)))
    return net.choice(
        [lambda: net.op(net.choice(ANYWHERE.split()), x)] * 9
        + [
            lambda: net.op(net.choice(STEPS.split()), x),
            lambda: net.op("Clip", x, *net.choice(((low, high), (0, 6), (None, high), (low,), (high, low)))),
            lambda: net.op(net.choice(("LeakyRelu", "Elu", "HardSigmoid", "ThresholdedRelu")), x, alpha=low),
            lambda: net.op("Gelu", x, approximate=net.choice(("none", "tanh"))),
            lambda: net.op("Exp", net.op("Clip", x, -8, 3)),
            lambda: net.op(net.choice(("Sqrt", "Log", "Reciprocal")), positive(net, x)),
            lambda: net.map("Pow", net.op("Clip", x, -3, 3), net.choice((1, 2, 2, 3))),
            lambda: net.map("Pow", positive(net, x), net.choice((0.5, -0.5, -1, 0, 0.3))),
        ]
    )()


@move(14)
def arithmetic(net):
    x = net.pick(is_number)
    op = net.choice(("Add", "Add", "Add", "Sub", "Sub", "Mul", "Mul", "Div", "Min", "Max"))
    a, b = net.shuffled([x, net.partner(x)])
    if op == "Div":
        b = positive(net, b) if b.is_real else net.map("Max", b, 1)
    net.map(op, a, b)


@move(2)
def many_operands(net):
    x = net.real()
    net.map(net.choice(("Sum", "Max", "Min")), x, *(net.partner(x) for _ in range(net.choice((0, 2, 3, 10)))))


@move(6)
def scale_and_shift(net, x=None, axis=None):
    """What may be folded into weights: along the channels, or along an axis that only looks like them."""
    x = x or net.real()
    for _ in range(net.randint(1, 3)):
        shape = []
        if x.rank > 0 and net.chance(0.75):
            along = (net.choice((1, -1, net.axis(x))) if axis is None or net.chance(0.2) else axis) % x.rank
            shape = [x.shape[along]] + [1] * (x.rank - 1 - along) if is_fixed(x.shape[along]) else []
        c = net.values(shape, x.dtype)
        away = np.asarray(np.copysign(np.abs(c) + 0.25, c), x.dtype)
        op, *operands = net.choice((("Mul", x, c), ("Mul", c, x), ("Add", x, c), ("Add", c, x), ("Div", x, away)))
        x = net.map(op, *operands) if net.chance(0.75) else net.map("Sub", *net.shuffled([x, c]))
    return x


def condition(net, x):
    """A boolean that broadcasts with `x`."""
    if not is_number(x) or net.chance(0.25):
        return net.partner(x, BOOL)
    # Rounding can make reals equal, which no small change of them would show.
    ops = ("Less", "Greater", "LessOrEqual", "GreaterOrEqual", *(() if x.is_real else ("Equal",)))
    return net.map(net.choice(ops), *net.shuffled([x, net.partner(x) if net.chance(0.6) else 0]), dtype=BOOL)


@move(4)
def select(net):
    x = net.pick(is_number)
    mask = condition(net, x)
    for _ in range(net.choice((0, 0, 1, 2))):
        mask = net.op("Not", mask)
    net.map("Where", mask, *net.shuffled([x, net.partner(x)]))


@move(2)
def logic(net):
    x = net.pick()
    a = x if x.dtype == BOOL else condition(net, x)
    y = net.map(net.choice(("And", "Or", "Xor", "Equal")), *net.shuffled([a, condition(net, x)]))
    if net.chance(0.6):
        net.cast(y, net.choice((F32, F32, I32, I64)))


@move(4)
def casts(net):
    x = net.pick()
    first = x.dtype
    for _ in range(net.randint(1, 2)):
        x = net.cast(x, net.choice((F32, F32, F16, F64, I32, I32, I64, I64, BOOL, np.uint8, np.int8)))
    if net.chance(0.6):
        net.cast(x, net.choice((first, F32)))


@move(2)
def integers(net):
    x = net.pick(lambda x: x.dtype.kind in "iu")
    divisor = net.choice((2, 3, 7) if x.dtype.kind == "u" else (2, 3, -3, 7))
    net.choice(
        (
            lambda: net.map("Mod", x, divisor, fmod=0),
            lambda: x / divisor,
            lambda: net.op(net.choice(("Abs", "Sign", "BitwiseNot")), x),
            lambda: net.map(net.choice(("BitwiseAnd", "BitwiseOr", "BitwiseXor")), x, net.partner(x)),
            lambda: net.op("Clip", x, 1, 5),
            # More bits than a double holds.
            lambda: (need(x.dtype == I64), (x + (2**55 + 1)) - 2**55),
        )
    )()


@move(1)
def long_chain(net):
    """More steps and operands than one kernel takes."""
    x = net.real(lambda x: x.dtype == F32)
    for _ in range(net.randint(8, 24)):
        x = net.op("Tanh", x + net.partner(x)) if net.chance(0.6) else 0.5 - x * 0.75


@move(1)
def quantise(net):
    x = net.real(lambda x: x.dtype == F32)
    scale, zero = np.array(net.choice((0.03, 0.5)), F32), np.array(net.randrange(20), net.choice((np.uint8, np.int8)))
    net.op("DequantizeLinear", net.op("QuantizeLinear", x, scale, zero, dtype=zero.dtype), scale, zero, dtype=F32)

"""Branches and loops, whose bodies are random too and read the tensors around them."""

import numpy as np
from onnx import helper

from ..net import BOOL, F32, I64, onnx_type
from ..sizes import derive, is_fixed, least, measured, need, replaced, total
from .dynamic import given
from .layers import is_full
from .movement import concat
from .table import move, play

DEEPEST = 2


def subgraph(net, nodes, inputs, outputs):
    """ONNX Runtime wants each output to be made by the body, and once."""
    outputs = [net.op("Identity", y) for y in outputs]

    def declared(x):
        return helper.make_tensor_value_info(x.name, onnx_type(x.dtype), [None] * x.rank)

    return helper.make_graph(nodes, "body", list(map(declared, inputs)), list(map(declared, outputs)))


def worked(net, x, same_shape=True):
    """What a few moves make of `x`, with its type and rank."""
    net.pool.append(x)
    play(net, net.randint(0, 3))
    alike = [y for y in net.pool if (y.dtype, y.rank) == (x.dtype, x.rank)]
    return [y for y in alike if y.shape == x.shape or not same_shape][-1]


def predicate(net):
    x = net.real()
    kind = net.randrange(4)
    if kind == 0 and x.rank > 0:
        everything = net.reduce("ReduceSum", x, range(x.rank), keep=False)
        return net.map("Greater", everything, 0.1, dtype=BOOL)
    if kind == 1:
        count = net.op("Size", x, shape=(), dtype=I64)
        return net.map("Greater", count, net.choice((1, 20, 200)), dtype=BOOL)
    return net.input((), BOOL, lambda run, _: run == 1) if kind == 2 else net.constant(np.array(net.chance(0.5)))


@move(3)
def branches(net):
    need(net.depth < DEEPEST)
    sources = [net.pick() for _ in range(net.randint(1, 2))]
    condition, same_shape = predicate(net), net.chance(0.6)
    bodies, results = [], []
    for _ in range(2):
        with net.body() as nodes:
            results.append([worked(net, x, same_shape) for x in sources])
            bodies.append(subgraph(net, nodes, [], results[-1]))
    types = [
        (a.dtype, [m if m == n else measured(derive(max, m, n)) for m, n in zip(a.shape, b.shape, strict=True)])
        for a, b in zip(*results, strict=True)
    ]
    net.node("If", [condition], types, then_branch=bodies[0], else_branch=bodies[1])


@move(3)
def loop(net):
    need(net.depth < DEEPEST)
    x = net.real(lambda x: x.dtype == F32)
    grows = x.rank > 0 and net.chance(0.25)
    stacks, stops = not grows and net.chance(0.5), net.chance(0.3)
    # Of no iterations, ONNX does not say what shape a stacked result has.
    trips = [net.randint(stacks, 3) for _ in net.feeds]
    limit, count = (given(net, *trips), measured(3)) if net.chance(0.6) else (np.array(trips[0]), trips[0])
    shape = replaced(x.shape, 0, measured(total([x.shape[0]] * 4))) if grows else x.shape
    with net.body() as nodes:
        inputs = net.tensor("trip", I64, ()), net.tensor("going", BOOL, ()), net.tensor("state", F32, shape)
        trip, going, state = inputs
        y = net.op("Tanh", worked(net, state + net.cast(trip, F32) * 0.25)) if net.chance(0.9) else state
        if grows:
            y = concat(net, [y, x], 0)
        if stops:
            going = net.map("Less", trip, net.randint(0, 2), dtype=BOOL)
        slices = [net.pick(lambda z: is_full(z))] if stacks else []
        body = subgraph(net, nodes, inputs, [going, y, *slices])
    types = [(F32, shape)] + [(z.dtype, (measured(3) if stops else count, *z.shape)) for z in slices]
    net.node("Loop", [limit, np.array(True), x], types, body=body)


@move(2)
def scan(net):
    need(net.depth < DEEPEST)
    x = net.real(lambda x: x.dtype == F32 and x.rank > 0 and is_full(x))
    axis = net.axis(x) % x.rank
    need(least(x.shape[axis]) > 0 and (not is_fixed(x.shape[axis]) or x.shape[axis] <= 9))
    shape = replaced(x.shape, axis)
    start = net.weight(shape)
    with net.body() as nodes:
        inputs = net.tensor("state", F32, shape), net.tensor("slice", F32, shape)
        y = net.op("Tanh", worked(net, inputs[0] * 0.5 + inputs[1]))
        body = subgraph(net, nodes, inputs, [y, worked(net, y)])
    to = net.randrange(x.rank)
    attributes = {
        "scan_input_axes": [axis],
        "scan_output_axes": [to],
        "scan_input_directions": [net.randrange(2)],
        "scan_output_directions": [net.randrange(2)],
    }
    types = [(F32, shape), (F32, (*shape[:to], x.shape[axis], *shape[to:]))]
    net.node("Scan", [start, x], types, body=body, num_scan_inputs=1, **attributes)

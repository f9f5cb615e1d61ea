"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import Model, assert_agrees, difference, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, FEATURES, HIDDEN = 3, 4, 5


def operands(m, op, x, directions, lengths=""):
    width = GATES[op] * HIDDEN
    weights = [m.weight(directions, width, FEATURES), m.weight(directions, width, HIDDEN)]
    states = [m.input(directions, BATCH, HIDDEN) for _ in range(2 if op == "LSTM" else 1)]
    peepholes = [m.weight(directions, 3 * HIDDEN)] if op == "LSTM" else []
    return [x, *weights, m.weight(directions, 2 * width), lengths, *states, *peepholes]


def layer(m, op, *inputs, **attributes):
    return getattr(m, op)(*inputs, hidden_size=HIDDEN, results=3 if op == "LSTM" else 2, **attributes)


@pytest.mark.parametrize("steps", [3, "steps"])
@pytest.mark.parametrize("op", GATES)
def test_directions_and_lengths(kiln, device, tmp_path, op, steps):
    m = Model(7 if steps == 3 else 22, steps=6)
    x = m.input(steps, BATCH, FEATURES)
    layer(m, op, *operands(m, op, x, 1)[:3])
    layer(m, op, *operands(m, op, x, 1), direction="reverse")
    layer(m, op, *operands(m, op, x, 2, m.given(np.int32([3, 0, 2]))), direction="bidirectional")
    assert_agrees(kiln, device, tmp_path, m)


def test_attributes(kiln, device, tmp_path):
    m = Model(steps=4)
    x = m.input("steps", BATCH, FEATURES)
    for op in GATES:
        layer(m, op, *operands(m, op, x, 1), clip=0.6)
    layer(m, "GRU", *operands(m, "GRU", x, 2), linear_before_reset=1, direction="bidirectional")
    layer(m, "GRU", *operands(m, "GRU", x, 1)[:3], linear_before_reset=1)
    layer(m, "LSTM", *operands(m, "LSTM", x, 1), input_forget=1)
    for activations, alphas, betas in [
        (["HardSigmoid", "Relu", "ScaledTanh"], [0.3, 0.9], [0.4, 0.7]),
        (["Softsign", "LeakyRelu", "Affine"], [0.1, 0.5], [0.2]),
        (["Sigmoid", "Elu", "ThresholdedRelu"], [0.8, 0.1], [0.0]),
    ]:
        settings = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
        layer(m, "LSTM", *operands(m, "LSTM", x, 1), **settings)
    layer(m, "RNN", *operands(m, "RNN", x, 2), activations=["Softplus", "Tanh"], direction="bidirectional")
    assert_agrees(kiln, device, tmp_path, m)


def test_batch_first_layout(kiln, device, tmp_path):
    """ONNX Runtime lacks it, so it runs the same layer between transposes."""

    def build(layout):
        m = Model(steps=4)
        inputs = operands(m, "LSTM", m.input("steps", BATCH, FEATURES), 2, m.given(np.int32([4, 1, 2])))
        for i in (0, 5, 6) if layout else ():
            inputs[i] = m.Transpose(inputs[i], perm=[1, 0, 2], inner=True)
        layer(m, "LSTM", *inputs, direction="bidirectional", layout=layout)
        return m

    m = build(1)
    _, got = run(kiln, tmp_path, m.proto(), m.feed, "--device", device)
    orders = [(2, 0, 1, 3), (1, 0, 2), (1, 0, 2)]
    for ours, theirs, order in zip(got.values(), build(0).expected().values(), orders, strict=True):
        assert difference(ours, theirs.transpose(order), 1e-4, 1e-5) is None

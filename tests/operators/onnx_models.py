"""Small ONNX models, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def ints(*values):
    return np.array(values, np.int64)


def reals(*values):
    return np.array(values, np.float32)


class Model:
    """`m.Relu(x)` adds a node and returns its result's name. Every result is an output, so one run checks them all."""

    def __init__(self, opset=21, **sizes):
        """`sizes` gives each open dimension the size that it is run with."""
        self.opset, self.sizes = opset, sizes
        self.random = np.random.default_rng(0)
        self.nodes, self.inputs, self.weights, self.outputs, self.functions = [], [], [], [], []
        self.feed = {}

    def given(self, array, shape=None):
        name = f"x{len(self.inputs)}"
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape or array.shape))
        self.feed[name] = array
        return name

    def input(self, *shape, low=-2, high=2, dtype=np.float32):
        values = self.random.uniform(low, high, [self.sizes.get(size, size) for size in shape])
        return self.given(np.asarray(values > 0 if dtype is bool else values, dtype), shape)

    def weight(self, *shape, low=-1, high=1):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def name_of(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op):
        def add(*operands, results=1, inner=False, **attributes):
            names = [f"{op}_{len(self.nodes)}_{i}" for i in range(results)]
            self.nodes.append(helper.make_node(op, [self.name_of(x) for x in operands], names, **attributes))
            self.outputs += [] if inner else names
            return names[0] if results == 1 else names

        return add

    def proto(self):
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=self.functions)

    def expected(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(self.proto().SerializeToString(), options, ["CPUExecutionProvider"])
        return dict(zip(self.outputs, session.run(None, self.feed), strict=True))


def run(kiln, folder, model, feed, *options, status=0):
    """The finished process, and the outputs if it succeeded. No message can match by quoting the folder."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, folder / "model.onnx")
        model = "model.onnx"
    np.savez(folder / "in.npz", **feed)
    done = kiln(
        "run", model, "--inputs", "in.npz", "--save", "out.npz", "--effort", 0, *options, status=status, cwd=folder
    )
    if done.returncode != 0:
        return done, None
    with np.load(folder / "out.npz") as saved:
        return done, dict(saved)


def refusal(kiln, folder, model, feed, device="cpu"):
    return run(kiln, folder, model, feed, "--device", device, status=2)[0].stderr


def difference(got, want, rtol, atol):
    """Says how two tensors differ, or None."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    same = (
        got == want if want.dtype.kind in "biu" else np.isclose(got.astype(float), want.astype(float), rtol, atol, True)
    )
    wrong = np.flatnonzero(~same)
    if wrong.size == 0:
        return None
    return (
        f"differs in {wrong.size} of {want.size}; element {wrong[0]} is {got.flat[wrong[0]]}, not {want.flat[wrong[0]]}"
    )


def assert_agrees(kiln, device, folder, model, rtol=1e-4, atol=1e-5):
    want = model.expected()
    _, got = run(kiln, folder, model.proto(), model.feed, "--device", device)
    assert list(got) == list(want)
    nodes = {name: helper.printable_node(node) for node in model.nodes for name in node.output}
    faults = [f"{nodes[name]}: {fault}" for name in want if (fault := difference(got[name], want[name], rtol, atol))]
    assert not faults, "\n".join(faults)

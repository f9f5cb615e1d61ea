"""Models with graphs inside their nodes."""

import itertools

from onnx import TensorProto, helper
from onnx_models import Model

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


class NestedModel(Model):
    """Only what is passed to `show` is an output, since sequences cannot be."""

    def __init__(self, opset=21, **sizes):
        super().__init__(opset, **sizes)
        self.numbers = itertools.count()

    def __getattr__(self, op):
        def add(*operands, results=1, **attributes):
            names = [f"{op}_{next(self.numbers)}" for _ in range(results)]
            self.nodes.append(helper.make_node(op, [self.name_of(x) for x in operands], names, **attributes))
            return names[0] if results == 1 else names

        return add

    def show(self, *results):
        for result in results:
            self.outputs += [result] if isinstance(result, str) else result

    def body(self, write, *kinds):
        """The graph of `write`. Each of `kinds` is the type of an argument with no axes, or None for any other."""
        names = [f"argument_{next(self.numbers)}" for _ in kinds]
        inputs = [
            helper.make_empty_tensor_value_info(name) if kind is None else helper.make_tensor_value_info(name, kind, [])
            for name, kind in zip(names, kinds, strict=True)
        ]
        outer, self.nodes = self.nodes, []
        results = write(*names)
        results = [self.Identity(x) for x in ([results] if isinstance(results, str) else results)]
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(nodes, "body", inputs, [helper.make_empty_tensor_value_info(x) for x in results])

    def branch(self, condition, then, otherwise):
        then, otherwise = self.body(then), self.body(otherwise)
        return self.If(condition, then_branch=then, else_branch=otherwise, results=len(then.output))

    def loop(self, limit, condition, carried, write):
        """`write` takes the iteration, the condition and the carried values."""
        body = self.body(write, INT64, BOOL, *[None] * len(carried))
        return self.Loop(limit, condition, *carried, body=body, results=len(body.output) - 1)

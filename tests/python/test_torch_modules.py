"""kilnrt.build and kilnrt.check, straight from PyTorch."""

import collections
import copy

import kilnrt
import numpy as np
import pytest
from models import QUICK

pytestmark = pytest.mark.large


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture(params=["dynamo", "torchscript"])
def exporter(request):
    return request.param


def function_module(torch, forward):
    return type("Custom", (torch.nn.Module,), {"forward": forward})()


def nested(torch, forward):
    """Holds the function as the submodule "head.1"."""
    head = torch.nn.Sequential(torch.nn.ReLU(), function_module(torch, forward))
    return torch.nn.Sequential(collections.OrderedDict(stem=torch.nn.Linear(4, 4), head=head))


def test_a_module_is_built_for_inference_and_left_as_it_was(torch, exporter):
    nn = torch.nn
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(36, 2).eval())
    before = copy.deepcopy(module)
    engine = kilnrt.build(module, torch.randn(1, 3, 5, 5), dynamic_axes={0: "batch"}, exporter=exporter, **QUICK)
    assert [part.training for part in module.modules()] == [part.training for part in before.modules()]
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [str(port) for port in engine.inputs] == ['"input" float32[batch, 3, 5, 5]']
    engine.save("m.plan")
    x = torch.randn(6, 3, 5, 5, requires_grad=True)
    np.testing.assert_allclose(kilnrt.load("m.plan").run(x)["output"], before.eval()(x).detach(), 1e-4, 1e-5)


def test_arguments_and_results_keep_their_names(torch, exporter):
    def forward(self, pair, unused, *, gain=1, bias=None):
        return {"sum": pair[0] + pair[1] * gain, "parts": [bias * 2, None, pair[0].argmax()], "bias": -bias}

    a, b = torch.randn(3), torch.randn(3)
    example = {"pair": [a, a], "unused": torch.ones(2, dtype=torch.bool), "bias": b, "gain": 3}
    engine = kilnrt.build(function_module(torch, forward), example, exporter=exporter, **QUICK)
    assert [port.name for port in engine.inputs] == ["pair_0", "pair_1", "unused", "bias"]
    got = engine.run(a, b, example["unused"], b)
    assert list(got) == ["sum", "parts_0", "parts_2", "bias_"]
    for value, want in zip(got.values(), (a + 3 * b, 2 * b, a.argmax(), -b), strict=True):
        np.testing.assert_allclose(value, want.numpy(), 1e-6, 1e-6, strict=True)


def test_an_axis_stays_open_though_its_example_has_size_one(torch):
    module = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    engine = kilnrt.build(module, torch.randn(1, 5, 8), dynamic_axes={"src": {0: "batch", 1: "length"}}, **QUICK)
    for x in (torch.randn(3, 7, 8), torch.randn(1, 1, 8)):
        np.testing.assert_allclose(engine.run(x)["output"], module(x).detach(), 1e-4, 1e-5)


@pytest.mark.parametrize("scripted", [False, True])
def test_names_of_choice(torch, scripted):
    module, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    if scripted and not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch no longer scripts modules")
    module = torch.jit.script(module) if scripted else module
    got = kilnrt.build(module, (x,), input_names=["a"], output_names=["b"], **QUICK).run({"a": x})
    np.testing.assert_allclose(got["b"], module(x).detach(), 1e-5, 1e-6)


def test_tensors_in_host_memory(torch):
    network = kilnrt.Network()
    network.output("y", network.cast(network.input("x", "bfloat16", [3, 2]), np.float32))
    engine, x, y = kilnrt.build(network, **QUICK), torch.randn(2, 3).bfloat16().T, torch.zeros(3, 2)
    assert engine.run(x, out=y)["y"] is y
    assert torch.equal(y, x.float())
    for bad, words in [(x.half(), "float16"), (x.to_sparse(), "sparse"), (x.to("meta"), "meta")]:
        with pytest.raises(kilnrt.InputError, match=words):
            engine.run(bad)


@pytest.mark.parametrize(
    ("example", "options", "words"),
    [
        ((2, 4), {}, "Linear fails on the example inputs"),
        ((2, 3), {"dynamic_axes": {"x": {0: "n"}}}, 'names "x", but the inputs are input'),
        ((2, 3), {"input_names": ["a", "b"]}, "needs 1 different names"),
        ((2, 3), {"opset": 3}, "opset 3 cannot be exported"),
    ],
)
def test_bad_arguments(torch, example, options, words):
    with pytest.raises(kilnrt.InputError, match=words):
        kilnrt.build(torch.nn.Linear(3, 2), torch.ones(example), **options)


def test_check_names_the_opset_that_a_submodule_needs(torch):
    module = nested(torch, lambda self, x: torch.tril(x))
    report = kilnrt.check(module, torch.ones(4, 4), opset=11)
    assert [(each.node, each.op) for each in report.unsupported] == [("head.1", "aten::tril")]
    assert report.opset == 14
    assert "needs opset 14" in str(report)
    assert kilnrt.check(module, torch.ones(4, 4), opset=14) == kilnrt.Report([], [], 14)


def test_check_names_an_operator_that_no_opset_has(torch, exporter):
    module = nested(torch, lambda self, x: torch.linalg.eigvalsh(x))
    report = kilnrt.check(module, torch.ones(4, 4), exporter=exporter)
    (finding,) = report.unsupported
    assert (finding.node, report.opset) == ("head.1", None)
    assert "linalg_eig" in finding.op
    assert "no opset will do" in finding.message


def test_a_trace_that_would_keep_the_examples_values_must_be_asked_for(torch):
    module, x = nested(torch, lambda self, x: x if x.sum() > 1 else -x), torch.ones(4)
    with pytest.raises(kilnrt.InputError, match=r'(?s)"head\.1".*torch.cond.*test_torch_modules.py:\d+'):
        kilnrt.build(module, x, **QUICK)
    (warning,) = kilnrt.check(module, x, exporter="torchscript").warnings
    assert "test_torch_modules.py:" in warning.message


def test_a_trace_stands_in_where_only_a_size_stops_the_other_exporter(torch):
    def forward(self, x):
        found = x[x > 0]
        return found * 2 if found.numel() < 1000 else found + found

    engine = kilnrt.build(function_module(torch, forward), torch.ones(4), **QUICK)
    assert engine.run(torch.tensor([1.0, -1, 0, 3]))["output"].tolist() == [2, 6]


def test_check_warns_of_training_mode(torch):
    module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
    report = kilnrt.check(module, torch.ones(2, 4), exporter="torchscript")
    assert report.ok
    assert [(each.node, each.op) for each in report.warnings] == [("1", "BatchNorm1d"), ("2", "Dropout")]
    assert not kilnrt.check(module.eval(), torch.ones(2, 4), exporter="torchscript").warnings

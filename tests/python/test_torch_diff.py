"""kilnrt.diff of a PyTorch module: each cause is planted in a small one, and must be named with its place."""

import copy
import json
import random
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from models import QUICK

pytestmark = pytest.mark.large
SLOT = "blocks.1.slot"


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture(scope="module")
def small():
    import small_modules

    return small_modules


@pytest.fixture(scope="module", params=["dynamo", "torchscript"])
def healthy_file(request, small, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp(request.param))
        return small.export(small.net(), small.images(), request.param).absolute()


def verdict(module, x, **options):
    report = kilnrt.diff(module, x, **QUICK | options)
    assert report.ok == (report.first_bad is None)
    return report.first_bad and (report.first_bad.stage, report.first_bad.cause, report.first_bad.module)


def test_a_healthy_module_passes_every_stage(small, device):
    report = kilnrt.diff(small.net(), small.images(), device=device, effort=0, dynamic_axes={0: "batch"})
    assert report.ok, report
    assert list(report.stages) == ["pytorch", "export", "engine"]
    assert "not tried" not in str(report)
    assert json.loads(json.dumps(report.to_dict()))["first_bad"] is None


def test_a_healthy_file_passes_on_other_inputs(small, healthy_file):
    assert verdict(small.net(), small.images(3, seed=2), onnx=healthy_file, precision="fp16") is None


@pytest.mark.parametrize(
    ("left", "first"),
    [("", "norm"), ("blocks.2", "blocks.2.norm"), ("attention", "attention.drop")],
)
def test_training_mode(small, left, first):
    model = small.net()
    model.get_submodule(left).train()
    assert verdict(model, small.images()) == ("pytorch", "training_mode", first)


def test_training_mode_that_changes_nothing_is_no_fault(small):
    model = small.net()
    model.head.train()
    assert verdict(model, small.images(), exporter="torchscript") is None


def test_training_mode_in_which_pytorch_fails(torch):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
    assert verdict(model, torch.ones(1, 3)) == ("pytorch", "training_mode", "1")


@pytest.mark.parametrize("left", ["blocks.1.norm", "attention.drop"])
def test_a_file_that_was_exported_in_training_mode(torch, small, left):
    model = small.net()
    model.get_submodule(left).train()
    path = small.export(model, small.images(), training=torch.onnx.TrainingMode.PRESERVE, do_constant_folding=False)
    assert verdict(small.net(), small.images(), onnx=path) == ("export", "training_mode", left)


@pytest.mark.parametrize("kind", range(6))
def test_randomness_that_ignores_eval(small, kind):
    forward = list(small.RANDOM_AFTER_EVAL.values())[kind]
    assert verdict(small.net(forward), small.images()) == ("pytorch", "ignores_eval", SLOT)


def test_dropout_that_eval_does_not_reach(torch, small):
    hidden = small.net(lambda self, x: self.layers[0](x), layers=[torch.nn.Dropout()])
    for model, words in [(hidden, "nn.ModuleList"), (small.net(small.AlwaysTraining()), "train()")]:
        found = kilnrt.diff(model, small.images(), **QUICK).first_bad
        assert (found.cause, found.module) == ("ignores_eval", SLOT)
        assert words in found.remedy


def test_a_draw_that_reaches_no_output_is_no_fault(torch, small):
    model = small.net(lambda self, x: x * 0 if torch.rand(()) < 0.5 and self.training else x)
    assert verdict(model, small.images(), onnx=small.export(small.net(), small.images())) is None


@pytest.mark.parametrize("norm", ["norm", "blocks.0.norm", "blocks.2.norm"])
def test_statistics_that_drifted(small, healthy_file, norm):
    model = small.net()
    model.get_submodule(norm).train()
    model(small.images(seed=3))
    assert verdict(model.eval(), small.images(), onnx=healthy_file) == ("export", "drifted_statistics", norm)


@pytest.mark.parametrize(
    "name",
    [
        "norm.weight",
        "stem.weight",
        "stem.bias",
        "blocks.1.conv.weight",
        "attention.norm.bias",
        "attention.qkv.weight",
        "attention.bias",
        "head.weight",
    ],
)
def test_weights_that_differ(torch, small, healthy_file, name):
    model = small.net()
    weights = model.get_parameter(name).data
    weights += 0.05 * torch.randn_like(weights)
    assert verdict(model, small.images(), onnx=healthy_file) == ("export", "weights_differ", name.rpartition(".")[0])


def test_other_code_than_the_file_was_made_of(small, healthy_file):
    model = small.net(lambda self, x: x.tanh())
    assert verdict(model, small.images(), onnx=healthy_file) == ("export", "export_differs", SLOT)


@pytest.mark.parametrize("scale", [1, 100], ids=["the traced way", "the other way"])
def test_a_frozen_branch(small, scale):
    model = small.net(lambda self, x: x.tanh() if x.max() > 20 else x * 2)
    path = small.export(model, small.images())
    found = kilnrt.diff(model, scale * small.images(), onnx=path, **QUICK).first_bad
    assert (found.stage, found.cause, found.module) == ("export", "frozen_branch", SLOT)
    assert "test_torch_diff.py:" in found.message


def test_a_branch_is_shown_even_if_no_file_is_given(small):
    model = small.net(lambda self, x: x.tanh() if x.max() > 1e6 else x)
    assert verdict(model, small.images()) == ("export", "frozen_branch", SLOT)


@pytest.mark.parametrize("seed", [1, 2], ids=["the traced input", "another"])
def test_a_frozen_number(small, seed):
    model = small.net(lambda self, x: x / x.max().item())
    path = small.export(model, small.images())
    assert verdict(model, small.images(seed=seed), onnx=path) == ("export", "frozen_branch", SLOT)


def test_a_test_that_only_guards_is_no_frozen_branch(small):
    def guarded(self, x):
        assert x.isfinite().all()
        return x

    assert verdict(small.net(guarded), small.images(), exporter="torchscript") is None


@pytest.mark.parametrize("batch", [2, 3], ids=["the traced size", "another"])
@pytest.mark.parametrize("kind", range(5))
def test_a_frozen_batch_size(small, kind, batch):
    model = small.net(list(small.FROZEN_SIZES.values())[kind])
    path = small.export(model, small.images(2))
    assert verdict(model, small.images(batch), onnx=path) == ("export", "frozen_size", SLOT)


def test_an_input_that_was_not_left_open(small):
    path = small.export(small.net(), small.images(2), open_batch=False)
    found = kilnrt.diff(small.net(), small.images(3), onnx=path, **QUICK).first_bad
    assert (found.cause, found.module, found.tensor) == ("frozen_size", "", "pixels")
    assert 'dynamic_axes={"pixels": {0: "batch"}}' in found.remedy


def test_the_module_is_left_as_it_was(torch, small):
    def restless(self, x):
        self.calls += 1
        self.seen.append(x.shape)
        return x

    model = small.net(restless, calls=torch.nn.Buffer(torch.zeros(())), seen=[])
    model.head.register_forward_hook(lambda *_: None)
    model.stem.weight.requires_grad_(False)
    model.head.bias.grad = gradient = torch.ones(5)
    x = small.images()

    def state():
        parts = [(part.training, list(part._forward_hooks), list(part._forward_pre_hooks)) for part in model.modules()]
        tensors = {
            name: (id(each), each.requires_grad, each.tolist())
            for name, each in model.state_dict(keep_vars=True).items()
        }
        luck = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
        flags = (
            torch.is_grad_enabled(),
            torch.backends.cudnn.allow_tf32,
            len(torch.nn.modules.module._global_forward_hooks),
        )
        return parts, tensors, luck, flags, copy.copy(model.blocks[1].slot.seen), x.tolist()

    for left, cause in [("head", None), ("blocks", "training_mode")]:
        model.get_submodule(left).train()
        before = state()
        found = kilnrt.diff(model, x, exporter="torchscript", **QUICK).first_bad
        assert (found and found.cause) == cause
        assert state() == before
    with pytest.raises(kilnrt.InputError):
        kilnrt.diff(model.eval().train(), x[..., :4], **QUICK)
    assert model.norm.num_batches_tracked == 0
    assert model.head.bias.grad is gradient


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"example_inputs": None}, TypeError, "needs example_inputs"),
        ({"example_inputs": np.zeros((1, 2), "f4")}, kilnrt.InputError, "fails on the example inputs"),
        ({"precison": "fp16"}, TypeError, "no option 'precison'"),
        ({"expect": "y.npz"}, TypeError, "no option 'expect'"),
        ({"onnx": "missing.onnx"}, kilnrt.InputError, "missing.onnx"),
        ({"onnx": b"no model"}, kilnrt.InputError, "model"),
        ({"onnx": 3}, TypeError, "a path, bytes"),
        ({"exporter": "jit"}, kilnrt.InputError, '"dynamo" or "torchscript"'),
        ({"exporter": "torchscript", "precision": "fp12"}, kilnrt.InputError, "fp32, tf32, fp16"),
    ],
)
def test_bad_input(small, options, error, words):
    with pytest.raises(error, match=words):
        kilnrt.diff(small.net(), **{"example_inputs": small.images(), **QUICK, **options})


def test_the_file_of_another_model_is_refused(small, model):
    with pytest.raises(kilnrt.InputError, match=r'takes "x" .*"gain".*but the examples are "x"'):
        kilnrt.diff(small.net(), small.images(), onnx=model, **QUICK)


def test_the_worked_example_of_the_docs(torch, monkeypatch):
    monkeypatch.setattr("timm.layers.config._USE_FUSED_ATTN", 0)
    import timm

    model = timm.create_model("coatnet_0_rw_224", in_chans=1, img_size=(144, 256), transformer_pool_type="max")
    image = torch.rand(1, 1, 144, 256)

    def export():
        axes = {"image": {0: "batch"}}
        torch.onnx.export(
            model, (image,), "m.onnx", opset_version=13, dynamo=False, input_names=["image"], dynamic_axes=axes
        )

    export()
    assert verdict(model, image, onnx="m.onnx") == ("pytorch", "training_mode", "stem.norm1")
    model(image)
    assert verdict(model.eval(), image, onnx="m.onnx", html="page.html") == (
        "export",
        "drifted_statistics",
        "stem.norm1",
    )
    assert '"module": "stem.norm1"' in Path("page.html").read_text()
    export()
    assert verdict(model, torch.rand(3, 1, 144, 256), onnx="m.onnx") is None

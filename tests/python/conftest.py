import pytest
from models import conv_model


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Files get short names, so that a message cannot match by quoting the test's folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return conv_model(tmp_path_factory.mktemp("shared") / "conv.onnx")


@pytest.fixture(scope="session")
def plan(kiln, model):
    path = model.with_suffix(".plan")
    kiln("build", model, "-o", path, "--device", "cpu", "--effort", 0, "--dim", "batch=1:2:4")
    return path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Files get short names, so that a message cannot match by quoting the test's folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(kiln):
    """The outputs of model.cfg, or of a plan, for model.npy."""

    def outputs(*options, model="model.cfg", device="cpu"):
        effort = ["--effort", 0] if str(model).endswith(".cfg") else []
        kiln("run", model, "--input", "model.npy", "--save", "out.npz", "--device", device, *effort, *options)
        with np.load("out.npz") as saved:
            return dict(saved)

    return outputs

"""`pip install .`, into a fresh environment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from models import DEMO, DIGITS

USE = """
import kilnrt, numpy, sys
engine = kilnrt.build(sys.argv[1], device="cpu", effort=0)
print(len(engine.run(numpy.zeros((1, *engine.inputs[0].shape[1:]), "f4"))))
"""


def output_of(*words):
    """Without the build tree's package, and with the user's own caches of pip and ccache."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "XDG_CACHE_HOME")}
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.large
def test_pip_gives_the_package_and_the_command():
    output_of(sys.executable, "-m", "venv", "venv")
    output_of("venv/bin/pip", "install", Path(__file__).parents[2])
    assert {line.split()[0].split("==")[0] for line in output_of("venv/bin/pip", "freeze").splitlines()} == {
        "kilnrt",
        "numpy",
        "simplejpeg",
    }
    assert output_of("venv/bin/python", "-c", USE, DIGITS) == "1\n"
    for command in (["venv/bin/kiln"], ["venv/bin/python", "-m", "kilnrt"]):
        output_of(*command, "run", DIGITS, "--device", "cpu", "--input", DEMO / "seven.png")
    (package,) = Path("venv").glob("lib/*/site-packages/kilnrt")
    assert {"py.typed", "_native.pyi", "libkiln.so.0"} <= {path.name for path in package.iterdir()}

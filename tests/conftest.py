"""Fixtures for every Python test: the `kiln` command and the devices to try it on."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parent.parent
COMMAND = Path(os.environ.get("KILN", ROOT / "build/release/bin/kiln")).absolute()

# The package kilnrt of the same build, for tests and the processes that they start. Else an installed one serves.
if any((packages := COMMAND.parent.parent / "python").glob("kilnrt/_native*.so")):
    sys.path.insert(0, str(packages))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))


class Kiln:
    """The command, with a cache folder of its own. `kiln("run", model, ...)` returns the finished process."""

    def __init__(self, path: Path, cache: Path) -> None:
        self.path = path
        self.env = {**os.environ, "XDG_CACHE_HOME": str(cache)}

    def __call__(self, *words: object, status: int | None = 0, **settings: Any) -> subprocess.CompletedProcess[str]:
        """Fails the test unless the exit status is `status`; None admits any, but never a signal."""
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": self.env, "timeout": 900, **settings}
        command = [str(self.path), *map(str, words)]
        done = subprocess.run(command, check=False, encoding="utf-8", errors="replace", **settings)
        assert done.returncode >= 0, f"killed by signal {-done.returncode}: {done.stderr}"
        assert status in (None, done.returncode), f"exit status {done.returncode}: {done.stderr}"
        return done

    def json(self, *words: object) -> Any:
        return json.loads(self(*words, "--json").stdout)


@pytest.fixture(scope="session")
def kiln(tmp_path_factory: pytest.TempPathFactory) -> Kiln:
    if not COMMAND.exists():
        pytest.exit(f"{COMMAND} is missing: run make, or set KILN", returncode=2)
    return Kiln(COMMAND, tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory: pytest.TempPathFactory) -> None:
    """Builds in this process leave the user's timings alone too."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def has_gpu() -> bool:
    """Asks the driver rather than Kiln, so that a broken back end fails its tests instead of skipping them."""
    import ctypes

    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    major, compute_capability_major = ctypes.c_int(), 75
    if driver.cuInit(0) or driver.cuDeviceGetAttribute(ctypes.byref(major), compute_capability_major, 0):
        return False
    return major.value >= 8


@pytest.fixture(scope="session")
def gpu(has_gpu: bool) -> None:
    if not has_gpu:
        pytest.skip("no GPU")


@pytest.fixture(params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest, has_gpu: bool) -> str:
    if request.param == "cuda" and not has_gpu:
        pytest.skip("no GPU")
    return str(request.param)

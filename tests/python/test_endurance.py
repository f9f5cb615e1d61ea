"""Builds that are killed or run at once, and programs that run for long."""

import gc
import multiprocessing
import resource
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from models import DIGITS, echo_model
from test_bad_input import limited

BUILD = ("build", DIGITS, "-o", "m.plan", "--device", "cpu", "--timing-cache", "times")


def start_build(kiln, batch):
    words = [kiln.path, *BUILD, "--dim", f"batch={batch}"]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def built_again(kiln, batch):
    """Its bytes. Nothing may need timing."""
    before = Path("times").read_bytes()
    kiln(*BUILD, "--dim", f"batch={batch}")
    assert Path("times").read_bytes() == before
    return Path("m.plan").read_bytes()


def test_a_build_that_is_killed_leaves_the_plan_and_the_timings_whole(kiln):
    kiln(*BUILD, "--dim", "batch=1")
    plan, timed = Path("m.plan").read_bytes(), Path("times").stat().st_size
    build = start_build(kiln, 2048)
    while Path("times").stat().st_size == timed and build.poll() is None:
        time.sleep(0.001)
    build.kill()
    assert build.wait() == -9
    assert sorted(path.name for path in Path().iterdir()) == ["m.plan", "times"]
    assert Path("m.plan").read_bytes() == plan == built_again(kiln, 1)


def test_a_disk_that_fills_up_within_a_timing_leaves_the_others_whole(kiln):
    kiln(*BUILD, "--dim", "batch=1")
    plan, room = Path("m.plan").read_bytes(), Path("times").stat().st_size + 20
    done = kiln(*BUILD, "--dim", "batch=2", status=3, preexec_fn=limited(resource.RLIMIT_FSIZE, room))
    assert "cannot keep timings" in done.stderr
    assert Path("m.plan").read_bytes() == plan == built_again(kiln, 1)
    kiln(*BUILD, "--dim", "batch=2")
    assert Path("m.plan").read_bytes() == built_again(kiln, 2)


def test_two_builds_at_once_keep_each_others_timings(kiln):
    assert [build.wait() for build in [start_build(kiln, batch) for batch in (1, 2)]] == [0, 0]
    assert Path("m.plan").read_bytes() in [built_again(kiln, batch) for batch in (1, 2)]


def holdings():
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
    return resident, [len(list(Path("/proc/self", each).iterdir())) for each in ("fd", "task")]


def assert_leaks_nothing(work, times, most_bytes):
    for _ in range(times // 10):
        work()
    before, handles = holdings()
    for _ in range(times):
        work()
    after, later_handles = holdings()
    assert after - before < most_bytes, (before, after)
    assert later_handles == handles, (handles, later_handles)


def run_a_million_times(device):
    """No allocation is smaller than 16 bytes."""
    engine, x = kilnrt.build(echo_model(Path("m.onnx"), [4]), device=device), np.zeros(4, np.float32)
    assert_leaks_nothing(lambda: engine.run(x), 1_000_000, 1 << 20)


def load_a_thousand_times(device):
    built = kilnrt.build(DIGITS, device=device, effort=0)
    built.save("m.plan")
    x = np.zeros((1, *built.inputs[0].shape[1:]), np.float32)
    assert_leaks_nothing(lambda: kilnrt.load("m.plan", device=device).run(x), 1000, 1 << 20)


@pytest.mark.large
@pytest.mark.parametrize("task", [run_a_million_times, load_a_thousand_times])
def test_nothing_leaks(device, task):
    """In a process of its own: in the heap that other tests leave, a leak could hide, and pages come and go."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        fresh.submit(task, device).result()

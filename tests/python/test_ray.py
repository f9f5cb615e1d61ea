"""kilnrt.ray on a real local Ray, with two workers."""

import json
import socket
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kilnrt
import kilnrt.ray
import numpy as np
import pytest
from models import normal, save_model
from onnx import helper

pytestmark = pytest.mark.large
WEIGHTS = normal(4, 3)


@pytest.fixture(scope="module")
def ray(tmp_path_factory, has_gpu):
    """It talks to nothing but itself. Without a cluster's file, Ray would ask the network which cloud it is in."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On every system, this binds to loopback.
        # Serve kills a proxy that takes three times this to start. The default of 5 is too little for a busy machine.
        patch.setenv("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "60")
        ray = pytest.importorskip("ray")
        ray.init("local", num_cpus=5, num_gpus=int(has_gpu), include_dashboard=False, object_store_memory=200 << 20)
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        yield ray
        ray.shutdown()


def engine_of(batch="batch"):
    """`together` tells how many rows ran at once."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        helper.make_node("Shape", ["x"], ["size"], end=1),
        helper.make_node("Expand", ["size", "size"], ["together"]),
    ]
    model = save_model(Path("m.onnx"), nodes, {"x": [batch, 4]}, ["y", "together"], {"w": WEIGHTS})
    return kilnrt.build(model, device="cpu", effort=0)


def sample(number):
    return np.float32(number) + np.arange(4, dtype=np.float32)


def assert_whole(rows, count):
    assert sorted(row["id"] for row in rows) == list(range(count))
    for row in rows:
        np.testing.assert_allclose(row["y"], sample(row["id"]) @ WEIGHTS, rtol=1e-4, atol=1e-3)


def test_a_dataset_goes_through_a_stored_plan_of_fixed_batch(ray):
    engine_of(4).save("m.plan")
    dataset = ray.data.from_items([{"id": number, "x": sample(number)} for number in range(50)])
    rows = kilnrt.ray.infer(dataset, "m.plan", batch_size=7, workers=2).take_all()
    assert list(rows[0]) == ["id", "y", "together"]
    assert_whole(rows, 50)


def test_workers_share_a_gpu(ray, gpu):
    dataset = ray.data.from_items([{"id": number, "x": sample(number)} for number in range(50)])
    assert_whole(kilnrt.ray.infer(dataset, engine_of(), batch_size=7, workers=2, gpus=0.5).take_all(), 50)


def test_a_killed_worker_loses_and_repeats_no_row(ray):
    import psutil  # Ray brings it.

    gate = Path("open").absolute()

    def is_stage(process):
        try:
            return any("KilnStage" in title for title in process.cmdline()[:1])
        except psutil.NoSuchProcess:  # Ray's idle workers come and go.
            return False

    def with_inputs(batch):
        while batch["id"][0] >= 40 and not gate.exists():
            time.sleep(0.05)
        return {"id": batch["id"], "x": (batch["id"][:, None] + np.arange(4)).astype(np.float32)}

    dataset = ray.data.range(400, override_num_blocks=40).map_batches(with_inputs, num_cpus=0.5, batch_size=None)
    rows = kilnrt.ray.infer(dataset, engine_of(), batch_size=10, workers=2).iter_batches(
        batch_size=None, prefetch_batches=0
    )
    first = next(batches := iter(rows))
    victim = next(filter(is_stage, psutil.Process().children(recursive=True)))
    victim.suspend()  # So that it dies with work in hand.
    gate.touch()
    time.sleep(3)
    victim.kill()
    every = [{"id": i, "y": y} for batch in (first, *batches) for i, y in zip(batch["id"], batch["y"], strict=True)]
    assert_whole(every, 400)


def test_requests_are_batched_and_a_bad_one_fails_alone(ray):
    from ray import serve

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def post(values):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return json.load(opener.open(f"http://127.0.0.1:{port}/", json.dumps(values).encode(), timeout=60))
        except urllib.error.HTTPError as error:
            return {"status": error.code, **json.load(error)}

    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        handle = serve.run(kilnrt.ray.deployment(engine_of(), batch_size=8, wait_seconds=0.5, workers=2))
        answers = [each.result() for each in [handle.remote({"x": sample(number)}) for number in range(32)]]
        assert_whole([{"id": number, **answer} for number, answer in enumerate(answers)], 32)
        assert 1 < max(answer["together"] for answer in answers) <= 8

        with ThreadPoolExecutor() as pool:
            good, bad = pool.map(post, [{"x": sample(0).tolist()}, {"x": [1, 2]}])
        assert_whole([{"id": 0, **good}], 1)
        assert bad["status"] == 400
        assert '"x"' in bad["error"]
    finally:
        serve.shutdown()

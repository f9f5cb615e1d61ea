"""kilnrt with arrays on the GPU. Each producer is slow on purpose, so that a run that does not wait reads zeros."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from models import save_model
from onnx import TensorProto, helper

pytestmark = [pytest.mark.large, pytest.mark.usefixtures("gpu")]

SHAPE = (64, 1024)
DELAY = 400_000_000  # Clock ticks: about a fifth of a second.


@pytest.fixture(scope="module")
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def jax(gpu):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return pytest.importorskip("jax")


def doubling(shape, dtype=np.float32, device="cuda"):
    network = kilnrt.Network()
    x = network.input("x", dtype, shape)
    network.output("y", network.elementwise("add", x, x))
    return kilnrt.build(network, device=device, effort=0)


@pytest.fixture(scope="module")
def engine(gpu):
    return doubling(["rows", SHAPE[1]])


def late_ones(torch):
    """On the current stream, which is busy for a while first."""
    x = torch.zeros(SHAPE, device="cuda").add_(0)  # Loading a kernel would wait for the GPU.
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY)
    return x.add_(1)


def assert_all(array, value):
    host = array.cpu() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array
    np.testing.assert_array_equal(np.asarray(host), np.full(SHAPE, value, np.float32), strict=True)


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, tensor):
        super().__init__(tensor)
        self.__dlpack__ = lambda stream=None: tensor.__dlpack__(stream=stream)


class OnlyInterface:
    def __init__(self, tensor, stream=None):
        self.tensor = tensor
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | {"version": 3, "stream": stream}


class Allocation:
    """As PyCUDA's."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __int__(self):
        return self.tensor.data_ptr()


def test_a_run_joins_the_current_stream_and_does_not_wait(torch, engine):
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(3):  # The first ones allocate.
            x = late_ones(torch)
            y = engine.run({"x": x})["y"]
            was_running = not stream.query()
            assert isinstance(y, torch.Tensor)
            assert y.device == x.device
            assert_all(y, 2)
    assert was_running


@pytest.mark.parametrize("spell", [lambda stream: stream, lambda stream: stream.cuda_stream, lambda stream: 0])
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDLPack, OldDLPack])
def test_a_given_stream_follows_the_producer(torch, engine, spell, wrap):
    stream = torch.cuda.Stream()
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            y = engine.run(wrap(late_ones(torch)), stream=spell(stream))["y"]
        torch.cuda.synchronize()
        assert_all(y, 2)


@pytest.mark.parametrize("own_stream", [False, True])
def test_the_stream_of_the_array_interface(torch, engine, own_stream):
    producer, other = torch.cuda.Stream(), torch.cuda.Stream()
    for _ in range(2):
        with torch.cuda.stream(producer):
            x = late_ones(torch)
        with torch.cuda.stream(other):
            torch.cuda._sleep(2 * DELAY)
        y = engine.run(OnlyInterface(x, producer.cuda_stream), stream=other if own_stream else None)["y"]
        with torch.cuda.stream(producer):
            x.add_(5)  # This must follow the run in turn.
        assert isinstance(y, kilnrt.DeviceArray)
        assert_all(y.numpy(), 2)


def test_a_device_array_orders_its_consumers(torch, engine):
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    for turn, take in enumerate(
        [torch.from_dlpack, torch.from_dlpack, lambda y: torch.as_tensor(Shown(y), device="cuda")]
    ):
        with torch.cuda.stream(producer):
            y = engine.run(OnlyInterface(late_ones(torch).add_(turn), producer.cuda_stream))["y"]
        with torch.cuda.stream(consumer):
            taken = take(y)
            assert_all(taken, 2 + 2 * turn)
        assert taken.data_ptr() == y.__cuda_array_interface__["data"][0]
    assert '"dltensor"' in repr(y.__dlpack__())
    assert '"dltensor_versioned"' in repr(y.__dlpack__(max_version=(1, 0)))


class Shown:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_memory_is_not_reused_while_another_stream_reads_it(torch, engine):
    consumer, ones = torch.cuda.Stream(), torch.ones(SHAPE, device="cuda")
    fives, copy = ones * 5, torch.zeros_like(ones)
    for _ in range(2):
        y = engine.run(OnlyDLPack(ones))["y"]
        with torch.cuda.stream(consumer):
            torch.cuda._sleep(DELAY)
            copy.copy_(torch.from_dlpack(y))
        del y
        later = [engine.run(OnlyDLPack(fives))["y"] for _ in range(3)]
        consumer.synchronize()
        assert_all(copy, 2)
        assert_all(later.pop(), 10)
        later.clear()


def test_inputs_live_until_the_run_ends_and_no_longer(torch, engine):
    stream, ones = torch.cuda.Stream(), torch.ones(SHAPE, device="cuda")
    engine.run(OnlyInterface(ones), stream=stream)
    given = OnlyInterface(ones.clone())
    alive = weakref.ref(given)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY)
    y = engine.run(given, stream=stream)["y"]
    del given
    torch.full(SHAPE, 7.0, device="cuda")  # It would take the input's place.
    assert alive() is not None
    assert_all(y, 2)
    engine.run(OnlyInterface(ones), stream=stream)
    assert alive() is None


def test_results_outlive_later_runs_and_the_engine(torch):
    engine = doubling(SHAPE)
    inputs = [torch.full(SHAPE, float(i), device="cuda") for i in range(12)]
    results = [engine.run(OnlyDLPack(x) if i % 2 else x)["y"] for i, x in enumerate(inputs)]
    results = [torch.from_dlpack(y) for y in results]
    del engine
    gc.collect()
    for i, y in enumerate(results):
        assert_all(y, 2 * i)


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDLPack, OnlyInterface, Allocation])
def test_bound_memory_is_not_copied(torch, engine, wrap):
    x, y, context = torch.ones(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda"), kilnrt.Context(engine)
    context.set_shape("x", SHAPE)
    context.bind("x", wrap(x))
    context.bind("y", wrap(y))
    for value in (3, 4):
        x.fill_(value)
        context.run()
        assert_all(y, 2 * value)
        assert_all(context.output("y"), 2 * value)


def test_a_run_in_a_cuda_graph_reads_the_tensor_itself(torch, engine):
    x, graph = torch.ones(SHAPE, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = engine.run(x)["y"]
    engine.run(torch.ones((999, SHAPE[1]), device="cuda"))
    x.fill_(4)
    graph.replay()
    assert_all(y, 8)


def test_out(torch, engine):
    x, y = torch.ones(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda")
    address = y.data_ptr()
    assert engine.run(x, out={"y": y})["y"].data_ptr() == address
    assert_all(y, 2)
    assert_all(engine.run(np.full(SHAPE, 3, np.float32), out=[y])["y"], 6)
    assert_all(engine.run(x, out=np.zeros(SHAPE, np.float32))["y"], 2)
    for bad, words in [(y[1:], "`out` gives"), (y.int(), "int32"), (y.T.contiguous().T, "contiguous"), (x, "overlaps")]:
        with pytest.raises(kilnrt.InputError, match=words):
            engine.run(x, out=bad)


def test_raw_pointers(torch, engine):
    x, y = torch.ones(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda")
    assert_all(doubling(SHAPE).run({"x": x.data_ptr()})["y"], 2)
    engine.run(Allocation(x), shapes={"x": SHAPE}, out={"y": y.data_ptr()})
    assert_all(y, 2)
    for pointer, shapes, words in [
        (x.data_ptr(), None, "give its shape"),
        (x.data_ptr(), {"x": (2**20, SHAPE[1])}, "bytes are expected"),
        (np.zeros(1).ctypes.data, {"x": SHAPE}, "no address of GPU memory"),
    ]:
        with pytest.raises(kilnrt.InputError, match=words):
            engine.run(pointer, shapes=shapes)


def test_awkward_tensors(torch, engine):
    base = torch.randn(SHAPE[0] * SHAPE[1] + 1, device="cuda")
    unaligned, turned = base[1:].view(SHAPE), base[1:].view(SHAPE[::-1]).T
    for x in (unaligned, turned, base[: SHAPE[1]].expand(SHAPE), unaligned.clone().requires_grad_()):
        assert torch.equal(engine.run(x)["y"], x + x)
    for wrap in (OnlyDLPack, OnlyInterface):
        with pytest.raises(kilnrt.InputError, match='input "x": its elements are not contiguous'):
            engine.run(wrap(turned))
    with pytest.raises(kilnrt.InputError, match="convert it to float32"):
        engine.run(unaligned.int())
    assert_all(engine.run(torch.ones(SHAPE).pin_memory())["y"], 2)


@pytest.mark.parametrize(
    ("dtype", "shape"), [("bfloat16", (5,)), ("float16", ()), ("int64", (3,)), ("float32", (0, 2))]
)
def test_types_scalars_and_empty_tensors(torch, dtype, shape):
    engine, x = doubling(shape, dtype), torch.full(shape, 3, dtype=getattr(torch, dtype), device="cuda")
    for y in (engine.run(x)["y"], torch.from_dlpack(engine.run(OnlyDLPack(x))["y"])):
        torch.testing.assert_close(y, x + x, rtol=0, atol=0)


def test_the_wrong_device_is_named(torch, engine):
    x = torch.ones(SHAPE, device="cuda")
    with pytest.raises(kilnrt.InputError, match="on a GPU, but the engine is on the CPU"):
        doubling(SHAPE, device="cpu").run(x)
    with pytest.raises(kilnrt.InputError, match="host memory, but the engine is on cuda:0"):
        kilnrt.Context(engine).bind("x", x.cpu())
    elsewhere = OnlyDLPack(x)
    elsewhere.__dlpack_device__ = lambda: (2, 1)
    with pytest.raises(kilnrt.InputError, match="on cuda:1, but the engine is on cuda:0"):
        engine.run(elsewhere)


def test_shapes_that_depend_on_data(torch):
    nodes = [helper.make_node("NonZero", ["x"], ["at"]), helper.make_node("Cast", ["x"], ["y"], to=TensorProto.BOOL)]
    engine = kilnrt.build(save_model(Path("m.onnx"), nodes, {"x": [99]}, ["at", "y"]), device="cuda", effort=0)
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = [(torch.arange(99, device="cuda") < count).float() for count in (5, 0, 70, 5)]
        results = [(engine.run(x), engine.run(OnlyDLPack(x))) for x in inputs]
        for x, (own, lent) in zip(inputs, results, strict=True):
            assert torch.equal(own["y"], x.bool())
            assert torch.equal(own["at"], x.nonzero().T)
            assert torch.equal(torch.from_dlpack(lent["at"]), x.nonzero().T)


def test_threads_with_streams_of_their_own(torch, engine):
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full(SHAPE, float(number), device="cuda")
            for _ in range(100):
                x = engine.run(x)["y"] / 2 + 1
            assert_all(x, number + 100)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_a_module_on_the_gpu(torch):
    module, x = torch.nn.Linear(8, 4).cuda(), torch.randn(3, 8, device="cuda")
    torch.testing.assert_close(kilnrt.build(module, x, effort=0).run(x)["output"], module(x))


def test_cupy(cupy, engine):
    source = 'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;) {} }'
    spin, other = cupy.RawKernel(source, "spin"), cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.Stream(non_blocking=True):
        for stream in (None, None, other, other):
            x = cupy.zeros(SHAPE, np.float32)
            spin((1,), (1,), (np.int64(DELAY),))
            x += 1
            y = engine.run(x, stream=stream)["y"]
            other.synchronize()
            assert isinstance(y, cupy.ndarray)
            assert_all(y, 2)
        assert engine.run(cupy.asfortranarray(x), out=y)["y"] is y
        assert_all(y, 2)
        lent = engine.run(OnlyDLPack(x))["y"]
        assert cupy.from_dlpack(lent).data.ptr == cupy.asarray(lent).data.ptr
        assert_all(cupy.from_dlpack(lent), 2)


def test_jax(jax, engine):
    @jax.jit
    def late(value):
        square = jax.numpy.eye(4096)
        for _ in range(30):
            square = square @ square
        return square[: SHAPE[0], : SHAPE[1]].max() * jax.numpy.full(SHAPE, value)

    for value in (1.0, 2.0, 3.0):
        y = engine.run(late(value))["y"]
        assert isinstance(y, jax.Array)
        assert y.devices() == {jax.devices("gpu")[0]}
        assert_all(y + 1, 2 * value + 1)
    with pytest.raises(kilnrt.InputError, match="read-only"):
        engine.run(late(1.0), out=y)

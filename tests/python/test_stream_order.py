"""How kilnrt orders streams and keeps memory, without a GPU: a CPU engine computes, and a stand-in driver listens."""

import ctypes
import weakref

import kilnrt
import numpy as np
import pytest
from kilnrt import _cuda, _engine, _native


class Driver:
    """Host memory passes for that of cuda:0. `calls` says which stream or `host` waits for which stream."""

    def __init__(self):
        self.calls, self.events, self.arrays = [], {}, []
        self.finished, self.capturing = False, None

    def __getattr__(self, name):
        return lambda *arguments: 0

    def array(self, values):
        self.arrays.append(np.array(values, np.float32))
        return self.arrays[-1]

    def cuEventCreate(self, event, flags):
        event._obj.value = len(self.events) + 1
        return self.cuEventRecord(event._obj, ctypes.c_void_p())

    def cuEventRecord(self, event, stream):
        self.events[event.value] = stream.value
        return 0

    def cuEventQuery(self, event):
        return 0 if self.finished else _cuda.NOT_READY

    def cuStreamWaitEvent(self, stream, event, flags):
        return self.calls.append(f"{stream.value} after {self.events[event.value]}") or 0

    def cuEventSynchronize(self, event):
        return self.calls.append(f"host after {self.events[event.value]}") or 0

    def cuCtxSynchronize(self):
        return self.calls.append("host after all") or 0

    def cuStreamIsCapturing(self, stream, status):
        status._obj.value = stream.value == self.capturing
        return 0

    def cuMemcpyAsync(self, to, source, size, stream):
        return ctypes.memmove(to, source, size.value) and 0

    def cuPointerGetAttributes(self, count, attributes, places, address):
        for array in self.arrays:
            if 0 <= address.value - array.ctypes.data < array.nbytes:
                known = {2: _cuda.DEVICE_MEMORY, 11: array.ctypes.data, 12: array.nbytes}
                for attribute, place in zip(attributes, places, strict=True):
                    ctypes.c_size_t.from_address(place).value = known.get(attribute, 0)
        return 0


class Interface:
    def __init__(self, array, **changes):
        self.__cuda_array_interface__ = array.__array_interface__ | changes


class Packed:
    def __init__(self, array, gpu=0):
        self.array, self.gpu, self.streams = array, gpu, []

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream=None, **versions):
        self.streams.append(stream)
        return self.array.__dlpack__(**versions)


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(_cuda, "driver", lambda: driver)
    monkeypatch.setattr(_engine, "gpu_named", lambda device: _cuda.Gpu(0))
    return driver


@pytest.fixture
def engine(driver):
    network = kilnrt.Network()
    network.output("y", network.elementwise("neg", network.input("x", np.float32, ["n"])))
    return kilnrt.build(network, device="cpu", effort=0)


def test_a_dlpack_producer_is_told_the_stream(driver, engine):
    x = Packed(driver.array([1, 2]))
    results = [engine.run(x, stream=stream)["y"] for stream in (None, 0, 70)]
    assert (x.streams, driver.calls) == ([1, 1, 70], [])
    assert [np.asarray(y).tolist() for y in results] == [[-1, -2]] * 3
    assert driver.calls == ["host after 1", "host after 1", "host after 70"]


def test_the_interfaces_stream_is_joined_or_ordered_both_ways(driver, engine):
    x = Interface(driver.array([1]), stream=70)
    engine.run(x)["y"].numpy()
    engine.run(x, stream=80)
    assert driver.calls == ["host after 70", "80 after 70", "70 after 80"]


def test_a_result_orders_its_consumer_and_lives_in_its_capsule(driver, engine):
    y = engine.run(Packed(driver.array([1, 2, 3])), stream=70)["y"]
    capsules = [y.__dlpack__(stream=stream, max_version=version) for stream, version in ((70, None), (80, (1, 1)))]
    assert driver.calls == ["80 after 70"]
    address, alive = y.__cuda_array_interface__["data"][0], weakref.ref(y)
    assert [repr(capsule).split('"')[1] for capsule in capsules] == ["dltensor", "dltensor_versioned"]
    assert list(map(_native.read_capsule, capsules)) == [(address, (2, 0), (2, 32, 1), [3], [1], True)] * 2
    del y
    assert alive() is not None
    capsules.clear()
    assert alive() is None


@pytest.mark.parametrize(("consumer", "waits"), [(70, []), (80, ["80 after 70", "host after all"])])
def test_memory_that_another_stream_may_read_is_reused_only_after_a_wait(driver, engine, consumer, waits):
    x = Packed(driver.array([1]))
    engine.run(x, stream=70)["y"].__dlpack__(stream=consumer)
    engine.run(x, stream=70)
    engine.run(x, stream=70)
    assert driver.calls == waits


def test_inputs_are_kept_until_their_run_has_ended(driver, engine):
    x, other = Interface(driver.array([1])), Interface(driver.array([2]))
    alive = weakref.ref(x)
    engine.run(x)
    del x
    engine.run(other)
    assert alive() is not None
    driver.finished = True
    engine.run(other)
    assert alive() is None


def test_a_captured_run_keeps_its_context_to_itself(driver, engine):
    driver.capturing = 70
    captured = engine.run(Packed(driver.array([1])), stream=70)["y"].__cuda_array_interface__["data"][0]
    driver.capturing = None
    for _ in range(3):
        engine.run(Packed(driver.array([5])), stream=70)
    assert (ctypes.c_float.from_address(captured).value, driver.calls) == (-1, [])


def test_raw_pointers_and_out(driver, engine):
    x, y = driver.array([1, 2, 3]), driver.array([0, 0, 0])
    allocation = type("Allocation", (), {"__int__": lambda self: x.ctypes.data})()
    engine.run(allocation, shapes={"x": [2]}, out=y.ctypes.data)
    assert y.tolist() == [-1, -2, 0]
    target = Interface(y)
    assert engine.run(x * 2, out={"y": target})["y"] is target
    assert y.tolist() == [-2, -4, -6]


def test_refusals(driver, engine):
    x = driver.array([1, 2, 3])
    for given, settings, words in [
        (Packed(x, gpu=1), {}, 'input "x": it is on cuda:1, but the engine is on cuda:0'),
        (Packed(x[::2]), {}, "not contiguous"),
        (Interface(x[::2]), {}, "not contiguous"),
        (Packed(x.view("i4")), {}, "convert it to float32"),
        (Interface(x, typestr=">f4"), {}, "byte order"),
        (Interface(x.copy()), {}, "no address of GPU memory"),
        (x.ctypes.data, {}, "give its shape"),
        (x.ctypes.data + 4, {"shapes": {"x": [3]}}, "12 bytes are expected, but 8"),
        (x, {"out": Interface(x, data=(x.ctypes.data, True))}, "read-only"),
        (x, {"out": Interface(x[:2])}, r"`out` gives float32\[2\]"),
        (x, {"stream": "main"}, "no CUDA stream"),
    ]:
        with pytest.raises(kilnrt.InputError, match=words):
            engine.run(given, **settings)
